// Gather, and a scatter that adds in the order of the indices, with no atomics.
#include <algorithm>
#include <bit>

#include "devices/cuda/kernels/launch.cuh"
#include "devices/cuda/kernels/pair_sort.h"

namespace ebb::detail::gpu {
namespace {

using Row = std::uint64_t;

__device__ std::int64_t index_at(const Indexing& shape, const void* indices, std::int64_t at) {
  return shape.index_type == DType::i64 ? static_cast<const std::int64_t*>(indices)[at]
                                        : static_cast<const std::int32_t*>(indices)[at];
}

/// The row of `whole` that a row of `picked` is paired with, or one past the last.
__device__ std::int64_t paired_row(const Indexing& shape, const void* indices, std::int64_t row) {
  const std::int64_t index = index_at(shape, indices, row);
  if (index < 0 || index >= shape.length) return shape.outer * shape.length;
  return row / shape.count * shape.length + index;
}

template <class T>
__global__ void gather(Indexing shape, const T* whole, const void* indices, T* picked) {
  await_earlier_kernels();
  const std::int64_t at = thread_index();
  if (at >= shape.outer * shape.count * shape.inner) return;
  const std::int64_t row = paired_row(shape, indices, at / shape.inner);
  picked[at] = row < shape.outer * shape.length ? whole[row * shape.inner + at % shape.inner] : T{};
}

/// Each element of the result looks through all the indices that could name it.
template <class T>
__global__ void scatter_by_scan(Indexing shape, const T* picked, const void* indices, T* whole) {
  await_earlier_kernels();
  const std::int64_t at = thread_index();
  if (at >= shape.outer * shape.length * shape.inner) return;
  const std::int64_t column = at % shape.inner;
  const std::int64_t index = at / shape.inner % shape.length;
  const std::int64_t first = at / shape.inner / shape.length * shape.count;
  double total = 0;
  for (std::int64_t row = first; row < first + shape.count; ++row) {
    if (index_at(shape, indices, row) == index) total += picked[row * shape.inner + column];
  }
  whole[at] = total;
}

/// Up to this many indices in each list, comparing them all is faster than sorting.
constexpr int max_matched = 2048;

/// A block for each picked row and tile of columns. Of the rows with one index, the first sums all.
template <class T>
__global__ void add_matches(Indexing shape, const T* picked, const void* indices, T* whole) {
  __shared__ unsigned masks[max_matched / 32];
  __shared__ short matches[max_matched];
  __shared__ int match_count;
  const std::int64_t row = blockIdx.x;
  const std::int64_t first = row / shape.count * shape.count;
  const std::int64_t index = index_at(shape, indices, row);
  if (index < 0 || index >= shape.length) return;
  const int words = (shape.count + 31) / 32;
  bool follows = false;
  for (int other = threadIdx.x; other < 32 * words; other += blockDim.x) {
    const bool match = other < shape.count && index_at(shape, indices, first + other) == index;
    follows |= match && first + other < row;
    const unsigned mask = __ballot_sync(~0U, match);
    if (other % 32 == 0) masks[other / 32] = mask;
  }
  if (__syncthreads_or(follows)) return;

  // Listing the matches first lets the loads below overlap.
  if (threadIdx.x == 0) {
    int count = 0;
    for (int word = 0; word < words; ++word) {
      for (unsigned mask = masks[word]; mask != 0; mask &= mask - 1) {
        matches[count++] = 32 * word + __ffs(mask) - 1;
      }
    }
    match_count = count;
  }
  __syncthreads();
  T* sums = whole + (row / shape.count * shape.length + index) * shape.inner;
  for (std::int64_t column = blockIdx.y * blockDim.x + threadIdx.x; column < shape.inner;
       column += gridDim.y * blockDim.x) {
    double total = sums[column];
#pragma unroll 8
    for (int match = 0; match < match_count; ++match) {
      total += picked[(first + matches[match]) * shape.inner + column];
    }
    sums[column] = total;
  }
}

__global__ void list_pairs(Indexing shape, const void* indices, Row* targets, Row* sources) {
  const std::int64_t row = thread_index();
  if (row >= shape.outer * shape.count) return;
  targets[row] = paired_row(shape, indices, row);
  sources[row] = row;
}

/// The pairs are sorted by target. The threads at the start of a run of equal targets sum it.
template <class T>
__global__ void sum_runs(Indexing shape, const T* picked, const Row* targets, const Row* sources,
                         T* whole) {
  const std::int64_t pairs = shape.outer * shape.count;
  const std::int64_t start = thread_index() / shape.inner;
  const std::int64_t column = thread_index() % shape.inner;
  if (start >= pairs) return;
  const Row target = targets[start];
  if (target == Row(shape.outer * shape.length)) return;
  if (start > 0 && targets[start - 1] == target) return;

  // Finding the end first lets the loads below overlap.
  const auto in_run = [&](std::int64_t pair) { return pair < pairs && targets[pair] == target; };
  std::int64_t step = 1;
  while (in_run(start + step)) step *= 2;
  std::int64_t last = start + step / 2;
  for (step /= 4; step > 0; step /= 2) last += in_run(last + step) ? step : 0;

  double total = whole[target * shape.inner + column];
#pragma unroll 16
  for (std::int64_t pair = start; pair <= last; ++pair) {
    total += picked[sources[pair] * shape.inner + column];
  }
  whole[target * shape.inner + column] = total;
}

void start_sums(Stream& stream, const Indexing& shape, void* whole) {
  if (shape.accumulate) return;
  const std::size_t bytes = shape.outer * shape.length * shape.inner * size_of(shape.dtype);
  check(cudaMemsetAsync(whole, 0, bytes, stream.get()), "cudaMemsetAsync");
}

template <class T>
std::unique_ptr<Kernel> make_matching_scatter(Stream& stream, const Indexing& shape) {
  const unsigned threads = shape.inner > 32 || shape.count > 32 ? 128 : 32;
  const dim3 grid(shape.outer * shape.count,
                  std::min<std::int64_t>(divide_up(shape.inner, threads), 1024));
  return kernel_from(0, [=, &stream](void* const* operands, void*) {
    start_sums(stream, shape, operands[2]);
    launch(stream, add_matches<T>, grid, threads, shape, operands[0], operands[1], operands[2]);
  });
}

template <class T>
std::unique_ptr<Kernel> make_sorting_scatter(Stream& stream, const Indexing& shape) {
  const std::int64_t pairs = shape.outer * shape.count;
  const int key_bits = std::bit_width(Row(shape.outer * shape.length));
  const PairSort sort(stream, pairs, key_bits);
  return kernel_from(sort.workspace_bytes(), [=, &stream](void* const* operands, void* workspace) {
    PairSort::Lists lists = sort.lists_in(workspace);
    launch(stream, list_pairs, blocks_for(pairs), block_size, shape, operands[1], lists.keys,
           lists.values);
    sort.run(lists, key_bits);
    start_sums(stream, shape, operands[2]);
    launch(stream, sum_runs<T>, blocks_for(pairs * shape.inner), block_size, shape, operands[0],
           lists.keys, lists.values, operands[2]);
  });
}

template <class T>
std::unique_ptr<Kernel> make_typed(Stream& stream, const Indexing& shape) {
  const bool gathers = shape.kind == Indexing::Kind::gather;
  if (!gathers && !scatter_scans(shape)) {
    return shape.count <= max_matched && shape.outer * shape.count <= 1 << 16
               ? make_matching_scatter<T>(stream, shape)
               : make_sorting_scatter<T>(stream, shape);
  }
  const std::int64_t results = shape.outer * (gathers ? shape.count : shape.length) * shape.inner;
  return kernel_from(0, [=, &stream](void* const* operands, void*) {
    constexpr int width = 16 / sizeof(T);
    const auto bits = [&](int i) { return reinterpret_cast<std::uintptr_t>(operands[i]); };
    if (gathers && shape.inner % width == 0 && (bits(0) | bits(2)) % 16 == 0) {
      Indexing packed = shape;
      packed.inner /= width;
      return launch_early(stream, gather<Pack<T, width>>, blocks_for(results / width), block_size,
                          packed, operands[0], operands[1], operands[2]);
    }
    launch_early(stream, gathers ? gather<T> : scatter_by_scan<T>, blocks_for(results), block_size,
                 shape, operands[0], operands[1], operands[2]);
  });
}

}  // namespace

std::unique_ptr<Kernel> make_kernel(Stream& stream, const Indexing& indexing) {
  return indexing.dtype == DType::f32 ? make_typed<float>(stream, indexing)
                                      : make_typed<double>(stream, indexing);
}

}  // namespace ebb::detail::gpu
