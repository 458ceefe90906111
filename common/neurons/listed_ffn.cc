#include "common/neurons/listed_ffn.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "common/base/grow.h"
#include "common/neurons/chunks.h"

namespace hearth {
namespace {

constexpr size_t kChunkNeurons = DownBlock::kMaxGroups * kGroup;

// A byte for each row, since setting the bits of one word would be a chain of dependent stores.
using RowMarks = std::array<uint8_t, kChunkNeurons>;

size_t marked(std::span<const uint8_t> marks) {
  return std::accumulate(marks.begin(), marks.end(), 0U);
}

// Takes tokens through one chunk, and keeps count of the rows read.
class ChunkPass {
 public:
  ChunkPass(const Kernels& kernels, const NeuronSet& set, Chunks::Range chunk, const FfnJob& job,
            int32_t* integer_sums)
      : kernels_(kernels), set_(set), chunk_(chunk), job_(job), integer_sums_(integer_sums) {}

  // Adds the share of `groups`, which lie within the chunk, to `out`.
  void run(Chunks::Range groups, const Inputs& token, const Selection& selection, float* out) {
    const NeuronVectors& vectors = set_.vectors;
    const bool cuts = selection.kind == Selection::Kind::kThreshold;
    select(selection, groups);
    if (count_ == 0) return;
    stats_.neurons_run += count_;
    multiply(set_.lead(), token, set_.activates_lead(), values_.data(), lead_rows_);
    if (set_.gated()) {
      keep_going(cuts ? vectors.lead_weights : nullptr);
      std::array<float, kChunkNeurons> factors;
      multiply(set_.follower(), token, set_.activates_follower(), factors.data(), follower_rows_);
      for (size_t i = 0; i < count_; ++i) values_[i] *= factors[i];
    }
    keep_going(cuts ? vectors.down_weights : nullptr);
    stats_.neurons_fired += count_ - std::count(values_.begin(), values_.begin() + count_, 0.0F);

    const size_t group_count = set_.down.takes_floats() ? 0 : quantize(groups);
    mark(down_rows_);
    kernels_.down_list(
        set_.down,
        {neurons(), values_.data(), codes_.data(), std::span(groups_).first(group_count)}, out,
        integer_sums_);
  }

  FfnStats stats() const {
    FfnStats stats = stats_;
    stats.bytes_read = marked(lead_rows_) * set_.lead().stride() +
                       marked(follower_rows_) * set_.follower().stride() +
                       marked(down_rows_) * set_.down.stride() +
                       marked(scale_rows_) * set_.down.group_scale_bytes();
    return stats;
  }

 private:
  std::span<const uint32_t> neurons() const { return std::span(neurons_).first(count_); }

  void select(const Selection& selection, Chunks::Range groups) {
    const uint32_t first = set_.down.group_starts[groups.first];
    const uint32_t end = set_.down.group_starts[groups.first + groups.count];
    if (selection.kind != Selection::Kind::kList) {
      count_ = end - first;
      std::iota(neurons_.begin(), neurons_.begin() + count_, first);
      return;
    }
    count_ =
        std::ranges::copy(selection.between(first, end), neurons_.begin()).out - neurons_.begin();
  }

  void multiply(const RowMatrix& matrix, const Inputs& token, bool activated, float* out,
                RowMarks& rows) const {
    mark(rows);
    kernels_.multiply(matrix, Rows::of(neurons()), token, out, 0);
    if (const float* bias = set_.vectors.bias) {
      for (size_t i = 0; i < count_; ++i) out[i] += bias[neurons_[i]];
    }
    if (activated) kernels_.activate(set_.activation, {out, count_});
  }

  void mark(RowMarks& rows) const {
    const uint32_t first = set_.down.group_starts[chunk_.first];
    for (const uint32_t neuron : neurons()) rows[neuron - first] = 1;
  }

  // Drops the neurons whose value is zero or, given weights, below the threshold. It has no branch
  // on the values, which no predictor could guess.
  void keep_going(const float* weights) {
    size_t kept = 0;
    for (size_t i = 0; i < count_; ++i) {
      const uint32_t neuron = neurons_[kept] = neurons_[i];
      const float value = values_[kept] = values_[i];
      kept += weights != nullptr ? reaches(job_.threshold, value, weights[neuron])
                                 : job_.no_skip || value != 0;
    }
    count_ = kept;
  }

  // Rounds the values to codes, group by group, and returns how many groups are left. A neuron
  // whose code is zero adds nothing, so it is dropped, unless it must carry a NaN to the output.
  size_t quantize(Chunks::Range groups) {
    size_t kept = 0;
    size_t group_count = 0;
    size_t begin = 0;
    for (uint32_t group = groups.first; group < groups.first + groups.count; ++group) {
      size_t end = begin;
      while (end < count_ && neurons_[end] < set_.down.group_starts[group + 1]) ++end;
      std::array<int8_t, kGroup> codes{};
      const float scale =
          kernels_.quantize_group(std::span(values_).subspan(begin, end - begin), codes);
      const bool keep_all = job_.no_skip || !std::isfinite(scale);
      const size_t kept_before = kept;
      for (size_t i = begin; i < end; ++i) {
        neurons_[kept] = neurons_[i];
        codes_[kept] = codes[i - begin];
        kept += keep_all || codes[i - begin] != 0 ? 1 : 0;
      }
      if (kept > kept_before) {
        groups_[group_count++] = {group, static_cast<uint32_t>(kept), scale};
        scale_rows_[group - chunk_.first] = 1;
      }
      begin = end;
    }
    count_ = kept;
    return group_count;
  }

  const Kernels& kernels_;
  const NeuronSet& set_;
  Chunks::Range chunk_;
  const FfnJob& job_;
  int32_t* integer_sums_;

  size_t count_ = 0;
  std::array<uint32_t, kChunkNeurons> neurons_;
  std::array<float, kChunkNeurons> values_;
  std::array<int8_t, kChunkNeurons> codes_;
  std::array<DownList::Group, DownBlock::kMaxGroups> groups_;

  FfnStats stats_;
  RowMarks lead_rows_{}, follower_rows_{}, down_rows_{};
  std::array<uint8_t, DownBlock::kMaxGroups> scale_rows_{};
};

}  // namespace

FfnStats ListedFfn::run(const NeuronSet& set, const Inputs& inputs, const FfnJob& job) {
  const Chunks chunks(set.down);
  const size_t width = set.width();
  const size_t tile = round_up(width, DownBlock::kColumnStep);
  sums_.resize(chunks.size(), inputs.tokens * width);
  grow(integer_sums_, pool_.threads() * tile);
  grow(chunk_stats_, chunks.size());

  pool_.run(chunks.size(), [&](size_t index, size_t slot) {
    const Chunks::Range chunk = chunks[index];
    float* partial = sums_.zeroed(index);
    ChunkPass pass(kernels_, set, chunk, job, integer_sums_.data() + slot * tile);
    // Several tokens go a group at a time, so that later ones find its rows in L2.
    const size_t step = inputs.tokens == 1 ? chunk.count : 1;
    for (size_t group = chunk.first; group < chunk.first + chunk.count; group += step) {
      for (size_t token = 0; token < inputs.tokens; ++token) {
        pass.run({group, step}, inputs.slice(token, 1), job.selections[token],
                 partial + token * width);
      }
    }
    chunk_stats_[index] = pass.stats();
  });
  sums_.add_up(pool_, job.output.data());

  FfnStats stats;
  for (size_t chunk = 0; chunk < chunks.size(); ++chunk) stats += chunk_stats_[chunk];
  return stats;
}

}  // namespace hearth
