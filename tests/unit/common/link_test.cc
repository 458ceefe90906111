#include <gtest/gtest.h>
#include <unistd.h>

#include "common/link/cold_server.h"
#include "tests/support/expect_error.h"

namespace hearth {
namespace {

using namespace std::chrono_literals;

constexpr auto kPatience = 30s;

TEST(Memory, NoProcessCanResizeIt) {
  const SharedMemory memory = SharedMemory::create(4096);
  EXPECT_NE(ftruncate(memory.fd(), 0), 0);
  EXPECT_NE(ftruncate(memory.fd(), 8192), 0);
}

TEST(Memory, ChecksEveryOffset) {
  const SharedMemory memory = SharedMemory::create(4096);
  EXPECT_EQ(memory.array<float>(4092, 1).size(), 1);
  for (const auto& [offset, count] :
       {std::pair<uint64_t, uint64_t>(4092, 2), {2, 1}, {8192, 0}, {0, uint64_t{1} << 62}}) {
    EXPECT_THROW(memory.array<float>(offset, count), Error) << offset;
  }
}

TEST(Word, PollingSeesAStoreThatWakesNobody) {
  Fence fence{};
  EXPECT_FALSE(fence.word.poll_while(0, 3ms));
  const std::jthread gpu([&] {
    std::this_thread::sleep_for(20ms);
    fence.word.store(1);
  });
  EXPECT_TRUE(fence.word.poll_while(0, kPatience));
}

class Link : public testing::Test, public ColdBackend {
 protected:
  // Adds the layer and the selected neurons' numbers to each input.
  FfnStats run(size_t layer, const FfnJob& job, FunctionRef<void()> /*progress*/) override {
    for (size_t i = 0; i < job.input.size(); ++i) {
      job.output[i] = job.input[i] + static_cast<float>(layer);
      for (const uint32_t neuron : job.selections[i / 2].neurons) job.output[i] += neuron;
    }
    return {.neurons_run = job.tokens(), .bytes_read = 100 + layer};
  }

  void ring(uint32_t tokens) {
    for (uint32_t layer = 0; layer < 2; ++layer) {
      channel.commands[layer] = {.operation = CpuOperation::kCold,
                                 .layer = layer,
                                 .tokens = tokens,
                                 .wait = layout.input_ready(layer, 0),
                                 .signal = layout.output_ready(layer, 0)};
    }
    channel.mailbox.command_count = 2;
    channel.mailbox.doorbell.store_and_wake(1);
  }

  bool pass_layer(size_t layer) {
    memory.at<Fence>(layout.input_ready(layer, 0)).signal();
    return memory.at<Fence>(layout.output_ready(layer, 0)).word.sleep_while(0, kPatience);
  }

  LinkLayout layout{{.layers = 2, .width = 2, .max_tokens = 2, .list_capacities = {3}}};
  SharedMemory memory = SharedMemory::create(layout.bytes);
  ColdChannel channel{memory, layout.cold[0], layout.shape};
  std::optional<ColdServer> server{std::in_place, memory, channel, *this};
};

TEST_F(Link, EachLayerWaitsForItsOwnFence) {
  ring(2);
  std::ranges::copy(std::array{1.0F, 2.0F, 3.0F, 4.0F}, channel.input.begin());
  ASSERT_TRUE(pass_layer(0));
  EXPECT_EQ(std::vector(channel.output.begin(), channel.output.end()),
            (std::vector<float>{1, 2, 3, 4}));
  EXPECT_FALSE(channel.mailbox.done.sleep_while(0, 20ms));

  channel.selections[1] = {Selection::Kind::kList, 2};
  std::ranges::copy(std::array{10, 20, 999}, channel.lists.begin() + 3);
  ASSERT_TRUE(pass_layer(1));
  ASSERT_TRUE(channel.mailbox.done.sleep_while(0, kPatience));
  EXPECT_EQ(std::vector(channel.output.begin(), channel.output.end()),
            (std::vector<float>{2, 3, 34, 35}));
  EXPECT_EQ(channel.results[1].bytes_read, 101);
  EXPECT_EQ(channel.mailbox.failed.load(), 0);
}

TEST_F(Link, AnErrorIsReportedAndReleasesTheLaterFences) {
  channel.selections[0] = {Selection::Kind::kList, 4};
  ring(1);
  ASSERT_TRUE(pass_layer(0));
  ASSERT_TRUE(channel.mailbox.done.sleep_while(0, kPatience));
  EXPECT_TRUE(memory.at<Fence>(layout.output_ready(1, 0)).is_set());
  EXPECT_EQ(channel.mailbox.failed.load(), 1);
  EXPECT_EQ(channel.mailbox.failure(), "a selection of kind 1 and 4 neurons is not valid");
}

TEST_F(Link, AServerCanBeStoppedInMidStep) {
  ring(1);
  ASSERT_TRUE(pass_layer(0));
  server.reset();
  EXPECT_EQ(channel.mailbox.failure(), "stopped in mid-step");
}

}  // namespace
}  // namespace hearth
