#pragma once

#include <optional>
#include <vector>

#include "common/link/layout.h"
#include "gpu_worker/device.h"
#include "gpu_worker/layer_pass.h"
#include "gpu_worker/step_inputs.h"
#include "gpu_worker/workspace.h"

namespace hearth {

// Which device computes what. Layers before `first_gpu_layer` run on `host`.
struct DeviceChoice {
  Device& host;
  Device* gpu = nullptr;  // If null, everything does.
  size_t first_gpu_layer = 0;
  bool head_on_gpu = false;
};

// Turns the gateway's program into work on devices. This is the only forward pass, for every
// device and architecture. Borrows the model, the devices and the memory. Not thread-safe.
class ForwardPass {
 public:
  // Loads the weights, with each layer's hot neurons. `context_length` is that of one sequence.
  ForwardPass(const Model& model, size_t context_length, const StepLimits& limits,
              std::span<const LayerOrder> orders, const DeviceChoice& devices, WeightLoader& loader,
              const SharedMemory& memory, const LinkLayout& layout);

  // Runs the step in shared memory, and leaves its logits and its result there.
  void run(std::span<const GpuInstruction> program);

 private:
  struct DeviceContext {
    Device& device;
    Workspace space;
  };

  struct InstructionMarks {
    Mark start, end;
  };

  DeviceContext& context_of_layer(size_t layer) {
    return gpu_ && layer >= first_gpu_layer_ ? *gpu_ : host_;
  }
  DeviceContext& context_of(const GpuInstruction& instruction);

  FfnStats run_on(DeviceContext& context, std::span<const GpuInstruction> program,
                  std::span<const float> residual, bool is_last, bool timed);
  std::span<const std::byte> graph_key(std::span<const GpuInstruction> program);
  void finish_logits(std::span<float> logits) const;
  void write_results(std::span<const GpuInstruction> program, std::span<WorkResult> results) const;
  uint64_t bytes_outside_ffn(std::span<const GpuInstruction> program) const;
  uint64_t kv_bytes(std::span<const GpuInstruction> program) const;
  NeuronChoice choice_of(const DeviceContext& context, const GpuInstruction& instruction) const;
  LayerPass layer_pass(DeviceContext& context, size_t layer) const;
  void queue_uploads(DeviceContext& context);
  void queue(DeviceContext& context, const GpuInstruction& instruction);
  void queue_publish(DeviceContext& context, const GpuInstruction& instruction);
  void queue_borrow(DeviceContext& context, const GpuInstruction& instruction, FfnOp op);
  void queue_head(DeviceContext& context);
  const ColdChannel& cold_channel(const GpuInstruction& instruction) const;

  const Model& model_;
  const SharedMemory& memory_;
  GpuChannel channel_;
  std::vector<ColdChannel> cold_;
  DeviceContext host_;
  std::optional<DeviceContext> gpu_;
  size_t first_gpu_layer_;
  DeviceContext* head_context_ = &host_;
  std::vector<InstructionMarks> marks_;  // Of the instructions on one device.
  std::vector<std::byte> graph_key_;
  StepInputs inputs_;
  std::vector<LayerWeights> layers_;
  NormWeights output_norm_;
  RowMatrix project_out_, output_head_;
  std::vector<float> output_bias_;
};

}  // namespace hearth
