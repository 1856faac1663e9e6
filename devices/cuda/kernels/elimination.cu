// Gaussian elimination, one matrix to a block and one row at a time to a warp, and what cuSOLVER
// leaves to do for larger matrices.
#include <algorithm>

#include "devices/cuda/kernels/block_reduction.cuh"
#include "devices/cuda/kernels/launch.cuh"

namespace ebb::detail::gpu {
namespace {

constexpr int most_elimination_threads = 1024;

template <class T>
__device__ void exchange(T& a, T& b) {
  const T held = a;
  a = b;
  b = held;
}

/// The first row from `k` on with the largest element in column `k`. All of a warp must call it.
template <class T>
__device__ std::int64_t pivot_row(const T* matrix, std::int64_t size, std::int64_t k) {
  struct Pivot {
    T magnitude;
    std::int64_t row;
  };
  const auto better = [](Pivot a, Pivot b) {
    return a.magnitude > b.magnitude || (a.magnitude == b.magnitude && a.row < b.row) ? a : b;
  };
  Pivot best{-1, k};
  for (std::int64_t i = k + threadIdx.x % 32; i < size; i += 32) {
    const T value = matrix[i * size + k];
    best = better(best, {value != value ? T(INFINITY) : fabs(value), i});
  }
  return reduce_warp(best, better).row;
}

template <class T>
__global__ void __launch_bounds__(most_elimination_threads)
    eliminate(std::int64_t size, const T* given, T* factors, std::int64_t* order, T* signs) {
  __shared__ std::int64_t best;
  const auto row = [&](std::int64_t i) { return factors + (blockIdx.x * size + i) * size; };
  for (std::int64_t at = threadIdx.x; at < size * size; at += blockDim.x) {
    row(0)[at] = given[blockIdx.x * size * size + at];
  }
  order += blockIdx.x * size;
  for (std::int64_t i = threadIdx.x; i < size; i += blockDim.x) order[i] = i;
  T sign = 1;
  for (std::int64_t k = 0; k < size; ++k) {
    __syncthreads();
    if (threadIdx.x < 32) {
      const std::int64_t found = pivot_row(row(0), size, k);
      if (threadIdx.x == 0) best = found;
    }
    __syncthreads();
    if (best != k) {
      for (std::int64_t j = threadIdx.x; j < size; j += blockDim.x)
        exchange(row(k)[j], row(best)[j]);
      if (threadIdx.x == 0) exchange(order[k], order[best]);
      sign = -sign;
    }
    __syncthreads();
    const T pivot = row(k)[k];
    for (std::int64_t i = k + 1 + threadIdx.x / 32; i < size && pivot != 0; i += blockDim.x / 32) {
      const T factor = row(i)[k] / pivot;
      __syncwarp();
      for (std::int64_t j = k + threadIdx.x % 32; j < size; j += 32)
        row(i)[j] = j == k ? factor : row(i)[j] - factor * row(k)[j];
    }
  }
  if (threadIdx.x == 0) signs[blockIdx.x] = sign;
}

/// Each thread follows one row through the swaps.
template <class T>
__global__ void follow_swaps(int size, const int* __restrict__ swaps, std::int64_t* order,
                             T* sign) {
  const std::int64_t row = thread_index();
  if (row >= size) return;
  int place = static_cast<int>(row);
  bool is_odd = false;
#pragma unroll 8
  for (int k = 0; k < size; ++k) {
    // A matrix with NaN may have no pivot.
    const int other = swaps[k] > k && swaps[k] <= size ? swaps[k] - 1 : k;
    is_odd ^= other != k;
    place = place == k ? other : place == other ? k : place;
  }
  order[place] = row;
  if (row == 0) *sign = is_odd ? -1 : 1;
}

__global__ void list_addresses(char* first, std::size_t bytes, std::int64_t count, char** list) {
  if (const std::int64_t i = thread_index(); i < count) list[i] = first + i * bytes;
}

}  // namespace

void order_from_swaps(Stream& stream, const Elimination& elimination, const int* swaps, void* order,
                      void* sign) {
  const auto run = [&](auto kernel) {
    launch(stream, kernel, blocks_for(elimination.size), block_size, elimination.size, swaps, order,
           sign);
  };
  elimination.dtype == DType::f64 ? run(follow_swaps<double>) : run(follow_swaps<float>);
}

void list_arrays(Stream& stream, void* first, std::size_t bytes_of_each, std::int64_t count,
                 void* list) {
  launch(stream, list_addresses, blocks_for(count), block_size, first, bytes_of_each, count, list);
}

std::unique_ptr<Kernel> make_kernel(Stream& stream, const Elimination& elimination) {
  const unsigned threads = std::min<std::int64_t>(32 * elimination.size, most_elimination_threads);
  const unsigned blocks = divide_up(elimination.batch, 1);
  return kernel_from(0, [=, &stream](void* const* operands, void*) {
    const auto run = [&](auto kernel) {
      launch(stream, kernel, blocks, threads, elimination.size, operands[0], operands[1],
             operands[2], operands[3]);
    };
    elimination.dtype == DType::f64 ? run(eliminate<double>) : run(eliminate<float>);
  });
}

}  // namespace ebb::detail::gpu
