// The sums that norms need, in one pass over f32 or 16-bit elements.
#include <algorithm>
#include <bit>

#include "devices/cuda/kernels/block_reduction.cuh"
#include "devices/cuda/kernels/launch.cuh"

namespace ebb::detail::gpu {
namespace {

using Kind = Statistics::Kind;

/// How a kernel's two sums become its results, each of which has a place for every group.
struct Totals {
  Kind kind;
  std::int64_t groups;
  float count;  ///< of a group's elements

  /// The sums are of distances from `center`, and of their squares, so they hardly cancel.
  __device__ void store(float* first, float* second, std::int64_t group, float2 sums,
                        float center) const {
    if (kind == Kind::moments) {
      const float shift = sums.x / count, variance = sums.y / count - shift * shift;
      sums = {center + shift, variance < 0 ? 0 : variance};
    }
    first[group] = sums.x;
    if (kind != Kind::sum) second[group] = sums.y;
  }
};

/// Adds up each value over a team's lanes. Only lane 0 gets the result, unless `to_all`.
template <int count>
__device__ void add_lanes(float (&values)[count], bool to_all) {
  Pack<float, count> pack;
  for (int k = 0; k < count; ++k) pack.lane[k] = values[k];
  pack = reduce_block<ReductionPass::block>(BlockPlace::in_column(), pack, Add{}, to_all);
  for (int k = 0; k < count; ++k) values[k] = pack.lane[k];
}

/// Threads are (column, lane, team), and blocks are (teams, part). The pass counts in packs. The
/// elements of a pack belong to `own` groups: all to one, or each to another. Parts take turns
/// along the length, so that all move through memory together, in the direction that is asked for.
/// With several parts, the sums go to `parts`, for sum_parts().
template <class T, int width, int own, bool paired>
__global__ void __launch_bounds__(ReductionPass::block, 2)
    sum_groups(ReductionPass pass, Totals totals, bool backwards, const Pack<T, width>* g,
               const Pack<T, width>* x, const float* mean, float* parts, float* first,
               float* second) {
  await_earlier_kernels();
  constexpr int batch = paired ? 2 : 4;
  const std::int64_t block = backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  const std::int64_t team = block * blockDim.z + threadIdx.z;
  const std::int64_t outer = team / pass.tiles;
  const std::int64_t column = team % pass.tiles * pass.columns + threadIdx.x;
  const bool live = outer < pass.outer && column < pass.inner;
  const std::int64_t base = outer * pass.length * pass.inner + column;
  const std::int64_t group = (outer * pass.inner + column) * own;

  float center[own] = {}, sums[2 * own] = {};
  const int run = batch * pass.lanes;
  const auto add_run = [&](std::int64_t start) {
    const std::int64_t i = start + threadIdx.y;
    if (!live || i >= pass.length) return;
    Pack<T, width> xs[batch], gs[batch];
    // Loads past the end are moved back instead of skipped, so that none waits for a branch.
    for (int k = 0; k < batch; ++k) {
      const std::int64_t at = base + min(i + k * pass.lanes, pass.length - 1) * pass.inner;
      xs[k] = x[at];
      if (paired) gs[k] = g[at];
    }
    for (int k = 0; k < batch; ++k) {
      if (i + k * pass.lanes >= pass.length) break;
      for (int lane = 0; lane < width; ++lane) {
        const float distance = convert<float>(xs[k].lane[lane]) - center[lane % own];
        const float term = paired ? convert<float>(gs[k].lane[lane]) : distance;
        sums[lane % own] += term;
        sums[own + lane % own] += term * distance;
      }
    }
  };
  for (int k = 0; paired && live && k < own; ++k) center[k] = mean[group + k];
  if (!paired && totals.kind == Kind::moments) {
    // The center is the mean of the first few elements, which is the same in every part.
    const std::int64_t few = min(pass.length, std::int64_t{run});
    add_run(0);
    for (int k = 0; k < own; ++k) center[k] = sums[k] / float(few * (width / own));
    for (float& sum : sums) sum = 0;
    add_lanes(center, true);
  }
  const std::int64_t last = (pass.length - 1) & -std::int64_t{run};  // Lanes are a power of two.
#pragma unroll 1
  for (std::int64_t start = blockIdx.y * run; start <= last; start += gridDim.y * run) {
    add_run(backwards ? last - start : start);
  }
  add_lanes(sums, false);

  if (!live || threadIdx.y != 0) return;
  for (int k = 0; k < own; ++k) {
    const float2 pair{sums[k], sums[own + k]};
    if (pass.parts == 1) {
      totals.store(first, second, group + k, pair, center[k]);
    } else {
      reinterpret_cast<float2*>(parts)[(group + k) * pass.parts + blockIdx.y] = pair;
      if (blockIdx.y == 0) parts[2 * totals.groups * pass.parts + group + k] = center[k];
    }
  }
}

__device__ float2 add_warp(float2 sums) {
  return reduce_warp(sums, [](float2 a, float2 b) { return float2{a.x + b.x, a.y + b.y}; });
}

/// A warp for each group. `from` is [groups, parts] pairs, and then for moments the centers.
__global__ void sum_parts(Totals totals, std::int64_t parts, const float* from, float* first,
                          float* second) {
  await_earlier_kernels();
  const std::int64_t group = thread_index() / 32;
  if (group >= totals.groups) return;
  float2 sums{};
#pragma unroll 8
  for (std::int64_t part = threadIdx.x % 32; part < parts; part += 32) {
    const float2 pair = reinterpret_cast<const float2*>(from)[group * parts + part];
    sums = {sums.x + pair.x, sums.y + pair.y};
  }
  sums = add_warp(sums);
  const float center = totals.kind == Kind::moments ? from[2 * totals.groups * parts + group] : 0;
  if (threadIdx.x % 32 == 0) totals.store(first, second, group, sums, center);
}

constexpr int affine_batch = 4, most_affine_rows = 64;

/// Threads are (pack of columns, row), in whole warps along the columns. A block takes `span` rows,
/// and leaves its sums of the columns in `parts`, for sum_parts().
template <class T, int width>
__global__ void __launch_bounds__(ReductionPass::block)
    sum_affine(std::int64_t rows, int packs, int span, const Pack<T, width>* g,
               const Pack<T, width>* x, const float* mean, const float* scale, const float* weight,
               float* row_sums, float* row_products, float2* parts) {
  await_earlier_kernels();
  __shared__ float2 by_warp[most_affine_rows][ReductionPass::block / 32];
  const std::int64_t first = static_cast<std::int64_t>(blockIdx.x) * span;
  const int count = min(std::int64_t{span}, rows - first);
  const bool live = threadIdx.x < packs;
  const int pack = live ? threadIdx.x : 0;  // Spare threads stay for the shuffles.
  float weights[width], columns[2 * width] = {};
  for (int lane = 0; lane < width; ++lane) weights[lane] = weight[pack * width + lane];

#pragma unroll 1
  for (int start = threadIdx.y * affine_batch; start < count; start += blockDim.y * affine_batch) {
    Pack<T, width> gs[affine_batch], xs[affine_batch];
    float means[affine_batch], scales[affine_batch];
    for (int k = 0; k < affine_batch; ++k) {
      const std::int64_t row = first + min(start + k, count - 1);
      gs[k] = g[row * packs + pack];
      xs[k] = x[row * packs + pack];
      means[k] = mean[row];
      scales[k] = scale[row];
    }
#pragma unroll
    for (int k = 0; k < affine_batch; ++k) {
      if (start + k >= count) break;
      float2 sums{};
      for (int lane = 0; lane < width; ++lane) {
        const float term = convert<float>(gs[k].lane[lane]);
        const float centered = term * (convert<float>(xs[k].lane[lane]) - means[k]);
        sums = {sums.x + term * weights[lane], sums.y + centered * weights[lane]};
        columns[lane] += term;
        columns[width + lane] += centered * scales[k];
      }
      sums = add_warp(live ? sums : float2{});
      if (threadIdx.x % 32 == 0) by_warp[start + k][threadIdx.x / 32] = sums;
    }
  }
  __syncthreads();
  for (int i = threadIdx.y * blockDim.x + threadIdx.x; i < count; i += blockDim.x * blockDim.y) {
    float2 sums{};
    for (int warp = 0; warp < blockDim.x / 32; ++warp) {
      sums = {sums.x + by_warp[i][warp].x, sums.y + by_warp[i][warp].y};
    }
    row_sums[first + i] = sums.x;
    row_products[first + i] = sums.y;
  }
  add_lanes(columns, false);
  if (!live || threadIdx.y != 0) return;
  for (int lane = 0; lane < width; ++lane) {
    const std::int64_t column = pack * width + lane;
    parts[column * gridDim.x + blockIdx.x] = {columns[lane], columns[width + lane]};
  }
}

template <class T, int width>
std::unique_ptr<Kernel> make_affine(Stream& stream, const Statistics& shape) {
  const int packs = shape.length / width, across = round_up(packs, 32);
  const int down = std::bit_floor<unsigned>(std::max(1, block_size / across));
  const int span = std::min<std::int64_t>(
      most_affine_rows,
      round_up(divide_up(shape.outer, 2 * stream.processors()), down * affine_batch));
  const std::int64_t parts = divide_up(shape.outer, span);
  const Totals totals{Kind::centered_sums, shape.length, 0};
  const std::size_t bytes = 2 * shape.length * parts * sizeof(float);
  return kernel_from(bytes, [=, &stream](void* const* operands, void* workspace) {
    launch_early(stream, sum_affine<T, width>, parts, dim3(across, down), shape.outer, packs, span,
                 operands[0], operands[1], operands[2], operands[3], operands[4], operands[5],
                 operands[6], workspace);
    launch_early(stream, sum_parts, blocks_for(32 * shape.length), block_size, totals, parts,
                 workspace, operands[7], operands[8]);
  });
}

template <class T, int width, int own>
std::unique_ptr<Kernel> make_packed(Stream& stream, const Statistics& shape) {
  ReductionPass pass = plan_reduction(shape.outer, shape.length / (width / own), shape.inner / own,
                                      stream.processors(), true);
  // No more blocks than can run at once.
  pass.parts = std::clamp<std::int64_t>(2 * stream.processors() / pass.blocks, 1, pass.parts);
  const Totals totals{shape.kind, shape.outer * shape.inner, static_cast<float>(shape.length)};
  const bool paired = shape.kind == Kind::centered_sums, split = pass.parts > 1;
  const std::size_t bytes = split ? totals.groups * (2 * pass.parts + 1) * sizeof(float) : 0;
  return kernel_from(bytes, [=, &stream](void* const* operands, void* workspace) {
    void* first = operands[paired ? 3 : 1];
    void* second = shape.kind == Kind::sum ? nullptr : operands[paired ? 4 : 2];
    launch_early(stream,
                 paired ? sum_groups<T, width, own, true> : sum_groups<T, width, own, false>,
                 dim3(pass.blocks, pass.parts), dim3(pass.columns, pass.lanes, pass.teams), pass,
                 totals, shape.backwards, operands[0], operands[paired ? 1 : 0],
                 operands[paired ? 2 : 0], workspace, first, second);
    if (!split) return;
    launch_early(stream, sum_parts, blocks_for(32 * totals.groups), block_size, totals, pass.parts,
                 workspace, first, second);
  });
}

template <class T>
std::unique_ptr<Kernel> make_typed(Stream& stream, const Statistics& shape) {
  constexpr int width = 16 / sizeof(T);
  if (shape.kind == Kind::affine_sums) return make_affine<T, width>(stream, shape);
  if (shape.inner % width == 0) return make_packed<T, width, width>(stream, shape);
  if (shape.inner == 1 && shape.length % width == 0) return make_packed<T, width, 1>(stream, shape);
  return make_packed<T, 1, 1>(stream, shape);
}

}  // namespace

bool can_sum(const Statistics& statistics) {
  const std::int64_t row_bytes = statistics.length * size_of(statistics.dtype);
  return statistics.dtype != DType::f64 &&
         (statistics.kind != Kind::affine_sums ||
          (row_bytes % 16 == 0 && row_bytes >= 256 && row_bytes <= 16 * ReductionPass::block));
}

std::unique_ptr<Kernel> make_kernel(Stream& stream, const Statistics& statistics) {
  if (statistics.dtype == DType::f32) return make_typed<float>(stream, statistics);
  return statistics.dtype == DType::bf16 ? make_typed<bf16>(stream, statistics)
                                         : make_typed<f16>(stream, statistics);
}

}  // namespace ebb::detail::gpu
