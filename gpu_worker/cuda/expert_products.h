#pragma once

#include "gpu_worker/cuda/products.h"

// Experts out of those products. Both queue work on the stream, and cut it to fit the scratch.

namespace hearth::cuda {

// Straight from the packed weights, with no word from the host on which experts they are.
void run_hits(cudaStream_t stream, Scratch scratch, const HitsOp& op, Counters* counters);

// Many tokens go through cuBLAS, if `blas` is not null.
void run_expert(cudaStream_t stream, Scratch scratch, Blas* blas, const ExpertOp& op);

}  // namespace hearth::cuda
