#pragma once

#include <optional>
#include <vector>

#include "common/kernels/weight_loader.h"
#include "common/link/layout.h"
#include "gpu_worker/expert_uploader.h"

namespace hearth {

// The hot experts of all layers, on one device. The gateway decides what lies where, and keeps a
// slot out of its table while that is being filled. Borrows its arguments. Not thread-safe.
class ExpertPool {
 public:
  // Loads what the table in shared memory has as hot. Layers before `first_layer` have none.
  ExpertPool(const Model& model, size_t first_layer, size_t bytes, Device& device,
             WeightLoader& loader, const SharedMemory& memory, const GpuChannel& channel);

  // Takes the step's table, and starts its swaps. What is out of range throws.
  void begin_step();
  // Instead, for a step that keeps its own buffers in the first `bytes`. No upload is under way
  // when this returns.
  void begin_long_step(size_t bytes);
  // From any thread, for the end of the process.
  void stop_uploads() {
    if (uploader_) uploader_->stop();
  }

  std::byte* address() const { return address_; }
  std::span<const ExpertPlace> places() const { return places_; }  // [layers][experts]

 private:
  void read_places();
  void check_range(uint64_t offset, uint64_t bytes) const;

  const Model& model_;
  size_t first_layer_;
  size_t bytes_;
  const SharedMemory& memory_;
  const GpuChannel& channel_;
  size_t borrowed_bytes_ = 0;  // By this step.
  std::byte* address_;
  std::vector<ExpertPlace> places_;
  std::optional<ExpertUploader> uploader_;
};

}  // namespace hearth
