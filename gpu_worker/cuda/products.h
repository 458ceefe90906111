#pragma once

#include "gpu_worker/cuda/arena.h"
#include "gpu_worker/cuda/blas.h"
#include "gpu_worker/cuda/kernels/kernels.h"

// The two ways to apply weights. Both queue work on the stream, and cut it to fit the scratch.
namespace hearth::cuda {

// Straight from the packed weights, with inputs rounded to 8 bits as on the CPU. For any step.
void multiply_packed(cudaStream_t stream, Scratch scratch, const MultiplyOp& op);
void feed_forward_packed(cudaStream_t stream, Scratch scratch, const FfnOp& op, Counters* counters);

// Through cuBLAS, widening a slab of weights at a time to F16. For long steps.
void multiply_dense(cudaStream_t stream, Scratch scratch, Blas& blas, const MultiplyOp& op);
void feed_forward_dense(cudaStream_t stream, Scratch scratch, Blas& blas, const FfnOp& op);

// The tiles of some inputs, out of the scratch. Null unless they are `needed`.
const InputTile* quantize_if(bool needed, cudaStream_t stream, Scratch& scratch, const float* in,
                             size_t tokens, size_t columns);

// Runs a small product of each kind and waits for it. Throws if cuBLAS cannot, so that this shows
// at the start and not in the first long prompt.
void try_blas(cudaStream_t stream, Scratch scratch, Blas& blas);

}  // namespace hearth::cuda
