#include <cmath>
#include <thread>

#include "common/base/clock.h"
#include "common/kernels/weight_loader.h"
#include "common/neurons/piece.h"
#include "tests/support/numbers.h"
#include "tests/unit/device/operation_suite.h"

namespace hearth {
namespace {

constexpr auto kLongWait = std::chrono::seconds(60);

TEST_P(Operations, TradesValuesThroughFencesOnEveryReplay) {
  constexpr size_t kCount = 1000;
  device->share(shared.bytes());
  auto& published = shared.at<Fence>(0);
  auto& answered = shared.at<Fence>(64);
  const std::span<float> request = shared.array<float>(128, kCount);
  const std::span<float> reply = shared.array<float>(8192, kCount);
  std::vector<float> expected = random_values(kCount, 1);
  float* sums = put(expected);
  for (int step = 0; step < 3; ++step) {
    published.word.store(0);
    answered.word.store(0);
    const std::jthread cpu_worker([&] {
      EXPECT_TRUE(published.word.poll_while(0, kLongWait));
      std::this_thread::sleep_for(std::chrono::milliseconds(5));  // A merge that runs early shows.
      for (size_t i = 0; i < kCount; ++i) reply[i] = 3 * request[i];
      answered.signal();
    });
    device->replay(std::as_bytes(std::span("trade")), [&] {
      device->publish({sums, request}, published);
      device->merge(answered, reply, sums, nullptr);
    });
    for (float& value : expected) value += 3 * value;
    ASSERT_EQ(get(sums, kCount), expected) << "step " << step;
  }
}

TEST_P(Operations, MarksTellWhenAFenceWasSetOnOurClock) {
  device->share(shared.bytes());
  auto& published = shared.at<Fence>(0);
  auto& answered = shared.at<Fence>(64);
  const std::span<float> values = shared.array<float>(128, 32);
  float* sums = put(std::vector<float>(values.size()));
  device->synchronize();
  uint64_t seen_ns = 0;
  uint64_t answered_ns = 0;
  std::jthread cpu_worker([&] {
    EXPECT_TRUE(published.word.poll_while(0, kLongWait));
    seen_ns = monotonic_ns();
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    answered_ns = monotonic_ns();
    answered.signal();
  });
  const uint64_t started_ns = monotonic_ns();
  Mark before;
  Mark after;
  device->mark(before);
  device->publish({sums, values}, published);
  device->merge(answered, values, sums, nullptr);
  device->mark(after);
  device->synchronize();
  cpu_worker.join();
  // A GPU's marks may come out late, but all by the same amount.
  EXPECT_LE(started_ns, before.reached_ns);
  EXPECT_LE(answered_ns, after.reached_ns);
  EXPECT_LE(after.reached_ns, monotonic_ns());
  EXPECT_GE(after.reached_ns - before.reached_ns, answered_ns - seen_ns);
}

TEST_P(Operations, PublishesEachTokensSelection) {
  constexpr size_t kTokens = 4;
  constexpr size_t kFirst = 7;  // Of this worker's neurons among those scored.
  constexpr size_t kCapacity = 500;
  device->share(shared.bytes());
  auto& published = shared.at<Fence>(0);
  const std::span<SharedSelection> selections = shared.array<SharedSelection>(64, kTokens);
  const std::span<float> inputs = shared.array<float>(128, kTokens * 32);
  const std::span<uint32_t> lists = shared.array<uint32_t>(1024, kTokens * kCapacity);
  const std::vector<float> values = random_values(inputs.size(), 1);
  const uint32_t* sparse = put(std::vector<uint32_t>{1, 0, 1, 1});
  for (const size_t neurons : {1, 33, 497}) {
    const size_t stride = kFirst + neurons + 2;
    std::vector<float> scores = random_values(kTokens * stride, neurons);
    std::fill_n(&scores[2 * stride], stride, 0.25F);  // Equal to the threshold is not above it.
    std::fill_n(&scores[3 * stride], stride, NAN);
    device->publish({put(values),
                     inputs,
                     {sparse, put(scores) + kFirst, stride, 0.25F},
                     neurons,
                     selections,
                     lists},
                    published);
    device->synchronize();
    EXPECT_TRUE(std::ranges::equal(inputs, values));
    EXPECT_EQ(selections[1].kind, Selection::Kind::kAll);
    for (const size_t token : {0, 2, 3}) {
      std::vector<uint32_t> expected;
      for (uint32_t i = 0; i < neurons; ++i) {
        if (token == 3 || scores[token * stride + kFirst + i] > 0.25F) expected.push_back(i);
      }
      EXPECT_EQ(selections[token].kind, Selection::Kind::kList);
      EXPECT_TRUE(
          std::ranges::equal(lists.subspan(token * kCapacity, selections[token].count), expected))
          << neurons;
    }
  }
  device->publish({put(values), inputs, {.sparse = sparse, .threshold = 1}, 9, selections, lists},
                  published);
  device->synchronize();
  EXPECT_EQ(selections[0].kind, Selection::Kind::kThreshold);
  EXPECT_EQ(selections[1].kind, Selection::Kind::kAll);
}

// Six pieces go through two blocks of shared memory, so each block is overwritten twice.
TEST_P(Operations, BorrowsNeuronsPieceByPiece) {
  constexpr size_t kPieces = 6;
  constexpr size_t kWidth = 96;
  constexpr size_t kTokens = 35;
  device->share(shared.bytes());
  const std::span<Fence> ready = shared.array<Fence>(0, kPieces);
  const std::span<Fence> taken = shared.array<Fence>(1024, kPieces);
  const auto block = [&](size_t piece) {
    return shared.array<std::byte>(4096 + piece % 2 * kLoanBytes, kLoanBytes);
  };
  for (const WeightType type : {WeightType::kQ4_0, WeightType::kBF16}) {
    std::ranges::fill(shared.bytes(), std::byte{0});
    const FfnSpec ffn = random_ffn(type, kPieces * 2 * kGroup, kWidth, Activation::kSilu);
    const std::vector<uint32_t> held = random_subset(ffn.neurons(), 0.6, 1);
    HostWeightMemory ram;
    WeightLoader loader(pool, TensorReader::Cache::kKeep);
    const NeuronSet cold = load_neurons(ffn, held, loader, ram);
    const std::vector<float> in = roundable_values(kTokens * kWidth, 2);
    FfnOp op{.in = put(in), .tokens = kTokens, .sums = device->allocate<float>(in.size())};

    const std::jthread cpu_worker([&] {
      ThreadPool lender(1);
      for (size_t piece = 0; piece < kPieces; ++piece) {
        if (piece >= 2) taken[piece - 2].word.poll_while(0, kLongWait);
        write_piece(cold, 2 * piece, 2, block(piece), lender);
        ready[piece].signal();
      }
    });
    for (size_t piece = 0; piece < kPieces; ++piece) {
      const uint32_t* starts = cold.down.group_starts + 2 * piece;
      const PieceLayout layout(ffn, starts[2] - starts[0], 2);
      device->borrow({block(piece).first(layout.bytes()), ready[piece], taken[piece]},
                     [&](const std::byte* copy) {
                       op.neurons = layout.at(copy);
                       device->feed_forward(op);
                     });
    }
    EXPECT_TRUE(agrees(get(op.sums, in.size()),
                       expected_ffn(ffn, held, std::vector<Selection>(kTokens), in, kHalfError)))
        << info(type).name;
    EXPECT_EQ(stats.neurons_run, kTokens * held.size());
  }
}

}  // namespace
}  // namespace hearth
