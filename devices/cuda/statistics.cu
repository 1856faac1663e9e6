// The sums that norms need, in one pass over f32 or 16-bit elements.
#include "devices/cuda/launch.cuh"
#include "devices/cuda/scalar.cuh"

namespace ebb::detail::gpu {
namespace {

using Kind = Statistics::Kind;

/// Where a kernel's two sums go. Each has a place for every group.
struct Totals {
  Kind kind;
  std::int64_t groups;
  float count;  ///< of a group's elements

  /// The sums are of distances from `center`, and of their squares, so they hardly cancel.
  __device__ void store(float* to, std::int64_t group, float2 sums, float center) const {
    if (kind == Kind::moments) {
      const float shift = sums.x / count, variance = sums.y / count - shift * shift;
      sums = {center + shift, variance < 0 ? 0 : variance};
    }
    to[group] = sums.x;
    if (kind != Kind::sum) to[groups + group] = sums.y;
  }
};

/// Adds up each value over a team's lanes. Only lane 0 gets the result, unless `to_all`.
template <int count>
__device__ void add_lanes(float (&values)[count], float* shared, bool to_all) {
  const unsigned threads = blockDim.x * blockDim.y * blockDim.z;
  float* team = shared + threadIdx.z * blockDim.y * blockDim.x + threadIdx.x;
  float* mine = team + threadIdx.y * blockDim.x;
  for (unsigned half = blockDim.y / 2; half > 0; half /= 2) {
    if (threadIdx.y >= half && threadIdx.y < 2 * half) {
      for (int k = 0; k < count; ++k) mine[k * threads] = values[k];
    }
    __syncthreads();
    if (threadIdx.y < half) {
      for (int k = 0; k < count; ++k) values[k] += mine[k * threads + half * blockDim.x];
    }
  }
  if (!to_all) return;
  if (threadIdx.y == 0) {
    for (int k = 0; k < count; ++k) team[k * threads] = values[k];
  }
  __syncthreads();
  for (int k = 0; k < count; ++k) values[k] = team[k * threads];
  __syncthreads();
}

/// Threads are (column, lane, team), and blocks are (teams, part). The pass counts in packs. The
/// elements of a pack belong to `own` groups: all to one, or each to another.
template <class T, int width, int own, bool paired>
__global__ void __launch_bounds__(ReductionPass::block, 2)
    sum_groups(ReductionPass pass, Totals totals, const Pack<T, width>* g, const Pack<T, width>* x,
               const float* mean, float* to) {
  constexpr int batch = paired ? 2 : 4;
  __shared__ float shared[2 * own * ReductionPass::block];
  const std::int64_t team = static_cast<std::int64_t>(blockIdx.x) * blockDim.z + threadIdx.z;
  const std::int64_t outer = team / pass.tiles;
  const std::int64_t column = team % pass.tiles * pass.columns + threadIdx.x;
  const bool live = outer < pass.outer && column < pass.inner;
  const std::int64_t base = outer * pass.length * pass.inner + column;
  const std::int64_t group = (outer * pass.inner + column) * own;

  float center[own] = {}, sums[2 * own] = {};
  const auto add_range = [&](std::int64_t start, std::int64_t end) {
#pragma unroll 1
    for (std::int64_t i = start + threadIdx.y; live && i < end; i += batch * pass.lanes) {
      Pack<T, width> xs[batch], gs[batch];
      // Loads past the end are moved back instead of skipped, so that none waits for a branch.
      for (int k = 0; k < batch; ++k) {
        const std::int64_t at = base + min(i + k * pass.lanes, end - 1) * pass.inner;
        xs[k] = x[at];
        if (paired) gs[k] = g[at];
      }
      for (int k = 0; k < batch; ++k) {
        if (i + k * pass.lanes >= end) break;
        for (int lane = 0; lane < width; ++lane) {
          const float distance = scalar::convert<float>(xs[k].lane[lane]) - center[lane % own];
          const float term = paired ? scalar::convert<float>(gs[k].lane[lane]) : distance;
          sums[lane % own] += term;
          sums[own + lane % own] += term * distance;
        }
      }
    }
  };
  for (int k = 0; paired && live && k < own; ++k) center[k] = mean[group + k];
  if (!paired && totals.kind == Kind::moments) {
    // The mean of the first few, which is the same in every part.
    const std::int64_t few = min(pass.length, std::int64_t{batch} * pass.lanes);
    add_range(0, few);
    for (int k = 0; k < own; ++k) center[k] = sums[k] / float(few * (width / own));
    for (float& sum : sums) sum = 0;
    add_lanes(center, shared, true);
  }
  const std::int64_t start = blockIdx.y * pass.span;
  add_range(start, min(start + pass.span, pass.length));
  add_lanes(sums, shared, false);

  if (!live || threadIdx.y != 0) return;
  for (int k = 0; k < own; ++k) {
    const float2 pair{sums[k], sums[own + k]};
    if (pass.parts == 1) {
      totals.store(to, group + k, pair, center[k]);
    } else {
      reinterpret_cast<float2*>(to)[(group + k) * pass.parts + blockIdx.y] = pair;
      if (blockIdx.y == 0) to[2 * totals.groups * pass.parts + group + k] = center[k];
    }
  }
}

/// A warp for each group. `from` is [groups, parts] pairs, and then the centers.
__global__ void sum_parts(Totals totals, std::int64_t parts, const float* from, float* to) {
  const std::int64_t group = thread_index() / 32;
  if (group >= totals.groups) return;
  float2 sums{};
#pragma unroll 8
  for (std::int64_t part = threadIdx.x % 32; part < parts; part += 32) {
    const float2 pair = reinterpret_cast<const float2*>(from)[group * parts + part];
    sums = {sums.x + pair.x, sums.y + pair.y};
  }
  for (int distance = 16; distance > 0; distance /= 2) {
    sums.x += __shfl_xor_sync(~0U, sums.x, distance);
    sums.y += __shfl_xor_sync(~0U, sums.y, distance);
  }
  if (threadIdx.x % 32 == 0) totals.store(to, group, sums, from[2 * totals.groups * parts + group]);
}

template <class T, int width, int own>
std::unique_ptr<Kernel> make_packed(Stream& stream, const Statistics& shape) {
  const ReductionPass pass = plan_reduction(shape.outer, shape.length / (width / own),
                                            shape.inner / own, stream.processors(), true);
  const Totals totals{shape.kind, shape.outer * shape.inner, static_cast<float>(shape.length)};
  const bool paired = shape.kind == Kind::centered_sums, split = pass.parts > 1;
  const std::size_t bytes = split ? totals.groups * (2 * pass.parts + 1) * sizeof(float) : 0;
  return kernel_from(bytes, [=, &stream](void* const* operands, void* workspace) {
    void* result = operands[paired ? 3 : 1];
    launch(stream, paired ? sum_groups<T, width, own, true> : sum_groups<T, width, own, false>,
           dim3(pass.blocks, pass.parts), dim3(pass.columns, pass.lanes, pass.teams), pass, totals,
           operands[0], operands[paired ? 1 : 0], operands[paired ? 2 : 0],
           split ? workspace : result);
    if (!split) return;
    launch(stream, sum_parts, blocks_for(32 * totals.groups), block_size, totals, pass.parts,
           workspace, result);
  });
}

template <class T>
std::unique_ptr<Kernel> make_typed(Stream& stream, const Statistics& shape) {
  constexpr int width = 16 / sizeof(T);
  if (shape.inner % width == 0) return make_packed<T, width, width>(stream, shape);
  if (shape.inner == 1 && shape.length % width == 0) return make_packed<T, width, 1>(stream, shape);
  return make_packed<T, 1, 1>(stream, shape);
}

}  // namespace

std::unique_ptr<Kernel> make_kernel(Stream& stream, const Statistics& statistics) {
  if (statistics.dtype == DType::f32) return make_typed<float>(stream, statistics);
  return statistics.dtype == DType::bf16 ? make_typed<scalar::bf16>(stream, statistics)
                                         : make_typed<scalar::f16>(stream, statistics);
}

}  // namespace ebb::detail::gpu
