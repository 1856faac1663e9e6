// How the threads of a program with reductions walk its rows (row_source.h). The interpreter and
// the generated kernels both go by this, so they add in the same order.
#pragma once

#include "devices/cuda/kernels/block_reduction.cuh"

namespace ebb::detail::gpu {

__device__ __forceinline__ float identity_of(Opcode reduction) {
  const float infinity = __int_as_float(0x7F800000);
  return reduction == Opcode::row_max ? -infinity : reduction == Opcode::row_min ? infinity : 0;
}

__device__ __forceinline__ float combine(Opcode reduction, float a, float b) {
  if (reduction == Opcode::row_max) return maximum(a, b);
  return reduction == Opcode::row_min ? minimum(a, b) : a + b;
}

/// Threads are (lane, team). A team takes one row at a time, and its lanes take packs of points.
/// Blocks are (tile of the columns, part of the length, outer index).
struct RowWalk {
  /// `grid` is RowLayout::grid.
  __device__ RowWalk(const Word* grid, unsigned lanes, unsigned teams, unsigned width,
                     bool backwards)
      : length(grid[0]),
        columns(grid[1]),
        lanes(lanes),
        teams(teams),
        width(width),
        backwards(backwards) {
    const unsigned tiles = grid[2], parts = grid[3];
    tile = blockIdx.x % tiles;
    share = blockIdx.x / tiles;
    outer = share / parts;
    start = share % parts * teams;
    step = parts * teams;
    is_split = parts > 1;
  }

  /// Whether the team has a row when the block's first team has `first`.
  __device__ bool has_row(unsigned first) const { return first + threadIdx.y < length; }
  /// That row, among all. A team with none reads the last, so that no load waits for a branch.
  __device__ unsigned row(unsigned first) const {
    const unsigned own = min(first + threadIdx.y, length - 1);
    return outer * length + (backwards ? length - 1 - own : own);
  }
  /// Where the thread's pack number k starts, and how many of its points lie in the row.
  __device__ unsigned column(unsigned k) const {
    return ((tile + k) * lanes + threadIdx.x) * width;
  }
  template <bool ragged = true>
  __device__ int points(unsigned k) const {
    return column(k) >= columns ? 0 : ragged ? min(columns - column(k), width) : width;
  }
  /// The same as column() if the pack has any point, and else a pack that may be read.
  __device__ unsigned readable_column(unsigned k) const {
    return column(k) < columns ? column(k) : 0;
  }

  /// Gives all of a team's lanes their combined values. It takes one number at a time, since
  /// CUDA 13.0 never finishes compiling reduce_block() of a Pack here.
  __device__ __forceinline__ float reduce_row(Opcode reduction, float value) const {
    return reduce_block<32>(
        {0, 1, threadIdx.x, lanes, threadIdx.y}, value,
        [=](float a, float b) { return combine(reduction, a, b); }, true);
  }

  /// Adds up the teams' sums for their packs number k. They go to the output, or else to
  /// `partials`, as number `sum` of `sums`, for add_partial_sums(). A block has 512 threads at
  /// most.
  __device__ __forceinline__ void store_column_sums(const float* own, unsigned k, float* output,
                                                    float* partials, int sum, int sums) const {
    const unsigned first = (tile + k) * lanes * width;
    float* const to =
        is_split ? partials + (Word(share) * sums + sum) * columns : output + Word(outer) * columns;
    sum_columns<512>(own, width, lanes, teams, [&](unsigned i, float total) {
      if (first + i < columns) to[first + i] = total;
    });
  }

  unsigned length, columns, lanes, teams, width;
  bool backwards, is_split;
  unsigned tile, share, outer, start, step;
};

/// An operand's offset at a position among the axes from `first` to `end`. `axes` has a bit for
/// each stride that is not 0, and `unit` is an axis whose stride is 1, or -1.
template <class Index, int first, int end, unsigned axes, int unit>
__device__ __forceinline__ Index offset_at(const Word* divisors, const Word* strides,
                                           unsigned position) {
  Index offset = 0;
#pragma unroll
  for (int axis = end - 1; axis >= first; --axis) {
    unsigned own = position;
    if (axis > first) {
      const Word* divisor = divisors + 3 * (axis - 1);
      position = quotient(own, divisor[1], divisor[2]);
      own -= position * unsigned(divisor[0]);
    }
    if (axes >> axis & 1) offset += own * (axis == unit ? Index(1) : Index(strides[axis]));
  }
  return offset;
}

/// Points past `count` repeat the first. With `packed`, all are one aligned access instead.
template <int width, bool packed, class T, class Index>
__device__ __forceinline__ Pack<T, width> load_points(const T* from, Index stride, int count) {
  Pack<T, width> points;
  if (packed) points = *reinterpret_cast<const Pack<T, width>*>(from);
#pragma unroll
  for (int lane = 0; !packed && lane < width; ++lane)
    points.lane[lane] = from[lane < count ? lane * stride : 0];
  return points;
}

template <bool packed, int width, class T, class Index>
__device__ __forceinline__ void store_points(const Pack<T, width>& points, T* to, Index stride,
                                             int count) {
  if (packed && count == width) {
    *reinterpret_cast<Pack<T, width>*>(to) = points;
    return;
  }
#pragma unroll
  for (int lane = 0; lane < width; ++lane) {
    if (lane < count) to[lane * stride] = points.lane[lane];
  }
}

}  // namespace ebb::detail::gpu
