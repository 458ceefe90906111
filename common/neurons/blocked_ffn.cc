#include "common/neurons/blocked_ffn.h"

#include <algorithm>
#include <array>

#include "common/base/grow.h"
#include "common/neurons/chunks.h"

namespace hearth {
namespace {

// Turns one token's leads for a group into its neurons' values, and returns how many it selected.
size_t finish_values(const NeuronSet& set, const Selection& selection, float threshold,
                     uint32_t first, std::span<float> values, const float* followers) {
  const auto cut = [&](const float* weights) {
    if (selection.kind != Selection::Kind::kThreshold) return;
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = reaches(threshold, values[i], weights[first + i]) ? values[i] : 0;
    }
  };
  if (set.gated()) {
    cut(set.vectors.lead_weights);
    for (size_t i = 0; i < values.size(); ++i) values[i] *= followers[i];
  }
  cut(set.vectors.down_weights);
  if (selection.kind != Selection::Kind::kList) return values.size();
  const std::span<const uint32_t> listed = selection.between(first, first + values.size());
  std::array<float, kGroup> kept{};
  for (const uint32_t neuron : listed) kept[neuron - first] = values[neuron - first];
  std::copy_n(kept.begin(), values.size(), values.begin());
  return listed.size();
}

}  // namespace

FfnStats BlockedFfn::run(const NeuronSet& set, const Inputs& inputs, const FfnJob& job) {
  grow(group_stats_, set.down.groups);
  grow(products_, pool_.threads());
  if (set.down.takes_floats()) {
    grow(values_, inputs.tokens * set.size());
  } else {
    grow(group_inputs_, inputs.tokens * set.down.groups);
  }
  if (inputs.tokens <= kFewTokens && !set.down.takes_floats() && !set.down.has_grid()) {
    run_chunks(set, inputs, job);
  } else {
    pool_.run(set.down.groups, [&](size_t group, size_t slot) {
      activate(set, inputs, job, {group, 1}, slot);
    });
    project_down(set.down, inputs.tokens, job.output.data());
  }
  FfnStats stats{.bytes_read = set.bytes()};
  for (size_t group = 0; group < set.down.groups; ++group) stats += group_stats_[group];
  return stats;
}

// A task takes a chunk through gate, up and down, so that it reads each in one long run.
void BlockedFfn::run_chunks(const NeuronSet& set, const Inputs& inputs, const FfnJob& job) {
  const Chunks chunks(set.down);
  sums_.resize(chunks.size(), inputs.tokens * set.width());
  pool_.run(chunks.size(), [&](size_t index, size_t slot) {
    activate(set, inputs, job, chunks[index], slot);
    kernels_.down_block(set.down,
                        {.first_group = chunks[index].first,
                         .groups = chunks[index].count,
                         .columns = set.width(),
                         .tokens = inputs.tokens,
                         .inputs = group_inputs_.data(),
                         .alone = true},
                        sums_.zeroed(index));
  });
  sums_.add_up(pool_, job.output.data());
}

void BlockedFfn::activate(const NeuronSet& set, const Inputs& inputs, const FfnJob& job,
                          Chunks::Range groups, size_t slot) {
  const DownMatrix& down = set.down;
  const size_t end = groups.first + groups.count;
  const Rows rows{down.group_starts[groups.first],
                  down.group_starts[end] - down.group_starts[groups.first]};
  const std::span leads(grow(products_[slot], 2 * inputs.tokens * rows.count),
                        inputs.tokens * rows.count);
  const std::span followers(leads.data() + leads.size(), leads.size());
  kernels_.multiply(set.lead(), rows, inputs, leads.data(), rows.count);
  if (set.gated()) kernels_.multiply(set.follower(), rows, inputs, followers.data(), rows.count);
  if (const float* bias = set.vectors.bias) {
    for (size_t at = 0; at < leads.size(); at += rows.count) {
      for (size_t i = 0; i < rows.count; ++i) leads[at + i] += bias[rows.first + i];
    }
  }
  if (set.activates_lead()) kernels_.activate(set.activation, leads);
  if (set.activates_follower()) kernels_.activate(set.activation, followers);
  for (size_t group = groups.first; group < end; ++group) {
    const size_t first = down.group_starts[group];
    const size_t count = down.group_starts[group + 1] - first;
    FfnStats stats;
    for (size_t token = 0; token < inputs.tokens; ++token) {
      const size_t at = token * rows.count + first - rows.first;
      const auto activations = leads.subspan(at, count);
      stats.neurons_run += finish_values(set, job.selections[token], job.threshold, first,
                                         activations, &followers[at]);
      stats.neurons_fired += count - std::ranges::count(activations, 0.0F);
      if (down.takes_floats()) {
        std::ranges::copy(activations, values_.data() + token * down.neurons + first);
      } else {
        group_inputs_[token * down.groups + group] =
            kernels_.make_group_input(down, group, activations);
      }
    }
    group_stats_[group] = stats;
  }
}

// Threads take panels of columns, since partial sums per chunk would not fit in any cache. Many
// tokens go a few chunks at a time, or one task could last long enough to look like a stall.
void BlockedFfn::project_down(const DownMatrix& down, size_t tokens, float* out) {
  constexpr size_t kPanelsPerThread = 4;
  constexpr size_t kTokenChunksPerTask = 1024;
  const size_t panel =
      round_up(ceil_div(down.width, kPanelsPerThread * pool_.threads()), DownBlock::kColumnStep);
  const Chunks chunks(down);
  const size_t step = ceil_div(kTokenChunksPerTask, tokens);
  std::fill_n(out, tokens * down.width, 0.0F);
  for (size_t first = 0; first < chunks.size(); first += step) {
    pool_.run(ceil_div(down.width, panel), [&](size_t task, size_t /*slot*/) {
      DownBlock block{.first_column = task * panel,
                      .columns = std::min(panel, down.width - task * panel),
                      .tokens = tokens,
                      .values = values_.data(),
                      .inputs = group_inputs_.data()};
      for (size_t chunk = first; chunk < std::min(first + step, chunks.size()); ++chunk) {
        block.first_group = chunks[chunk].first;
        block.groups = chunks[chunk].count;
        kernels_.down_block(down, block, out);
      }
    });
  }
}

}  // namespace hearth
