// Stores that grow by rows, and the attention of a few queries to those that they have so far.
#include "devices/cuda/kernels/block_reduction.cuh"
#include "devices/cuda/kernels/launch.cuh"

namespace ebb::detail::gpu {
namespace {

/// In place it has a thread for each new element, and otherwise one for each of the result.
template <class T>
__global__ void append_rows(Append shape, bool in_place, const double* position, const T* rows,
                            const T* store, T* y) {
  await_earlier_kernels();
  const std::int64_t added = shape.count * shape.width, all = shape.capacity * shape.width;
  const std::int64_t first =
      min(std::int64_t(*position), shape.capacity - shape.count) * shape.width;
  const std::int64_t line = thread_index() / (in_place ? added : all);
  if (line >= shape.outer) return;
  const std::int64_t i = in_place ? first + thread_index() % added : thread_index() % all;
  y[line * all + i] = i >= first && i < first + added ? rows[line * added + i - first]
                      : shape.starts                  ? T{}
                                                      : store[line * all + i];
}

/// What a block has found for one query, over its part of the keys.
template <class Wide>
struct Partial {
  Wide peak, total, sums[StoredAttention::widest];
};

/// The blocks along x are the queries, and those along y take turns at rounds of `block_size` keys.
/// A thread scores one key, and then adds up `run` neighbouring elements of some values.
template <class T, int run>
__global__ void __launch_bounds__(block_size)
    attend_to_stored(StoredAttention shape, const double* position, const T* q, const T* keys,
                     const T* values, T* y, Partial<WideOf<T>>* partials) {
  await_earlier_kernels();
  using Wide = WideOf<T>;
  using Run = Pack<T, run>;
  __shared__ Wide query[StoredAttention::widest], weights[block_size], all[block_size * run];
  const int width = shape.width, across = width / run, slices = block_size / across;
  const int slice = threadIdx.x / across, place = threadIdx.x % across;
  const std::int64_t own = blockIdx.x, line = own / (shape.group * shape.queries);
  const int length =
      min(std::int64_t(*position) + (shape.causal ? own % shape.queries + 1 : shape.queries),
          shape.capacity);
  keys += line * shape.capacity * width;
  values += line * shape.capacity * width;
  if (threadIdx.x < width)
    query[threadIdx.x] = convert<Wide>(q[own * width + threadIdx.x]) * Wide(shape.scale);
  __syncthreads();

  Wide peak = -INFINITY, total = 0, sums[run] = {};
  for (int first = blockIdx.y * block_size; first < length; first += gridDim.y * block_size) {
    const int count = min(block_size, length - first);
    Wide score = -INFINITY;
    if (threadIdx.x < count) {
      const Run* key =
          reinterpret_cast<const Run*>(keys + std::int64_t{first + int(threadIdx.x)} * width);
      score = 0;
#pragma unroll 8
      for (int j = 0; j < across; ++j) {
        const Run part = key[j];
        for (int i = 0; i < run; ++i) score += convert<Wide>(part.lane[i]) * query[j * run + i];
      }
    }
    const Wide earlier = peak;
    peak = reduce_block<32>(
        BlockPlace::in_row(), maximum(score, peak), [](Wide a, Wide b) { return maximum(a, b); },
        true);
    const Wide shift = peak == -INFINITY ? 0 : peak, shrink = exp(earlier - shift);
    total = total * shrink + (weights[threadIdx.x] = exp(score - shift));
    for (Wide& sum : sums) sum *= shrink;
    __syncthreads();
#pragma unroll 8
    for (int j = slice < slices ? slice : count; j < count; j += slices) {
      const Run part =
          reinterpret_cast<const Run*>(values + std::int64_t{first + j} * width)[place];
      for (int i = 0; i < run; ++i) sums[i] += weights[j] * convert<Wide>(part.lane[i]);
    }
    __syncthreads();
  }

  for (int i = 0; i < run; ++i) all[threadIdx.x * run + i] = sums[i];
  total = reduce_block<32>(BlockPlace::in_row(), total, Add{}, true);
  if (threadIdx.x >= width) return;
  Wide sum = 0;
#pragma unroll 8
  for (int j = 0; j < slices; ++j) sum += all[j * width + threadIdx.x];
  if (gridDim.y == 1) {
    y[own * width + threadIdx.x] = convert<T>(sum / total);
    return;
  }
  Partial<Wide>& partial = partials[own * gridDim.y + blockIdx.y];
  partial.sums[threadIdx.x] = sum;
  if (threadIdx.x == 0) partial.peak = peak, partial.total = total;
}

/// A block for each query, and a thread for each element.
template <class T>
__global__ void join_partials(int parts, const Partial<WideOf<T>>* partials, T* y) {
  await_earlier_kernels();
  partials += std::int64_t{blockIdx.x} * parts;
  WideOf<T> peak = -INFINITY, total = 0, sum = 0;
  for (int part = 0; part < parts; ++part) peak = maximum(peak, partials[part].peak);
  for (int part = 0; part < parts; ++part) {
    const WideOf<T> share = exp(partials[part].peak - peak);
    total += share * partials[part].total;
    sum += share * partials[part].sums[threadIdx.x];
  }
  y[thread_index()] = convert<T>(sum / total);
}

}  // namespace

std::unique_ptr<Kernel> make_kernel(Stream& stream, const Append& append) {
  return kernel_from(0, [=, &stream](void* const* operands, void*) {
    void* const result = operands[append.starts ? 2 : 3];
    const bool in_place = !append.starts && result == operands[2];
    const std::int64_t rows = append.outer * (in_place ? append.count : append.capacity);
    with_floating_type(append.dtype, [&]<class T>(T) {
      launch_early(stream, append_rows<T>, blocks_for(rows * append.width), block_size, append,
                   in_place, operands[0], operands[1], operands[2], result);
    });
  });
}

std::unique_ptr<Kernel> make_kernel(Stream& stream, const StoredAttention& shape) {
  const std::int64_t queries = shape.lines * shape.group * shape.queries;
  const int parts = parts_of_keys(shape, block_size, stream.processors());
  const std::size_t workspace = parts > 1 ? queries * parts * sizeof(Partial<double>) : 0;
  return kernel_from(workspace, [=, &stream](void* const* operands, void* partials) {
    with_floating_type(shape.dtype, [&]<class T>(T) {
      const bool by_packs = moves_in_packs<T>(shape.width, operands[2], operands[3]);
      launch_early(stream, by_packs ? attend_to_stored<T, 16 / sizeof(T)> : attend_to_stored<T, 1>,
                   dim3(queries, parts), block_size, shape, operands[0], operands[1], operands[2],
                   operands[3], operands[4], partials);
      if (parts > 1)
        launch_early(stream, join_partials<T>, queries, shape.width, parts, partials, operands[4]);
    });
  });
}

}  // namespace ebb::detail::gpu
