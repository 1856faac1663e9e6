// How the threads of a chain's kernel run a program on a tile of rows (chain_writer.h).
#pragma once

#include "devices/cuda/codegen/row_walk.cuh"

namespace ebb::detail::gpu {

extern __shared__ __align__(16) char chain_memory[];

/// The block's first threads, which are those that run programs.
constexpr int program_threads = 256;

__device__ __forceinline__ void meet() {
  asm volatile("bar.sync 1, %0;" ::"n"(program_threads) : "memory");
}

/// A thread's points of a program: in `depth` rows, which are `teams` apart, so many packs of
/// `width`. A row is shared by `lanes` threads.
template <int lanes, int teams, int width, int packs, int depth>
struct TilePart {
  static constexpr int in_row = packs * width, count = depth * in_row;

  template <class T>
  struct Points {
    __device__ __forceinline__ T& operator[](int i) { return pack[i / width].lane[i % width]; }
    Pack<T, width> pack[depth * packs];
  };

  /// The thread's row number d: in the tile, and among all. Past the end it reads the last.
  __device__ __forceinline__ unsigned local(int d) const {
    return first + thread / lanes + d * teams;
  }
  __device__ __forceinline__ unsigned row(int d) const { return min(top + local(d), rows - 1); }
  __device__ __forceinline__ unsigned column(int k) const {
    return (k * lanes + thread % lanes) * width;
  }
  __device__ __forceinline__ bool has_column(int k) const { return column(k) < columns; }
  __device__ __forceinline__ bool is_real(int i) const {
    return top + local(i / in_row) < rows && has_column(i % in_row / width);
  }

  /// `start` gives the address of row number d, and `stride` is that of its columns.
  template <bool packed, class T, class Start>
  __device__ __forceinline__ Points<T> load(const Start& start, Word stride) const {
    Points<T> points;
#pragma unroll
    for (int p = 0; p < depth * packs; ++p) {
      const unsigned own = has_column(p % packs) ? column(p % packs) : 0;
      const T* const from = start(p / packs) + own * stride;
      points.pack[p] = load_points<width, packed>(from, stride, width);
    }
    return points;
  }
  /// With a stride of 0, a row has one element.
  template <bool packed, class T, class Start>
  __device__ __forceinline__ void store(const Points<T>& points, const Start& start,
                                        Word stride) const {
#pragma unroll
    for (int p = 0; p < depth * packs; ++p) {
      const unsigned own = column(p % packs);
      if (!is_real(p * width) || (stride == 0 && own > 0)) continue;
      store_points<packed>(points.pack[p], start(p / packs) + own * stride, stride,
                           stride == 0 ? 1 : width);
    }
  }

  /// The same for an input that is a function of its offset.
  template <class Function, class Start>
  __device__ __forceinline__ Points<float> compute(const Function& function, const Start& start,
                                                   Word stride) const {
    Points<float> points;
#pragma unroll
    for (int i = 0; i < count; ++i)
      points[i] = function(start(i / in_row) + (column(i % in_row / width) + i % width) * stride);
    return points;
  }

  /// A reduction along rows is started, takes each point, and is finished by all threads together.
  struct Reduced {
    Opcode opcode;
    float of_row[depth];
  };
  __device__ __forceinline__ Reduced start(Opcode opcode) const {
    Reduced reduced{opcode};
#pragma unroll
    for (float& value : reduced.of_row) value = identity_of(opcode);
    return reduced;
  }
  __device__ __forceinline__ void take(Reduced& reduced, int i, float point) const {
    float& value = reduced.of_row[i / in_row];
    if (has_column(i % in_row / width)) value = combine(reduced.opcode, value, point);
  }
  __device__ __forceinline__ void finish(Reduced& reduced) const {
    const auto join = [&](float a, float b) { return combine(reduced.opcode, a, b); };
#pragma unroll
    for (float& value : reduced.of_row) {
      if constexpr (lanes <= 32) {
        value = reduce_warp(value, join, lanes);
      } else {
        value = reduce_block<32>({0, 1, thread % lanes, lanes, thread / lanes}, value, join, true);
      }
    }
  }

  __device__ __forceinline__ void add(Points<float>& points, float (&sums)[in_row]) const {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      if (is_real(i)) sums[i % in_row] += points[i];
    }
  }

  unsigned thread, columns, first, top, rows;
};

/// Adds up what the threads that run programs have for each column, or for all `columns`
/// together. They all call it, with room in `scratch` for their sums.
template <int lanes, int width, int count>
__device__ __forceinline__ void store_sums(const float (&sums)[count], unsigned columns,
                                           bool together, float* scratch, float* to) {
  constexpr int pitch = lanes * count;
  meet();
#pragma unroll
  for (int i = 0; i < count; ++i) {
    const int column = (i / width * lanes + threadIdx.x % lanes) * width + i % width;
    scratch[threadIdx.x / lanes * pitch + column] = sums[i];
  }
  meet();
  if (threadIdx.x < columns) {
    float total = 0;
#pragma unroll 8
    for (int team = 0; team < program_threads / lanes; ++team)
      total += scratch[team * pitch + threadIdx.x];
    (together ? scratch : to)[threadIdx.x] = total;
  }
  if (!together) return;
  meet();
  if (threadIdx.x > 0) return;
  float total = 0;
  for (unsigned column = 0; column < columns; ++column) total += scratch[column];
  *to = total;
}

/// Some threads ask for the first `columns` of `count` rows from `top` on.
template <int threads, class T>
__device__ __forceinline__ void prefetch_rows(const T* start, Word pitch, unsigned columns,
                                              unsigned top, unsigned count, unsigned rows) {
  constexpr unsigned in_line = 128 / sizeof(T);
  const unsigned lines = (columns + in_line - 1) / in_line;
  for (unsigned i = threadIdx.x % threads; i < count * lines; i += threads) {
    if (top + i / lines < rows) prefetch(start + (top + i / lines) * pitch + i % lines * in_line);
  }
}

/// Stores the first `n` columns of a warp's 16 rows of sums, or one more if that makes a pair.
template <int n, bool rectifies, class T, int blocks>
__device__ __forceinline__ void store_strip(const float (&sums)[blocks][4], T* to, int pitch) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int j = 0; j < (n + 7) / 8; ++j) {
#pragma unroll
    for (int k = 0; k < 4; k += 2) {
      const int column = 8 * j + lane % 4 * 2;
      const auto result = [](float sum) { return convert<T>(rectifies ? maximum(sum, 0.F) : sum); };
      if (n % 8 != 0 && column >= n) continue;
      *reinterpret_cast<Pack<T, 2>*>(to + (lane / 4 + 4 * k) * pitch +
                                     column) = {{result(sums[j][k]), result(sums[j][k + 1])}};
    }
  }
}

/// Adds the first `n` columns of 16 rows, which are one row if the pitch is 0.
template <int n, class T, int blocks>
__device__ __forceinline__ void add_strip(float (&sums)[blocks][4], const T* from, int pitch) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int j = 0; j < (n + 7) / 8; ++j) {
#pragma unroll
    for (int k = 0; k < 4; k += 2) {
      const auto pair = *reinterpret_cast<const Pack<T, 2>*>(from + (lane / 4 + 4 * k) * pitch +
                                                             8 * j + lane % 4 * 2);
      sums[j][k] += convert<float>(pair.lane[0]);
      sums[j][k + 1] += convert<float>(pair.lane[1]);
    }
  }
}

/// What the sums of a product start from. The compiler drops an addition to -0, but not one to 0.
template <int blocks>
__device__ __forceinline__ void start_sums(float (&sums)[blocks][4], bool is_added_to) {
#pragma unroll
  for (int i = 0; i < 4 * blocks; ++i) sums[i / 4][i % 4] = is_added_to ? -0.F : 0.F;
}

}  // namespace ebb::detail::gpu
