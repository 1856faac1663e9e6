// The parts of a kernel that runs a whole loop.
//
// Blocks form teams, as few to a team as can hold the weights between them, each a slice of the
// columns. The teams share out each level's rows, and a team takes its rows through all statements.
#pragma once

#include "devices/cuda/kernels/scalar.cuh"

namespace ebb::detail::gpu::loop {

// As in LoopLayout.
constexpr int threads = 256, tile_rows = 4, max_blocks = 1024;

/// threadIdx.x, read anew each time. Otherwise the compiler works out every address before the loop
/// and, with the weights in the registers, has to spill them.
__device__ __forceinline__ unsigned thread() {
  unsigned index;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  __builtin_assume(index < threads);
  return index;
}

struct alignas(8) Rows {
  int first, count;

  __device__ Rows share(int part, int parts) const {
    const int each = (count + parts - 1) / parts;
    const int before = min(part * each, count);
    return {first + before, min(each, count - before)};
  }
};

/// One for each team and one for the grid, a cache line apart. Every barrier leaves the low 31 bits
/// at 0, and a module is launched on one stream only, so they are never reset.
__device__ unsigned arrivals[max_blocks + 1][32];

/// Waits for `blocks` blocks, of which this is number `rank`. The release and the acquire make what
/// each wrote visible to all, even to plain loads through L1.
__device__ __forceinline__ void meet(int counter, int rank, int blocks) {
  __syncthreads();
  if (blocks == 1) return;
  if (thread() == 0) {
    // The steps add up to 2^31, so the last arrival flips the top bit.
    const unsigned step = rank == 0 ? 0x80000000U - (blocks - 1) : 1;
    unsigned before;
    asm volatile("atom.add.acq_rel.gpu.u32 %0, [%1], %2;"
                 : "=r"(before)
                 : "l"(arrivals[counter]), "r"(step)
                 : "memory");
    for (unsigned now = before + step; ((before ^ now) & 0x80000000U) == 0;) {
      asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(now) : "l"(arrivals[counter]) : "memory");
    }
  }
  __syncthreads();
}

/// A program's statement on one block's rows of one level. The functions are kernel_source.h's.
template <auto look_up, auto work, int operands>
class Program {
 public:
  /// Tables do not change, so the first entries can be on their way while the block waits.
  __device__ __forceinline__ Program(const Word* word, Word row_threads, Rows rows)
      : word_(word), first_(rows.first * row_threads), count_(rows.count * unsigned(row_threads)) {
    if (thread() < count_) look_up(word_, first_ + thread(), entries_);
  }

  __device__ __forceinline__ void run() {
#pragma unroll 1
    for (unsigned point = thread(); point < count_; point += threads) {
      if (point >= threads) look_up(word_, first_ + point, entries_);
      work(word_, first_ + point, entries_);
    }
  }

 private:
  const Word* word_;
  Word first_;
  unsigned count_;
  Word entries_[operands] = {};
};

/// A product statement, with a block's slice of B on chip. The parameters are a ProductLayout's.
/// Words: the addresses of A, B and C; A's two strides; the pitches of B and C; m for one row.
template <class T, int n, int k, int groups, int parts, int steps, int held, bool transposed,
          bool quads, bool accumulate>
class Product {
 public:
  /// `storage` is shared memory for the steps that are not held in registers.
  __device__ __forceinline__ Product(const Word* word, int member, void* storage)
      : word_(word), first_column_(member * columns), stored_((Quad<T>*)storage + thread()) {
#pragma unroll
    for (int step = 0; step < steps; ++step) {
      Quad<T> lines[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int column = first_column_ + 4 * group(), depth = 4 * (step * parts + part());
        lines[i] = transposed ? load(column + i, n, depth, k) : load(depth + i, k, column, n);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        Quad<T> line;
#pragma unroll
        for (int j = 0; j < 4; ++j) line.lane[j] = transposed ? lines[j].lane[i] : lines[i].lane[j];
        weights(step, i) = line;
      }
    }
  }

  /// `scratch` is shared memory for a tile of A and its partial sums.
  __device__ __forceinline__ void run(Rows rows, void* scratch) {
    const int end = (rows.first + rows.count) * int(word_[7]);
#pragma unroll 1
    for (int row = rows.first * int(word_[7]); row < end; row += tile_rows) {
      if (end - row == 1) {
        multiply<1>(row, 1, (Quad<T>*)scratch);
      } else {
        multiply<tile_rows>(row, min(end - row, tile_rows), (Quad<T>*)scratch);
      }
    }
  }

 private:
  static constexpr int columns = 4 * groups, depth_quads = steps * parts;

  // Neighbouring threads take neighbouring elements of B.
  __device__ static int group() { return transposed ? thread() / parts : thread() % groups; }
  __device__ static int part() { return transposed ? thread() % parts : thread() / groups; }

  /// The thread's four columns in row 4 * (step * parts + part()) + i of B.
  __device__ __forceinline__ Quad<T>& weights(int step, int i) {
    return step < held ? held_[step][i] : stored_[((step - held) * 4 + i) * threads];
  }

  /// Four neighbours in a stored line of B, with zeros beyond its edges.
  __device__ __forceinline__ Quad<T> load(int line, int lines, int start, int length) const {
    const T* from = global<T>(word_[1]) + line * word_[5] + start;
    Quad<T> quad{};
    if (line >= lines || start >= length) return quad;
    if constexpr (quads) {
      quad = *(const Quad<T>*)from;
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) quad.lane[i] = start + i < length ? from[i] : 0;
    }
    return quad;
  }

  /// A row gets the same bits whatever `tile` is.
  template <int tile>
  __device__ __forceinline__ void multiply(Word first, int count, Quad<T>* left) {
    Quad<T>* partial = left + tile_rows * depth_quads;
    constexpr int part_pitch = tile * groups + 1;  // The 1 spreads the parts over the banks.
#pragma unroll
    for (int start = 0; start < tile * 4 * depth_quads; start += threads) {
      const int at = start + thread();
      const int row = at / (4 * depth_quads), depth = at % (4 * depth_quads);
      const T* from = global<T>(word_[0]) + (first + row) * word_[3] + depth * word_[4];
      if (row < tile) ((T*)left)[at] = row < count && depth < k ? *from : 0;
    }
    __syncthreads();
    if (thread() < groups * parts) accumulate_part<tile>(left, partial + part() * part_pitch);
    __syncthreads();
#pragma unroll 1
    for (int at = thread(); at < count * columns; at += threads) {
      const int column = first_column_ + at % columns;
      if (column >= n) continue;
      T* to = global<T>(word_[2]) + (first + at / columns) * word_[6] + column;
      T total = 0;
#pragma unroll 8
      for (int from = 0; from < parts; ++from) total += ((T*)(partial + from * part_pitch))[at];
      *to = accumulate ? *to + total : total;
    }
  }

  template <int tile>
  __device__ __forceinline__ void accumulate_part(const Quad<T>* left, Quad<T>* partial) {
    Quad<T> sums[tile] = {};
#pragma unroll
    for (int step = 0; step < steps; ++step) {
      const Quad<T> b[4] = {weights(step, 0), weights(step, 1), weights(step, 2), weights(step, 3)};
#pragma unroll
      for (int row = 0; row < tile; ++row) {
        const Quad<T> a = left[row * depth_quads + step * parts + part()];
#pragma unroll
        for (int i = 0; i < 16; ++i) {
          T& sum = sums[row].lane[i % 4];
          sum = fma(a.lane[i / 4], b[i / 4].lane[i % 4], sum);
        }
      }
    }
#pragma unroll
    for (int row = 0; row < tile; ++row) partial[row * groups + group()] = sums[row];
  }

  const Word* word_;
  int first_column_;
  Quad<T>* stored_;
  Quad<T> held_[held > 0 ? held : 1][4];
};

}  // namespace ebb::detail::gpu::loop
