// A merge sort of positions, in which each element finds its own place.
#include "devices/cuda/kernels/launch.cuh"

namespace ebb::detail::gpu {
namespace {

/// Runs this long are sorted by comparing all their pairs.
constexpr std::int64_t first_run = 128;

/// Whether the element `a`, at position `i`, goes before the element `b`, at `j`.
template <class T>
__device__ bool precedes(bool descending, T a, std::int64_t i, T b, std::int64_t j) {
  if (a < b) return !descending;
  if (b < a) return descending;
  if ((a != a) != (b != b)) return (a != a) == descending;
  return i < j;
}

/// Turns sorted runs of `run` positions into runs twice as long, or with no `from` makes the first
/// runs. Only the first `count` of a run are ever needed. The rows of `to` are `pitch` apart.
template <class T>
__global__ void merge_runs(Sort shape, std::int64_t run, const T* x, const std::int64_t* from,
                           std::int64_t* to, std::int64_t pitch) {
  const std::int64_t at = thread_index();
  if (at >= shape.rows * shape.length) return;
  const std::int64_t row = at / shape.length, slot = at % shape.length;
  const T* values = x + row * shape.length;
  std::int64_t position = slot, start = slot / run * run, rank = 0;
  if (from == nullptr) {
    for (std::int64_t other = start; other < min(start + run, shape.length); ++other) {
      rank += precedes(shape.descending, values[other], other, values[slot], slot);
    }
  } else {
    if (slot - start >= shape.count) return;
    const std::int64_t* order = from + row * shape.length;
    position = order[slot];
    const std::int64_t sibling = (slot / run ^ 1) * run;
    std::int64_t low = sibling, high = min(sibling + min(run, shape.count), shape.length);
    while (low < high) {
      const std::int64_t middle = (low + high) / 2, other = order[middle];
      if (precedes(shape.descending, values[other], other, values[position], position)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    rank = slot - start + low - sibling;
    start = min(start, sibling);
  }
  if (rank < shape.count) to[row * pitch + start + rank] = position;
}

}  // namespace

std::unique_ptr<Kernel> make_kernel(Stream& stream, const Sort& sort) {
  const std::int64_t elements = sort.rows * sort.length;
  const std::size_t bytes = sort.length > first_run ? 2 * elements * sizeof(std::int64_t) : 0;
  return kernel_from(bytes, [=, &stream](void* const* operands, void* space) {
    const std::int64_t* from = nullptr;
    // Each pass leaves runs of `made`.
    for (std::int64_t made = first_run, pass = 0;; made *= 2, ++pass) {
      const bool last = made >= sort.length;
      std::int64_t* to = last ? static_cast<std::int64_t*>(operands[1])
                              : static_cast<std::int64_t*>(space) + pass % 2 * elements;
      const auto merge = [&](auto kernel) {
        launch(stream, kernel, blocks_for(elements), block_size, sort, from ? made / 2 : made,
               operands[0], from, to, last ? sort.count : sort.length);
      };
      if (sort.dtype == DType::f32) merge(merge_runs<float>);
      if (sort.dtype == DType::f64) merge(merge_runs<double>);
      if (sort.dtype == DType::i64) merge(merge_runs<std::int64_t>);
      if (last) return;
      from = to;
    }
  });
}

}  // namespace ebb::detail::gpu
