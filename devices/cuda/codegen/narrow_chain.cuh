// The products of a narrow chain (narrow_chain.cc), on matrices in shared memory.
#pragma once

#include "devices/cuda/codegen/chain.cuh"
#include "devices/cuda/kernels/tensor_cores.cuh"

namespace ebb::detail::gpu {

/// The block copies a matrix to the corner of one that is otherwise zero.
/// It moves plain bits, since CUDA 13.0 never finishes compiling a choice between two structs here.
template <int lines, int length, int all_lines, int pitch, int threads>
__device__ __forceinline__ void stage_matrix(void* to, const void* from, Word from_pitch) {
  constexpr int turns = (all_lines * pitch + threads - 1) / threads;
  std::uint16_t held[turns] = {};
#pragma unroll
  for (int turn = 0; turn < turns; ++turn) {
    const unsigned i = turn * threads + threadIdx.x;
    if (i / pitch < lines && i % pitch < length)
      held[turn] = static_cast<const std::uint16_t*>(from)[i / pitch * from_pitch + i % pitch];
  }
#pragma unroll
  for (int turn = 0; turn < turns; ++turn) {
    if (turn * threads + threadIdx.x < all_lines * pitch)
      static_cast<std::uint16_t*>(to)[turn * threads + threadIdx.x] = held[turn];
  }
}

/// The four squares of 16 by 16 elements, first down and then across, or the other way.
template <bool transposed, bool goes_down, class T>
__device__ __forceinline__ Quad<unsigned> load_block(const T* corner, int pitch) {
  const int lane = threadIdx.x % 32;
  return load_squares<transposed>(goes_down ? corner + lane % 16 * pitch + lane / 16 * 8
                                            : corner + (lane % 8 + lane / 16 * 8) * pitch +
                                                  lane / 8 % 2 * 8);
}

/// Adds a warp's rows a [16, k] times staged weights [k, n], which may be stored transposed.
template <int n, int k, bool transposed, class T, int blocks>
__device__ __forceinline__ void multiply_strip(float (&sums)[blocks][4], const T* a, int a_pitch,
                                               const T* b, int b_pitch) {
#pragma unroll
  for (int i = 0; i < k; i += 16) {
    Quad<unsigned> left = load_block<false, true>(a + i, a_pitch);
    // What lies beyond a row may be NaN, which the weights' zeros would not cancel.
#pragma unroll
    for (int square = 0; i + 16 > k && square < 4; ++square) {
      const int rest = k - (i + square / 2 * 8 + int(threadIdx.x % 4) * 2);
      left.lane[square] &= rest <= 0 ? 0 : rest == 1 ? 0xFFFFU : ~0U;
    }
#pragma unroll
    for (int j = 0; j < n; j += 16) {
      const Quad<unsigned> right = load_block<!transposed, !transposed>(
          b + (transposed ? j * b_pitch + i : i * b_pitch + j), b_pitch);
      add_product<T>(sums[j / 8], left, right.lane[0], right.lane[1]);
      if (j + 8 < n) add_product<T>(sums[j / 8 + 1], left, right.lane[2], right.lane[3]);
    }
  }
}

/// Zeroes the rows of a warp's strip from `count` on, so that they add nothing to a sum over rows.
template <class T>
__device__ __forceinline__ void clear_rows(T* strip, int pitch, int columns, int count) {
  for (int i = max(count, 0) * columns + threadIdx.x % 32; i < 16 * columns; i += 32)
    strip[i / columns * pitch + i % columns] = T{};
}

/// transpose(a) b, of [m, n], over all of a block's tiles. It is cut into units of 16 by `across`
/// elements, which the warps take in turn.
template <int m, int n, int across, int warps>
struct RowsProduct {
  static constexpr int in_line = (n + across - 1) / across, units = (m + 15) / 16 * in_line;
  static constexpr int turns = (units + warps - 1) / warps;

  /// Calls visit(its sums, first row, first column) for each of the warp's units.
  template <class Visit>
  __device__ __forceinline__ void for_each_unit(const Visit& visit) {
#pragma unroll
    for (int turn = 0; turn < turns; ++turn) {
      const int unit = turn * warps + threadIdx.x / 32;
      if (unit < units) visit(sums[turn], unit / in_line * 16, unit % in_line * across);
    }
  }

  /// `a` and `b` lie in the first warp's strip, and the strips are `apart` by so many elements.
  template <class T>
  __device__ __forceinline__ void add(const T* a, int a_pitch, const T* b, int b_pitch, int apart) {
    for_each_unit([&](auto& own, int top, int left) {
#pragma unroll
      for (int strip = 0; strip < warps; ++strip) {
        const auto first = load_block<true, false>(a + strip * apart + top, a_pitch);
#pragma unroll
        for (int j = 0; j < across; j += 16) {
          const auto second = load_block<true, true>(b + strip * apart + left + j, b_pitch);
          add_product<T>(own[j / 8], first, second.lane[0], second.lane[1]);
          add_product<T>(own[j / 8 + 1], first, second.lane[2], second.lane[3]);
        }
      }
    });
  }

  __device__ __forceinline__ void store(float* to) {
    for_each_unit([&](auto& own, int top, int left) {
#pragma unroll
      for (int i = 0; i < across / 2; ++i) {
        const int row = top + threadIdx.x % 32 / 4 + i % 4 / 2 * 8;
        const int column = left + i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
        if (row < m && column < n) to[row * n + column] = own[i / 4][i % 4];
      }
    });
  }

  float sums[turns][across / 8][4] = {};
};

}  // namespace ebb::detail::gpu
