#pragma once

#include <algorithm>
#include <span>

#include "common/memory/buffer_table.h"
#include "gpu_worker/device.h"

namespace hearth {

// An array on a device, with staging memory to fill or read it through. A view.
template <typename T>
class StagedArray {
 public:
  StagedArray(std::byte* address, std::span<std::byte> staged)
      : address_(reinterpret_cast<T*>(address)),
        staged_(reinterpret_cast<T*>(staged.data()), staged.size() / sizeof(T)) {}

  T* address() const { return address_; }
  std::span<T> staged() const { return staged_; }

  void stage(std::span<const T> values) const { std::ranges::copy(values, staged_.begin()); }
  void upload(Device& device, size_t count) const {
    device.upload(std::as_bytes(staged_.first(count)), address_);
  }
  void download(Device& device, size_t count, size_t first = 0) const {
    device.download(address_ + first, std::as_writable_bytes(staged_.subspan(first, count)));
  }

 private:
  T* address_;
  std::span<T> staged_;
};

// A step's activations on a device. The addresses never change, so that steps can be replayed.
struct Workspace {
  // Allocates the rows of step_buffers(), or given `room`, lays them out there.
  static Workspace on(Device& device, const BufferTable& table, std::byte* room = nullptr);

  StagedArray<float> residual;
  StagedArray<float> joined;     // Before an MTP head's first product.
  StagedArray<float> rotations;  // Those of AttentionOp, for each of the model's ropes in turn.
  StagedArray<TokenPlace> places;
  StagedArray<uint32_t> sparse;  // For each token, 1 if the selectors apply to it.
  StagedArray<uint32_t> pages;
  StagedArray<uint32_t> ring_pages;  // In their place, for the layers that keep rings.
  StagedArray<StateRun> runs;
  StagedArray<uint32_t> outputs;  // The tokens that get logits.
  StagedArray<float> logits;
  float* normed;   // The input of a mixer, of a feed-forward part or of the output head.
  float* branch;   // An output that is not added to the residual as it comes.
  float* queries;  // After attention, it holds a predictor's or the head's narrow values.
  float* keys;
  float* values;
  float* attended;
  float* gates;
  float* betas;  // These three are a DeltaNetOp's.
  float* alphas;
  float* convolved;
  float* scores;  // A predictor's.

  // The rest is for experts.
  StagedArray<ExpertPlace> expert_places;  // [layers][experts]
  StagedArray<uint32_t> routes;            // [layers][the step's tokens][picks]
  StagedArray<float> route_weights;        // Of the latest layer.
  StagedArray<uint32_t> listed_tokens;     // The same picks by expert, after kSort.
  StagedArray<float> listed_weights;
  float* router_logits;
  float* shared_weights;  // Of the shared expert, for each token.
  float* shared_output;   // Of one that runs apart.
  uint32_t* missed;       // MissesOp::missed, for each CPU worker.

  std::byte* scratch;  // For Device::use_scratch(): null, unless the table has one.
  size_t scratch_bytes;
};

}  // namespace hearth
