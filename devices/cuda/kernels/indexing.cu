// Gather, and a scatter that adds in the order of the indices, with no atomics.
#include <thrust/binary_search.h>
#include <thrust/execution_policy.h>

#include <algorithm>
#include <bit>
#include <cuda/atomic>

#include "devices/cuda/kernels/launch.cuh"
#include "devices/cuda/kernels/pair_sort.h"

namespace ebb::detail::gpu {
namespace {

using Row = std::uint64_t;

/// The index for a row of `picked`.
__device__ std::int64_t index_at(const Indexing& shape, const void* indices, std::int64_t at) {
  if (shape.sharers > 1) at = at / (shape.count * shape.sharers) * shape.count + at % shape.count;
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
  const std::int64_t own = shape.inner == 1 ? at : at / shape.inner,
                     column = at - own * shape.inner;
  const std::int64_t row = paired_row(shape, indices, own);
  picked[at] = row < shape.outer * shape.length ? whole[row * shape.inner + column] : T{};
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
    if (index_at(shape, indices, row) == index)
      total += convert<double>(picked[row * shape.inner + column]);
  }
  whole[at] = convert<T>(total);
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
    double total = convert<double>(sums[column]);
#pragma unroll 8
    for (int match = 0; match < match_count; ++match) {
      total += convert<double>(picked[(first + matches[match]) * shape.inner + column]);
    }
    sums[column] = convert<T>(total);
  }
}

/// What a warp holds of its row of the result in shared memory, and how many share a block.
constexpr int staged_bytes = 8192, staging_warps = 4;

/// For many lists of single elements. A warp takes 32 of its list at a time, and of those with one
/// index, the first combines all. A short row is `staged`, since its accesses are all scattered.
template <class T, bool is_max, bool staged>
__global__ void scatter_by_warps(Indexing shape, const T* __restrict__ picked,
                                 const void* __restrict__ indices, T* whole) {
  constexpr int ahead = 4;
  __shared__ T rows[staging_warps][staged ? staged_bytes / sizeof(T) : 1];
  const std::int64_t outer = thread_index() / 32;
  if (outer >= shape.outer) return;
  const unsigned lane = threadIdx.x % 32;
  whole += outer * shape.length;
  T* const row = staged ? rows[threadIdx.x / 32] : whole;
  for (int i = lane; staged && i < shape.length; i += 32)
    row[i] = shape.accumulate ? whole[i] : is_max ? -INFINITY : 0;
  const std::int64_t end = (outer + 1) * shape.count;
  for (std::int64_t first = outer * shape.count; first < end; first += 32 * ahead) {
    std::int64_t places[ahead];
    T values[ahead];
#pragma unroll
    for (int k = 0; k < ahead; ++k) {
      const std::int64_t at = first + 32 * k + lane;
      places[k] = at < end ? index_at(shape, indices, at) : -1;
      values[k] = at < end ? picked[at] : 0;
    }
#pragma unroll
    for (int k = 0; k < ahead; ++k) {
      const std::int64_t index = places[k] < shape.length ? places[k] : -1;
      const unsigned same = staged ? __match_any_sync(~0U, index < 0 ? -1 : static_cast<int>(index))
                                   : __match_any_sync(~0U, index);
      __syncwarp();
      if (index < 0 || __ffs(same) != lane + 1) continue;
      const auto combine = [](double a, double b) {
        return !is_max ? a + b : a >= b || a != a ? a : b;
      };
      double total = combine(row[index], values[k]);
      for (unsigned rest = same & (same - 1); rest != 0; rest &= rest - 1)
        total = combine(total, picked[first + 32 * k + __ffs(rest) - 1]);
      row[index] = static_cast<T>(total);
    }
  }
  __syncwarp();
  for (int i = lane; staged && i < shape.length; i += 32) whole[i] = row[i];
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

  double total = convert<double>(whole[target * shape.inner + column]);
#pragma unroll 16
  for (std::int64_t pair = start; pair <= last; ++pair) {
    total += convert<double>(picked[sources[pair] * shape.inner + column]);
  }
  whole[target * shape.inner + column] = convert<T>(total);
}

/// starts[t] is the first of the sorted pairs whose target is at least t.
__global__ void find_starts(const Row* targets, std::int64_t pairs, std::int64_t count,
                            Row* starts) {
  const std::int64_t target = thread_index();
  if (target < count)
    starts[target] =
        thrust::lower_bound(thrust::seq, targets, targets + pairs, Row(target)) - targets;
}

/// Where lists are shared, only those are sorted. Each pack of the result then sums its own run.
template <class T, int width>
__global__ void sum_shared_runs(Indexing shape, const Pack<T, width>* picked, const Row* starts,
                                const Row* sources, Pack<T, width>* whole) {
  using Wide = std::conditional_t<sizeof(T) == 2, float, double>;
  const std::int64_t at = thread_index(), packs = shape.inner / width, row = at / packs;
  const std::int64_t outer = row / shape.length, list = outer / shape.sharers;
  if (outer >= shape.outer) return;
  starts += list * shape.length + row % shape.length;
  picked += (outer - list) * shape.count * packs + at % packs;
  Pack<T, width> own = shape.accumulate ? whole[at] : Pack<T, width>{};
  Wide totals[width];
  for (int k = 0; k < width; ++k) totals[k] = convert<Wide>(own.lane[k]);
  for (Row pair = starts[0]; pair < starts[1]; ++pair) {
    own = picked[sources[pair] * packs];
    for (int k = 0; k < width; ++k) totals[k] += convert<Wide>(own.lane[k]);
  }
  for (int k = 0; k < width; ++k) own.lane[k] = convert<T>(totals[k]);
  whole[at] = own;
}

template <class T>
__global__ void start_maxima(std::int64_t count, T* whole) {
  if (thread_index() < count) whole[thread_index()] = -INFINITY;
}

/// A maximum does not depend on the order, so atomics serve.
template <class T>
__global__ void raise_maxima(Indexing shape, const T* picked, const void* indices, T* whole) {
  const std::int64_t at = thread_index();
  if (at >= shape.outer * shape.count * shape.inner) return;
  const std::int64_t row = paired_row(shape, indices, at / shape.inner);
  if (row == shape.outer * shape.length) return;
  cuda::atomic_ref<T, cuda::thread_scope_device> peak(whole[row * shape.inner + at % shape.inner]);
  constexpr auto relaxed = cuda::memory_order_relaxed;
  const T own = picked[at];
  for (T seen = peak.load(relaxed); seen == seen && !(own <= seen);) {
    if (peak.compare_exchange_weak(seen, own, relaxed)) return;
  }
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
  Indexing listed = shape;
  listed.outer /= std::exchange(listed.sharers, 1);
  const std::int64_t pairs = listed.outer * shape.count, targets = listed.outer * shape.length;
  const int key_bits = std::bit_width(Row(targets));
  const PairSort sort(stream, pairs, key_bits);
  const std::size_t sort_bytes = round_up(sort.workspace_bytes(), 256);
  const std::size_t bytes = sort_bytes + (shape.sharers > 1 ? (targets + 1) * sizeof(Row) : 0);
  return kernel_from(bytes, [=, &stream](void* const* operands, void* workspace) {
    PairSort::Lists lists = sort.lists_in(workspace);
    launch(stream, list_pairs, blocks_for(pairs), block_size, listed, operands[1], lists.keys,
           lists.values);
    sort.run(lists, key_bits);
    if (shape.sharers == 1) {
      start_sums(stream, shape, operands[2]);
      return launch(stream, sum_runs<T>, blocks_for(pairs * shape.inner), block_size, shape,
                    operands[0], lists.keys, lists.values, operands[2]);
    }
    void* const starts = static_cast<std::byte*>(workspace) + sort_bytes;
    launch(stream, find_starts, blocks_for(targets + 1), block_size, lists.keys, pairs, targets + 1,
           starts);
    const auto sum = [&](auto kernel, int width) {
      launch(stream, kernel, blocks_for(shape.outer * shape.length * shape.inner / width),
             block_size, shape, operands[0], starts, lists.values, operands[2]);
    };
    constexpr int width = 16 / sizeof(T);
    moves_in_packs<T>(shape.inner, operands[0], operands[2]) ? sum(sum_shared_runs<T, width>, width)
                                                             : sum(sum_shared_runs<T, 1>, 1);
  });
}

template <class T>
std::unique_ptr<Kernel> make_typed(Stream& stream, const Indexing& shape) {
  const bool gathers = shape.kind == Indexing::Kind::gather;
  if constexpr (std::is_floating_point_v<T>) {  // In 16 bits it would round every 32 terms.
    const bool is_max = shape.kind == Indexing::Kind::scatter_max;
    const bool staged =
        shape.length <= std::min<std::int64_t>(staged_bytes / sizeof(T), 8 * shape.count);
    if (scatters_by_warps(shape) && (staged || !is_max)) {
      const auto kernel = is_max   ? scatter_by_warps<T, true, true>
                          : staged ? scatter_by_warps<T, false, true>
                                   : scatter_by_warps<T, false, false>;
      return kernel_from(0, [=, &stream](void* const* operands, void*) {
        if (!staged) start_sums(stream, shape, operands[2]);
        launch(stream, kernel, divide_up(shape.outer, staging_warps), 32 * staging_warps, shape,
               operands[0], operands[1], operands[2]);
      });
    }
    if (is_max) {
      return kernel_from(0, [=, &stream](void* const* operands, void*) {
        const std::int64_t results = shape.outer * shape.length * shape.inner;
        launch(stream, start_maxima<T>, blocks_for(results), block_size, results, operands[2]);
        launch(stream, raise_maxima<T>, blocks_for(shape.outer * shape.count * shape.inner),
               block_size, shape, operands[0], operands[1], operands[2]);
      });
    }
  }
  if (!gathers && !scatter_scans(shape)) {
    return shape.sharers == 1 && shape.count <= max_matched && shape.outer * shape.count <= 1 << 16
               ? make_matching_scatter<T>(stream, shape)
               : make_sorting_scatter<T>(stream, shape);
  }
  const std::int64_t results = shape.outer * (gathers ? shape.count : shape.length) * shape.inner;
  return kernel_from(0, [=, &stream](void* const* operands, void*) {
    constexpr int width = 16 / sizeof(T);
    if (gathers && moves_in_packs<T>(shape.inner, operands[0], operands[2])) {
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
  return with_floating_type(indexing.dtype,
                            [&]<class T>(T) { return make_typed<T>(stream, indexing); });
}

}  // namespace ebb::detail::gpu
