#include "common/link/layout.h"

#include "common/base/arithmetic.h"

namespace hearth {

LinkLayout::LinkLayout(LinkShape link_shape)
    : shape(std::move(link_shape)), cold(shape.list_capacities.size()), bytes(0) {
  const auto reserve = [this](size_t size) {
    return std::exchange(bytes, bytes + round_up(size, 64));
  };
  mailbox = reserve(sizeof(Mailbox));  // First, so that no fence has offset 0.
  program = reserve(max_instructions() * sizeof(GpuInstruction));
  results = reserve(max_instructions() * sizeof(WorkResult));
  header = reserve(sizeof(StepHeader));
  totals = reserve(sizeof(StepTotals));
  slices = reserve(shape.max_slices * sizeof(SliceEntry));
  tokens = reserve(shape.max_tokens * sizeof(int32_t));
  pages = reserve(shape.kv_pages * sizeof(uint32_t));
  logits = reserve(logit_values() * sizeof(float));
  observed = reserve(observed_values() * sizeof(float));
  hidden = reserve(hidden_values() * sizeof(float));
  expert_places = reserve(shape.layers * shape.experts * sizeof(ExpertPlace));
  routes = reserve(shape.layers * shape.max_tokens * shape.picks * sizeof(uint32_t));
  swaps = reserve(shape.swaps * sizeof(ExpertSwap));
  swap_blocks = reserve(shape.swaps * shape.slot_bytes);
  fences = reserve(fence_count() * sizeof(Fence));
  const size_t command_capacity = shape.layers + shape.pieces + shape.swaps;
  for (size_t worker = 0; worker < cold.size(); ++worker) {
    const size_t capacity = shape.list_capacities[worker];
    cold[worker] = {
        .mailbox = reserve(sizeof(Mailbox)),
        .commands = reserve(command_capacity * sizeof(CpuCommand)),
        .results = reserve(command_capacity * sizeof(WorkResult)),
        .input = reserve(shape.cold_tokens * shape.width * sizeof(float)),
        .output = reserve(shape.cold_tokens * shape.width * sizeof(float)),
        .selections = reserve(shape.cold_tokens * sizeof(SharedSelection)),
        .lists = reserve(shape.cold_tokens * capacity * sizeof(uint32_t)),
        .list_capacity = capacity,
        .command_capacity = command_capacity,
        .weights = shape.picks > 0 ? reserve(shape.cold_tokens * capacity * sizeof(float)) : 0,
        .ring = reserve(kRingSlots * shape.piece_bytes)};
  }
  bytes = round_up(bytes, 1 << 16);  // A GPU's driver registers whole pages.
}

ColdChannel::ColdChannel(const SharedMemory& memory, const ColdLayout& layout,
                         const LinkShape& shape)
    : width(shape.width),
      list_capacity(memory.array<uint32_t>(layout.lists, layout.list_capacity).size()),
      mailbox(memory.at<Mailbox>(layout.mailbox)),
      commands(memory.array<CpuCommand>(layout.commands, layout.command_capacity)),
      results(memory.array<WorkResult>(layout.results, layout.command_capacity)),
      input(memory.array<float>(layout.input, shape.cold_tokens * width)),
      output(memory.array<float>(layout.output, shape.cold_tokens * width)),
      selections(memory.array<SharedSelection>(layout.selections, shape.cold_tokens)),
      lists(memory.array<uint32_t>(layout.lists, shape.cold_tokens * list_capacity)),
      weights(memory.array<float>(layout.weights, layout.weights == 0 ? 0 : lists.size())) {}

GpuChannel::GpuChannel(const SharedMemory& memory, const LinkLayout& layout)
    : mailbox(memory.at<Mailbox>(layout.mailbox)),
      program(memory.array<GpuInstruction>(layout.program, layout.max_instructions())),
      results(memory.array<WorkResult>(layout.results, layout.max_instructions())),
      header(memory.at<StepHeader>(layout.header)),
      totals(memory.at<StepTotals>(layout.totals)),
      slices(memory.array<SliceEntry>(layout.slices, layout.shape.max_slices)),
      tokens(memory.array<int32_t>(layout.tokens, layout.shape.max_tokens)),
      pages(memory.array<uint32_t>(layout.pages, layout.shape.kv_pages)),
      logits(memory.array<float>(layout.logits, layout.logit_values())),
      observed(memory.array<float>(layout.observed, layout.observed_values())),
      hidden(memory.array<float>(layout.hidden, layout.hidden_values())),
      expert_places(memory.array<ExpertPlace>(layout.expert_places,
                                              layout.shape.layers * layout.shape.experts)),
      routes(memory.array<uint32_t>(
          layout.routes, layout.shape.layers * layout.shape.max_tokens * layout.shape.picks)),
      swaps(memory.array<ExpertSwap>(layout.swaps, layout.shape.swaps)) {}

}  // namespace hearth
