// What the kernel of a token's small steps (token_chain.cc) needs besides programs.
#pragma once

#include "devices/cuda/codegen/chain.cuh"
#include "devices/cuda/kernels/coded.cuh"

namespace ebb::detail::gpu {

/// The block brings a small array into its processor's own cache.
__device__ __forceinline__ void prefetch_near(const void* start, unsigned bytes) {
  for (unsigned byte = threadIdx.x * 32; byte < bytes; byte += blockDim.x * 32) {
    asm volatile("prefetch.global.L1 [%0];" ::"l"(__cvta_generic_to_global(start) + byte));
  }
}

/// The block does an Append of one row, in place.
template <class T>
__device__ __forceinline__ void append_row(unsigned outer, Word capacity, unsigned width,
                                           double position, const T* row, T* store) {
  const Word place = min(Word(position), capacity - 1);
  for (unsigned i = threadIdx.x; i < outer * width; i += blockDim.x)
    store[(i / width * capacity + place) * width + i % width] = row[i];
}

}  // namespace ebb::detail::gpu
