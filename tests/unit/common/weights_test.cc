#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "common/kernels/elements.h"
#include "common/kernels/weight_loader.h"
#include "common/model/blocks.h"
#include "planner/device_split.h"
#include "planner/norm_ranking.h"
#include "planner/placement.h"
#include "tests/support/expect_error.h"
#include "tests/support/numbers.h"

namespace hearth {
namespace {

class Repacking : public testing::TestWithParam<WeightType> {
 protected:
  ThreadPool pool{3};
  HostWeightMemory memory;
  WeightLoader loader{pool, TensorReader::Cache::kKeep};
};

TEST_P(Repacking, RowsKeepEveryWeight) {
  for (const size_t least : {32, 96, 256, 576, 2144}) {
    const size_t columns = whole_blocks(GetParam(), least);
    const Tensor tensor = random_tensor(GetParam(), 300, columns, 1);
    const std::vector<float> weights = read_floats(tensor);
    const std::vector<uint32_t> rows = random_subset(tensor.rows, 0.7, 2);
    const RowMatrix matrix = loader.load_rows(tensor, rows, memory);
    ASSERT_EQ(matrix.rows, rows.size());
    std::vector<float> row(columns);
    for (size_t i = 0; i < rows.size(); ++i) {
      decode_row(matrix, i, row);
      const auto first = weights.begin() + rows[i] * columns;
      ASSERT_EQ(row, std::vector(first, first + columns)) << columns << " columns, row " << i;
    }
  }
}

TEST_P(Repacking, DownKeepsEveryWeightOfScatteredNeurons) {
  const Tensor down = random_tensor(GetParam(), 288, whole_blocks(GetParam(), 544), 1);
  const std::vector<float> weights = read_floats(down);
  for (const double chance : {0.04, 0.5, 1.0}) {
    const std::vector<uint32_t> neurons = random_subset(down.columns, chance, 2);
    const DownMatrix matrix = loader.load_down(down, neurons, memory);
    ASSERT_EQ(matrix.group_starts[matrix.groups], neurons.size());
    for (size_t i = 0, group = 0; i < neurons.size(); ++i) {
      if (i == matrix.group_starts[group + 1]) ++group;
      for (size_t column = 0; column < matrix.width; ++column) {
        ASSERT_EQ(down_weight(matrix, group, i, column),
                  weights[column * down.columns + neurons[i]])
            << i << ", " << column;
      }
    }
  }
}

TEST_P(Repacking, TakesAtMostATenthMoreThanTheFile) {
  // The sides of the experts and FFNs of published models.
  for (const size_t columns : {512, 704, 768, 2048, 2880, 5120}) {
    if (columns != whole_blocks(GetParam(), columns)) continue;
    const Tensor tensor = random_tensor(GetParam(), 2048, columns, 1);
    const size_t rows = RowMatrix{nullptr, tensor.type, tensor.rows, columns}.bytes();
    const size_t down = loader.load_down(tensor, random_subset(columns, 1, 0), memory).bytes();
    EXPECT_LE(10 * std::max(rows, down), 11 * tensor.bytes()) << columns;
  }
}

TEST_P(Repacking, BlockSquaresAreThoseOfTheWeights) {
  const Tensor tensor = random_tensor(GetParam(), 2, 1280, 1);
  std::vector<std::byte> scratch;
  std::vector<float> squares(80);
  block_squares(tensor.type, TensorReader(tensor).read(0, 2, scratch), squares);
  std::vector<double> expected(80);
  const std::vector<float> weights = read_floats(tensor);
  for (size_t i = 0; i < weights.size(); ++i) expected[i / 32] += weights[i] * weights[i];
  for (size_t i = 0; i < 80; ++i) EXPECT_NEAR(squares[i], expected[i], 1e-5 * expected[i]);
}

INSTANTIATE_TEST_SUITE_P(Types, Repacking, testing::ValuesIn(kAllWeightTypes),
                         [](const auto& test) {
                           return std::string(hearth::info(test.param).name);
                         });

Tensor stored_tensor(const std::filesystem::path& path, const std::vector<float>& values,
                     size_t rows) {
  write_file_atomically(
      path, {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)});
  return {.file = path, .stamp = File(path).stamp(), .rows = rows, .columns = values.size() / rows};
}

TEST(RandomWeights, HaveAboutTheVarianceThatKeepsActivationsNearOne) {
  for (const WeightType type : kAllWeightTypes) {
    const std::vector<float> weights = read_floats(random_tensor(type, 32, 1024, 1));
    const double squares = std::inner_product(weights.begin(), weights.end(), weights.begin(), 0.0);
    EXPECT_NEAR(std::log2(squares / 32), 0, 1) << info(type).name;
  }
}

TEST(TensorFile, OneThatChangedAfterItsHeaderWasReadIsRefused) {
  const TemporaryFolder folder;
  const Tensor tensor = stored_tensor(folder.path() / "t", std::vector(64, 1.0F), 2);
  EXPECT_EQ(read_floats(tensor), std::vector(64, 1.0F));
  stored_tensor(tensor.file, std::vector(64, 2.0F), 2);
  std::filesystem::last_write_time(
      tensor.file, std::filesystem::last_write_time(tensor.file) + std::chrono::seconds(1));
  EXPECT_TRUE(fails_with(ErrorCode::kBadInput, {"changed"}, [&] { read_floats(tensor); }));
}

TEST(TensorFile, AWeightThatIsNotANumberIsNotQuantizedIntoOne) {
  const TemporaryFolder folder;
  std::vector<float> values(32, 1.0F);
  values[7] = NAN;
  Tensor tensor = stored_tensor(folder.path() / "t", values, 1);
  tensor.load_as = WeightType::kQ4_0;
  EXPECT_TRUE(fails_with(ErrorCode::kBadInput, {"nan"}, [&] { read_floats(tensor); }));
}

std::vector<uint32_t> whole_groups(std::initializer_list<uint32_t> groups) {
  std::vector<uint32_t> neurons;
  for (const uint32_t group : groups) {
    for (uint32_t i = 0; i < 32; ++i) neurons.push_back(32 * group + i);
  }
  return neurons;
}

TEST(NormPlacement, TheHeaviestGroupsAreHotWhicheverMatrixMakesThemSo) {
  constexpr size_t kWidth = 32;
  constexpr size_t kNeurons = 6 * 32;
  const TemporaryFolder folder;
  std::vector<float> gate(kNeurons * kWidth, 0.1F);
  std::vector<float> up = gate;
  std::vector<float> down = gate;
  gate[(4 * 32 + 5) * kWidth + 3] = -9;
  up[(1 * 32 + 31) * kWidth] = 8;
  down[7 * kNeurons + 3 * 32] = 7;
  Model model;
  model.layers.push_back(
      {.feed_forward = FfnSpec{.gate = stored_tensor(folder.path() / "g", gate, kNeurons),
                               .up = stored_tensor(folder.path() / "u", up, kNeurons),
                               .down = stored_tensor(folder.path() / "d", down, kWidth)}});
  const Placement::Layer layer = place_layer(
      rank_by_norm(largest_ffn(model), TensorReader::Cache::kKeep), 96, std::array{1.0, 1.0});
  EXPECT_EQ(layer.hot, whole_groups({1, 3, 4}));
  EXPECT_EQ(layer.cold, (std::vector{whole_groups({0, 2}), whole_groups({5})}));
}

TEST(NormPlacement, TheModelStaysWithinAGroupOfTheFraction) {
  const Model model = open_model({.synthetic_shape = "tiny"});
  const SplitPlanner planner(model, nullptr, Quality::kExact, {});
  for (const double fraction : {0.0, 0.02, 0.3, 0.5, 0.99, 1.0}) {
    EXPECT_NEAR(planner.without_gpu(fraction).hot_neurons(), fraction * model.neurons(), 16);
  }
}

}  // namespace
}  // namespace hearth
