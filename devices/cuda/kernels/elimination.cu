// Gaussian elimination, one matrix to a block and one row at a time to a warp, and what cuSOLVER
// leaves to do for larger matrices.
#include <algorithm>

#include "devices/cuda/kernels/block_reduction.cuh"
#include "devices/cuda/kernels/launch.cuh"

namespace ebb::detail::gpu {
namespace {

constexpr int most_elimination_threads = 1024;

/// The first row from `k` on with the largest element in column `k`. All of a warp must call it.
template <class T>
__device__ std::int64_t pivot_row(const T* matrix, std::int64_t size, std::int64_t width,
                                  std::int64_t k) {
  struct Pivot {
    T magnitude;
    std::int64_t row;
  };
  const auto better = [](Pivot a, Pivot b) {
    return a.magnitude > b.magnitude || (a.magnitude == b.magnitude && a.row < b.row) ? a : b;
  };
  Pivot best{-1, k};
  for (std::int64_t i = k + threadIdx.x % 32; i < size; i += 32) {
    const T value = matrix[i * width + k];
    best = better(best, {value != value ? T(INFINITY) : fabs(value), i});
  }
  return reduce_warp(best, better).row;
}

template <class T>
__global__ void __launch_bounds__(most_elimination_threads)
    eliminate(Elimination shape, const T* given, T* results) {
  __shared__ std::int64_t best;
  const std::int64_t size = shape.size, width = size + shape.columns;
  const auto row = [&](std::int64_t i) { return results + (blockIdx.x * size + i) * width; };
  // Takes from rows [first, end) the multiples of row k that cancel their column k.
  const auto cancel = [&](std::int64_t k, std::int64_t first, std::int64_t end, std::int64_t from,
                          T pivot) {
    for (std::int64_t i = first + threadIdx.x / 32; i < end; i += blockDim.x / 32) {
      const T factor = row(i)[k] / pivot;
      for (std::int64_t j = from + threadIdx.x % 32; j < width; j += 32) {
        row(i)[j] -= factor * row(k)[j];
      }
    }
  };
  for (std::int64_t at = threadIdx.x; at < size * width; at += blockDim.x) {
    row(0)[at] = given[blockIdx.x * size * width + at];
  }
  __syncthreads();
  for (std::int64_t k = 0; k < size; ++k) {
    if (threadIdx.x < 32) {
      const std::int64_t found = pivot_row(row(0), size, width, k);
      if (threadIdx.x == 0) best = found;
    }
    __syncthreads();
    // Negating one of the swapped rows keeps the determinant.
    for (std::int64_t j = k + threadIdx.x; best != k && j < width; j += blockDim.x) {
      const T held = row(k)[j];
      row(k)[j] = row(best)[j];
      row(best)[j] = -held;
    }
    __syncthreads();
    if (row(k)[k] != 0) cancel(k, k + 1, size, k + 1, row(k)[k]);
    __syncthreads();
  }
  for (std::int64_t k = size - 1; k >= 0 && width > size; --k) {
    for (std::int64_t j = size + threadIdx.x; j < width; j += blockDim.x) row(k)[j] /= row(k)[k];
    __syncthreads();
    cancel(k, 0, k, size, 1);
    __syncthreads();
  }
}

/// A thread takes one column of the solution, and one more thread takes the sign.
template <class T>
__global__ void swap_back(Elimination shape, const int* swaps, T* matrix) {
  const std::int64_t column = thread_index(), width = shape.size + shape.columns;
  if (column > shape.columns) return;
  T* const x = matrix + shape.size + column;
  bool is_odd = false;
  for (std::int64_t k = shape.size - 1; k >= 0; --k) {
    const std::int64_t other = swaps[k] - 1;
    // A matrix with NaN may have no pivot.
    if (other <= k || other >= shape.size) continue;
    is_odd = !is_odd;
    if (column == shape.columns) continue;
    const T held = x[k * width];
    x[k * width] = x[other * width];
    x[other * width] = held;
  }
  if (column == shape.columns && is_odd) *matrix = -*matrix;
}

__global__ void list_addresses(char* first, std::size_t bytes, std::int64_t count, char** list) {
  if (const std::int64_t i = thread_index(); i < count) list[i] = first + i * bytes;
}

}  // namespace

void undo_swaps(Stream& stream, const Elimination& elimination, const int* swaps, void* matrix) {
  const auto run = [&](auto kernel) {
    launch(stream, kernel, blocks_for(elimination.columns + 1), block_size, elimination, swaps,
           matrix);
  };
  elimination.dtype == DType::f64 ? run(swap_back<double>) : run(swap_back<float>);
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
      launch(stream, kernel, blocks, threads, elimination, operands[0], operands[1]);
    };
    elimination.dtype == DType::f64 ? run(eliminate<double>) : run(eliminate<float>);
  });
}

}  // namespace ebb::detail::gpu
