#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <memory>
#include <span>

#include "common/link/word.h"
#include "gpu_worker/operations.h"

namespace hearth::cuda {

// Moves data between a stream and shared memory, in step with fences. Every call queues work, and
// may be captured in a graph. The memory and the link must outlive that work. Not thread-safe.
class FenceLink {
 public:
  virtual ~FenceLink() = default;

  // Hands an FFN's input to a CPU worker, and then sets `ready`.
  virtual void publish(cudaStream_t stream, const PublishOp& op, Fence& ready) = 0;
  // These two are Device's.
  virtual void publish_misses(cudaStream_t stream, const MissesOp& op, Fence& ready,
                              Fence* answered) = 0;
  virtual void merge(cudaStream_t stream, const Fence& ready, std::span<const float> shared,
                     float* sums, const uint32_t* missed) = 0;

  // Waits for `ready`, copies to `target`, and sets `taken`. All calls are on one stream.
  virtual void fetch(cudaStream_t stream, const Fence& ready, std::span<const std::byte> shared,
                     std::byte* target, Fence& taken) = 0;
};

// The GPU itself waits on and sets the fences, in memory that is registered with the driver. It
// tries that out first, in a graph too if `graphs` is set, and throws if anything does not work:
// kInternal if the GPU is then of no further use to this process.
std::unique_ptr<FenceLink> make_stream_fences(std::span<std::byte> shared, bool graphs);

// Works anywhere, but slower: host functions wait, copy through pinned memory, and signal.
std::unique_ptr<FenceLink> make_host_fences(const WorkShape& work, size_t fetch_bytes);

}  // namespace hearth::cuda
