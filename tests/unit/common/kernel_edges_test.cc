// Every remainder of rows, columns, tokens and queries, in memory that ends where it is said to.

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "common/base/half.h"
#include "common/kernels/weight_loader.h"
#include "common/neurons/neuron_runner.h"
#include "tests/support/numbers.h"

namespace hearth {
namespace {

// Each allocation ends at a page that faults. Its bytes start as all ones, which is NaN.
class FencedMemory final : public WeightMemory {
 public:
  const std::byte* place(size_t bytes, FunctionRef<void(std::span<std::byte>)> fill) override {
    const auto block = take<std::byte>(round_up(bytes, 64) + Buffer::kOverread).first(bytes);
    std::ranges::fill(block, std::byte{0});
    fill(block);
    return block.data();
  }

  template <typename T>
  std::span<T> take(size_t count) {
    const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
    const size_t usable = round_up(count * sizeof(T), page);
    std::byte* start = buffers_.emplace_back(usable + page, Buffer::Pages::kSmall).data();
    std::fill_n(start, usable, std::byte{0xFF});
    EXPECT_EQ(mprotect(start + usable, page, PROT_NONE), 0);
    return {reinterpret_cast<T*>(start + usable) - count, count};
  }

  template <typename T>
  std::span<T> copy(const std::vector<T>& values) {
    const std::span<T> block = take<T>(values.size());
    std::ranges::copy(values, block.begin());
    return block;
  }

 private:
  std::vector<Buffer> buffers_;
};

class KernelEdges : public testing::TestWithParam<const Kernels*> {
 protected:
  const Kernels& kernels = *GetParam();
  ThreadPool pool{1};
  WeightLoader loader{pool, TensorReader::Cache::kKeep};
  FencedMemory memory;
};

TEST_P(KernelEdges, HalvesAreTheNearestFiniteOnes) {
  std::vector<float> values = {NAN,   INFINITY, -1e9F,      65519, 65520,
                               -0.0F, 0x1p-25F, 0x1.8p-24F, 2049,  2051};
  for (const float value : random_values(31, 1)) values.push_back(value);
  for (size_t count = 1; count <= values.size(); ++count) {
    std::vector<uint16_t> halves(count + 1, 7);
    kernels.to_halves(std::span(values).first(count), halves.data());
    EXPECT_TRUE(std::isnan(half_to_float(halves[0])));
    for (size_t i = 1; i < count; ++i) {
      ASSERT_EQ(halves[i], float_to_half(std::clamp(values[i], -kLargestHalf, kLargestHalf)))
          << values[i];
    }
    EXPECT_EQ(halves[count], 7);
  }
}

TEST_P(KernelEdges, TilesHoldTheSumsOfTheirCodes) {
  std::vector<float> values = random_values(3 * kGroup, 1);
  std::fill_n(values.begin(), kGroup, -2.0F);
  std::fill_n(values.begin() + kGroup, kGroup, 2.0F);
  InputTile tile;
  kernels.make_tiles(values, &tile);
  for (size_t group = 0; group < kTileGroups; ++group) {
    std::array<int, 2> sums{};
    for (size_t i = 0; i < kGroup; ++i) {
      const int code =
          tile.codes[i / kQuad][group][i % kQuad];  // NOLINT(bugprone-signed-char-misuse)
      sums.at(i / 16) += code;
      EXPECT_NEAR(code * tile.scales[group], group < 3 ? values[group * kGroup + i] : 0,
                  0.501 * tile.scales[group]);
    }
    EXPECT_EQ(tile.offsets[group], kMiddleNibble * (sums[0] + sums[1]));
    EXPECT_EQ(tile.totals[1][group], tile.scales[group] * sums[1]);
  }
}

TEST_P(KernelEdges, AProductIsTheSameAmongAnyRowsAndTokens) {
  constexpr size_t kRows = 12;  // With these, strides fill whole cache lines and leave no slack.
  constexpr size_t kTokens = 15;
  InputQuantizer quantizer(kernels);
  for (const WeightType type : kAllWeightTypes) {
    // Each number of groups in the last tile.
    for (size_t columns = 0; columns <= kTile;) {
      columns = whole_blocks(type, columns + kGroup);
      SCOPED_TRACE(fmt::format("{}, {} columns", info(type).name, columns));
      const Tensor tensor = random_tensor(type, kRows, columns, 1);
      const RowMatrix matrix = loader.load_rows(tensor, memory);
      const std::span<float> values = memory.copy(roundable_values(kTokens * columns, 2));
      const Inputs inputs = quantizer.prepare(values, columns, true, pool);
      std::vector<float> alone(kTokens * kRows);
      for (size_t i = 0; i < alone.size(); ++i) {
        kernels.multiply(matrix, {i % kRows, 1}, inputs.slice(i / kRows, 1), &alone[i], 0);
      }
      ASSERT_TRUE(agrees(alone, expected_product(tensor, values)));
      if (columns > kGroup && columns <= kTile) continue;

      const std::span<float> room = memory.take<float>(alone.size());
      for (size_t rows = 1; rows <= 9; ++rows) {
        for (size_t tokens = 1; tokens <= kTokens; ++tokens) {
          const std::span<float> out = room.last(tokens * rows);
          std::ranges::fill(out, NAN);
          kernels.multiply(matrix, {kRows - rows, rows}, inputs.slice(kTokens - tokens, tokens),
                           out.data(), rows);
          for (size_t i = 0; i < out.size(); ++i) {
            ASSERT_EQ(out[i], alone[(kTokens - tokens + i / rows + 1) * kRows - rows + i % rows])
                << rows << " rows, " << tokens << " tokens";
          }
        }
      }
    }
  }
}

TEST_P(KernelEdges, DownIsTheSameListedOrBlockedWithAnyTailOfColumns) {
  constexpr size_t kTokens = 15;  // Blocks of 8, 4, 2 and 1.
  NeuronRunner runner(kernels, pool);
  const auto check = [&](const FfnSpec& ffn) {
    const size_t width = ffn.width();
    // The groups come out in many sizes. Whole cache lines of rows leave no slack.
    std::vector<uint32_t> held = random_subset(ffn.neurons(), 22.0 / ffn.neurons(), width);
    held.resize(held.size() / 4 * 4);
    const NeuronSet set = load_neurons(ffn, held, loader, memory);
    const std::span<float> input = memory.copy(roundable_values(kTokens * width, 2));
    const std::span<float> out = memory.take<float>(input.size());
    const std::vector<Selection> all(kTokens);
    const auto run = [&](size_t first, size_t tokens) {
      const std::span<float> own = out.last(tokens * width);
      runner.run(set,
                 {input.subspan(first * width, own.size()), std::span(all).first(tokens), own});
      return std::vector(own.begin(), own.end());
    };
    std::vector<float> listed;
    for (size_t token = 0; token < kTokens; ++token) {
      std::ranges::copy(run(token, 1), std::back_inserter(listed));
    }
    EXPECT_TRUE(agrees(std::span(listed).first(width),
                       expected_ffn(ffn, held, std::span(all).first(1), input.first(width))));
    for (const size_t tokens : {size_t{4}, size_t{5}, kTokens}) {
      EXPECT_TRUE(
          std::ranges::equal(run(kTokens - tokens, tokens), std::span(listed).last(tokens * width)))
          << tokens << " tokens";
    }
  };
  for (const WeightType type : kAllWeightTypes) {
    for (size_t tail = kGroup; tail < DownBlock::kColumnStep; tail += kGroup) {
      SCOPED_TRACE(fmt::format("{}, a tail of {}", info(type).name, tail));
      const FfnSpec ffn = random_ffn(type, 64, DownBlock::kColumnStep + tail, Activation::kSilu);
      check(ffn);
      const FfnSpec by_neuron = with_down_by_neuron(ffn);
      if (by_neuron.down.has_kernels_as_down()) check(by_neuron);
    }
  }
}

// Two pages of one head, with any finite keys and values.
const std::byte* place_random_pages(const KvLayout& layout, WeightMemory& memory) {
  return memory.place(2 * layout.bytes(), [&](std::span<std::byte> pages) {
    const std::vector<float> values = random_values(pages.size(), 1);
    for (size_t at = 0; at < pages.size(); at += 2) {
      const uint16_t bits =
          layout.scaled() ? float_to_bfloat(values[at] / 64) : float_to_half(values[at]);
      *reinterpret_cast<uint16_t*>(&pages[at]) = bits;  // Two BF16s make a float, or four codes.
    }
  });
}

TEST_P(KernelEdges, AQueryIsTheSameAmongAnyOthers) {
  constexpr size_t kMax = AttentionTask::kMaxQueries;
  constexpr std::array<uint32_t, 2> kPages = {0, 1};
  constexpr std::array<size_t, kMax> kLengths = {3, 32, 33, 64};
  for (const KvType type : {KvType::kF16, KvType::kQ8}) {
    for (const size_t width : {2, 8, 18, 32, 50, 72, 126, 240, 256}) {
      const KvLayout layout{type, width};
      const std::span<float> queries = memory.copy(random_values(kMax * width, 2));
      const std::span<float> out = memory.take<float>(queries.size());
      AttentionTask task{place_random_pages(layout, memory), layout.bytes(), kPages.data(), layout,
                         0.25F};
      task.scores = memory.take<float>(kMax * 2 * kPageTokens).data();
      std::vector<float> alone;
      for (size_t bundle = 1; bundle <= kMax; ++bundle) {
        std::ranges::fill(out, NAN);
        for (size_t first = 0; first < kMax; first += bundle) {
          task.count = std::min(bundle, kMax - first);
          for (size_t q = first; q < first + task.count; ++q) {
            task.queries[q - first] = {&queries[q * width], kLengths[q], &out[q * width], q};
          }
          kernels.attend(task);
        }
        if (bundle == 1) alone.assign(out.begin(), out.end());
        EXPECT_TRUE(std::ranges::equal(out, alone))  // Which no NaN is.
            << "width " << width << ", " << bundle << " at a time";
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Kernels, KernelEdges, testing::ValuesIn(available_kernels()),
                         [](const auto& test) { return std::string(test.param->name); });

}  // namespace
}  // namespace hearth
