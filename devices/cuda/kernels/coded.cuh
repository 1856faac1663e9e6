// A warp's product of a few rows with one row of weights in 16, 8 or 4 bits.
#pragma once

#include "devices/cuda/kernels/block_reduction.cuh"
#include "devices/primitives/coding.h"

namespace ebb::detail::gpu {

template <Coding coding>
struct WeightRun {
  static constexpr int bits = bits_of(coding), count = coded_run * bits / 32;

  __device__ void load(const CodedRow& shape, const std::uint8_t* row, int first) {
    if constexpr (has_scales(coding)) {  // Such rows start at any word.
      for (int i = 0; i < count; ++i)
        words.lane[i] = reinterpret_cast<const unsigned*>(row)[first * bits / 32 + i];
      scale = shape.scale(row, first);
    } else {
      words = reinterpret_cast<const Pack<unsigned, count>*>(row)[first / coded_run];
    }
  }
  __device__ float weight(int i) const {
    const unsigned code = words.lane[i * bits / 32] >> (i * bits % 32) & ((1U << bits) - 1);
    if (coding == Coding::bf16) return bf16_to_float(code);
    if (coding == Coding::f16) return f16_to_float(code);
    return float(int(code) - (1 << (bits - 1))) * scale;
  }

  Pack<unsigned, count> words;
  float scale;
};

/// A warp asks for the weights of one column of C. It may do so while the kernel before it runs,
/// since the L2 cache sees any later write.
__device__ __forceinline__ void prefetch_column(const CodedRow& shape, const std::uint8_t* weights,
                                                int column) {
  for (int byte = threadIdx.x % 32 * 128; byte < shape.bytes(); byte += 32 * 128)
    prefetch(weights + column * shape.bytes() + byte);
}

/// A warp makes one column of C [m, n], in so many `rows` from `top` on.
template <Coding coding, int rows, class T>
__device__ __forceinline__ void multiply_column(int m, int n, int k, int top, int column,
                                                const T* a, const std::uint8_t* weights, T* c) {
  constexpr int step = 32 * coded_run, runs_in_flight = 6;
  const CodedRow shape{coding, k};
  const int lane = threadIdx.x % 32;
  weights += column * shape.bytes();
  float sums[rows] = {};
  for (int start = lane * coded_run; start < k; start += runs_in_flight * step) {
    WeightRun<coding> runs[runs_in_flight];
#pragma unroll
    for (int r = 0; r < runs_in_flight; ++r) {
      if (start + r * step < k) runs[r].load(shape, weights, start + r * step);
    }
#pragma unroll
    for (int r = 0; r < runs_in_flight; ++r) {
      if (start + r * step >= k) break;
#pragma unroll
      for (int row = 0; row < rows; ++row) {
        const auto x = *reinterpret_cast<const Pack<T, coded_run>*>(
            a + std::int64_t{min(top + row, m - 1)} * k + start + r * step);
#pragma unroll
        for (int i = 0; i < coded_run; ++i)
          sums[row] = fmaf(convert<float>(x.lane[i]), runs[r].weight(i), sums[row]);
      }
    }
  }
  for (int row = 0; row < rows; ++row) {
    const float total = reduce_warp(sums[row], Add{});
    if (lane == 0 && top + row < m) c[std::int64_t{top + row} * n + column] = convert<T>(total);
  }
}

}  // namespace ebb::detail::gpu
