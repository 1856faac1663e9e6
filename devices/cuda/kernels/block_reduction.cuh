// Combining the values of a warp's or a block's threads, in an order that their layout fixes.
// CUB's reductions need that layout at compile time, and cannot keep columns apart.
#pragma once

#include "devices/cuda/kernels/scalar.cuh"

namespace ebb::detail::gpu {

template <class T>
using WordsOf = Pack<unsigned, sizeof(T) / sizeof(unsigned)>;

/// Gives each thread the combined values of `count` threads of its warp, which are `stride` apart.
/// Both are powers of two, `combine` is commutative, and the whole warp calls it.
template <class T, class Combine>
__device__ T reduce_warp(T value, Combine combine, unsigned count = 32, unsigned stride = 1) {
  for (unsigned distance = count / 2 * stride; distance >= stride; distance /= 2) {
    auto words = from_bits<WordsOf<T>>(value);
    for (unsigned& word : words.lane) word = __shfl_xor_sync(~0U, word, distance);
    value = combine(value, from_bits<T>(words));
  }
  return value;
}

/// A thread's place in a block of whole warps that is laid out as [team, lane, column]. `lanes` is
/// a power of two, and so is `columns` unless it is a multiple of 32.
struct BlockPlace {
  unsigned column, columns, lane, lanes, team;

  /// For threads that are (lane, team).
  __device__ static BlockPlace in_row() { return {0, 1, threadIdx.x, blockDim.x, threadIdx.y}; }
  /// For threads that are (column, lane, team).
  __device__ static BlockPlace in_column() {
    return {threadIdx.x, blockDim.x, threadIdx.y, blockDim.y, threadIdx.z};
  }
};

/// Combines the values of all lanes, for each team and column. Lane 0 gets the result, and with
/// `to_all` so do the others. The whole block calls it, and may do so again only after `to_all`.
/// `slots` is at least the block's warps times the lesser of `columns` and 32.
template <int slots, class T, class Combine>
__device__ T reduce_block(const BlockPlace& at, T value, Combine combine, bool to_all = false) {
  // The lanes that share a warp make one part. Their number is 2 to the power of `shift`.
  const int shift = at.columns < 32 ? min(6 - __ffs(at.columns), __ffs(at.lanes) - 1) : 0;
  value = reduce_warp(value, combine, 1U << shift, at.columns);
  const unsigned parts = at.lanes >> shift;
  if (parts == 1) return value;

  // Each word of a value has its own array, so that neighbouring threads use neighbouring banks.
  constexpr int size = sizeof(T) / sizeof(unsigned);
  __shared__ unsigned shared[size][slots];
  const auto slot = [&](unsigned part) {
    return (at.team * parts + part) * at.columns + at.column;
  };
  const auto store = [&](unsigned part) {
    const auto words = from_bits<WordsOf<T>>(value);
    for (int k = 0; k < size; ++k) shared[k][slot(part)] = words.lane[k];
  };
  const auto load = [&](unsigned part) {
    WordsOf<T> words;
    for (int k = 0; k < size; ++k) words.lane[k] = shared[k][slot(part)];
    return from_bits<T>(words);
  };
  const unsigned own = at.lane >> shift;
  if (own > 0 && at.lane == own << shift) store(own);
  __syncthreads();
  if (at.lane == 0) {
    for (unsigned part = 1; part < parts; ++part) value = combine(value, load(part));
    if (to_all) store(0);
  }
  if (!to_all) return value;
  __syncthreads();
  return load(0);
}

/// Adds up, over the `lanes` rows of a block, the `width` neighbouring numbers that each thread
/// has. Then calls store(column, total) once for each. Unlike reduce_block(), it takes any shape of
/// block with up to `threads` threads, and all threads share the adding. The whole block calls it.
template <int threads, class Store>
__device__ __forceinline__ void sum_columns(const float* own, unsigned width, unsigned across,
                                            unsigned lanes, const Store& store) {
  __shared__ float all[threads * 8];
  const unsigned count = across * width;
  for (unsigned i = 0; i < width; ++i) all[threadIdx.y * count + threadIdx.x * width + i] = own[i];
  __syncthreads();
  for (unsigned i = threadIdx.y * across + threadIdx.x; i < count; i += across * lanes) {
    double total = 0;
#pragma unroll 8
    for (unsigned lane = 0; lane < lanes; ++lane) total += all[lane * count + i];
    store(i, float(total));
  }
  __syncthreads();
}

/// The `combine` that adds numbers, or packs of them.
struct Add {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
  template <class T, int count>
  __device__ Pack<T, count> operator()(Pack<T, count> a, Pack<T, count> b) const {
    for (int k = 0; k < count; ++k) a.lane[k] += b.lane[k];
    return a;
  }
};

}  // namespace ebb::detail::gpu
