#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "common/link/expert_table.h"
#include "common/link/gpu_program.h"
#include "common/link/protocol_v1.h"
#include "common/link/shared_memory.h"
#include "common/link/step_table.h"

// What lies where in the shared memory of a gateway and its workers.
namespace hearth {

// Of a second model that drafts, or zeros.
struct DraftShape {
  size_t layers = 0;
  size_t vocabulary = 0;
  size_t hidden_width = 0;  // For an MTP head.

  static DraftShape of(const Model* model) {
    if (model == nullptr) return {};
    return {model->layers.size(), model->vocabulary, model->mtp ? model->width : 0};
  }
};

struct LinkShape {
  size_t layers = 0;
  size_t width = 0;
  size_t vocabulary = 0;
  size_t max_slices = 0;            // Sequences in one step.
  size_t max_tokens = 0;            // In one step.
  size_t cold_tokens = max_tokens;  // In a step that CPU workers compute, and do not just lend in.
  size_t max_outputs = 0;           // Tokens of one step that get logits.
  size_t kv_pages = 0;
  std::vector<size_t> list_capacities;  // For each CPU worker, the longest list of a token.
  size_t pieces = 0;                    // That the CPU workers lend in a long step.
  size_t piece_bytes = 0;               // Of the largest.
  size_t experts = 0;                   // In a layer.
  size_t swaps = 0;                     // That may be under way at once.
  size_t slot_bytes = 0;                // Of the largest expert.
  size_t picks = 0;       // The experts that a token takes in a layer; 0 if the model has none.
  bool observed = false;  // Has room for every layer's FFN input.
  DraftShape draft;
};

// One piece is being written, one is being uploaded, and one absorbs the jitter between them.
inline constexpr size_t kRingSlots = 3;

// The offsets of one CPU worker's areas: SharedMemoryLayout in the worker protocol.
struct ColdLayout {
  uint64_t mailbox = 0;
  uint64_t commands = 0;
  uint64_t results = 0;
  uint64_t input = 0;
  uint64_t output = 0;
  uint64_t selections = 0;
  uint64_t lists = 0;
  uint64_t list_capacity = 0;
  uint64_t command_capacity = 0;
  uint64_t weights = 0;  // 0 if no layer has experts.
  uint64_t ring = 0;     // kRingSlots pieces. Commands name them, so a worker is not told this.
};

// The same areas, mapped and checked. A view.
struct ColdChannel {
  ColdChannel(const SharedMemory& memory, const ColdLayout& layout, const LinkShape& shape);

  size_t queued() const { return std::min<size_t>(mailbox.command_count, commands.size()); }

  size_t width;
  size_t list_capacity;
  Mailbox& mailbox;
  std::span<CpuCommand> commands;
  std::span<WorkResult> results;
  std::span<float> input;
  std::span<float> output;
  std::span<SharedSelection> selections;
  std::span<uint32_t> lists;
  std::span<float> weights;  // Shaped like the lists, or empty.
};

// What the GPU worker did in a whole step.
struct StepTotals {
  WorkResult result;
  uint64_t vram_bytes_read;  // The part of its bytes that came from VRAM.
  uint64_t ffn_bytes_read;   // The part that FFNs and predictors read.
};

struct LinkLayout {
  explicit LinkLayout(LinkShape link_shape);

  // The GPU worker sets `input_ready`, and the CPU worker `output_ready`.
  uint64_t input_ready(size_t layer, size_t worker) const {
    return fences + (layer * cold.size() + worker) * 2 * sizeof(Fence);
  }
  uint64_t output_ready(size_t layer, size_t worker) const {
    return input_ready(layer, worker) + sizeof(Fence);
  }
  // The CPU worker sets `piece_ready`, and the GPU worker `piece_taken`.
  uint64_t piece_ready(size_t piece) const {
    return input_ready(shape.layers, 0) + piece * 2 * sizeof(Fence);
  }
  uint64_t piece_taken(size_t piece) const { return piece_ready(piece) + sizeof(Fence); }

  // The GPU worker sets it. The gateway reads only after the step.
  uint64_t inputs_observed() const { return piece_ready(shape.pieces); }

  // Those of ExpertSwap.
  uint64_t swap_lent(size_t swap) const {
    return inputs_observed() + (1 + 2 * swap) * sizeof(Fence);
  }
  uint64_t swap_landed(size_t swap) const { return swap_lent(swap) + sizeof(Fence); }
  uint64_t swap_block(size_t swap) const { return swap_blocks + swap * shape.slot_bytes; }
  size_t fence_count() const {
    return 2 * (shape.layers * cold.size() + shape.pieces + shape.swaps) + 1;
  }
  size_t max_instructions() const {
    return 1 + std::max(shape.layers, shape.draft.layers) * (7 + 2 * cold.size()) + shape.pieces;
  }
  size_t logit_values() const {
    return std::max(shape.max_outputs * shape.vocabulary,
                    shape.max_slices * shape.draft.vocabulary);
  }
  size_t hidden_values() const { return shape.max_tokens * shape.draft.hidden_width; }
  size_t observed_values() const {
    return shape.observed ? shape.layers * shape.max_tokens * shape.width : 0;
  }

  LinkShape shape;
  std::vector<ColdLayout> cold;
  // The offsets of the areas of GpuChannel.
  uint64_t mailbox, program, results, header, totals, slices, tokens, pages, logits, observed;
  uint64_t hidden, expert_places, routes, swaps;
  uint64_t fences, swap_blocks;
  size_t bytes;
};

// The GPU worker's areas, mapped and checked. A view.
struct GpuChannel {
  GpuChannel(const SharedMemory& memory, const LinkLayout& layout);

  Mailbox& mailbox;
  std::span<GpuInstruction> program;
  std::span<WorkResult> results;  // Of a timed step.
  StepHeader& header;
  StepTotals& totals;
  std::span<SliceEntry> slices;
  std::span<int32_t> tokens;
  std::span<uint32_t> pages;
  std::span<float> logits;    // [outputs][vocabulary]
  std::span<float> observed;  // [layers][the step's tokens][width]
  std::span<float> hidden;  // [tokens][width]: out of each step with an MTP head, and into its own.
  std::span<ExpertPlace> expert_places;  // [layers][experts], from before the GPU worker loads.
  std::span<uint32_t> routes;            // [layers][the step's tokens][picks]
  std::span<ExpertSwap> swaps;
};

}  // namespace hearth
