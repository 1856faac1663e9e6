// Small f32 products, for which a call to cuBLASLt costs the host more than the GPU.
#include "devices/cuda/kernels/launch.cuh"

namespace ebb::detail::gpu {
namespace {

// A block makes one tile of C. Each of its four crews takes a quarter of every chunk of k, and each
// thread in a crew sums 4 by 4 results.
constexpr int tile = small_tile, chunk = small_chunk, crews = 4, crew_size = block_size / crews;
constexpr int lanes = block_size / tile;  ///< threads that load one line of a chunk
using Chunk = float[chunk][tile + 4];     // The 4 keeps a transposing store off shared banks.

/// A's rows or B's columns, which run along k.
struct Lines {
  const float* start;
  int count;
  std::int64_t line_step, depth_step;
};

/// One thread's part in moving chunks of a tile's lines to shared memory.
class Loader {
 public:
  __device__ Loader(const Lines& lines, int first)
      : line_(lines.depth_step == 1 ? threadIdx.x / lanes : threadIdx.x % tile),
        depth_(lines.depth_step == 1 ? threadIdx.x % lanes : threadIdx.x / tile),
        // Lines past the end repeat the last, and their results are dropped.
        from_(lines.start + min(first + line_, lines.count - 1) * lines.line_step),
        step_(lines.depth_step) {}

  __device__ void load(int start, int k) {
#pragma unroll
    for (int i = 0; i < chunk / lanes; ++i) {
      const int depth = start + depth_ + i * lanes;
      values_[i] = depth < k ? from_[depth * step_] : 0;
    }
  }
  __device__ void store(Chunk& to) const {
#pragma unroll
    for (int i = 0; i < chunk / lanes; ++i) to[depth_ + i * lanes][line_] = values_[i];
  }

 private:
  int line_, depth_;
  const float* from_;
  std::int64_t step_;
  float values_[chunk / lanes];
};

__global__ void __launch_bounds__(block_size)
    multiply(Lines a, Lines b, int k, float* c, std::int64_t pitch, bool accumulate) {
  await_earlier_kernels();
  __shared__ __align__(16) Chunk left, right;
  const int first_row = blockIdx.y * tile, first_column = blockIdx.x * tile;
  const int crew = threadIdx.x / crew_size;
  const int row = threadIdx.x % crew_size / (tile / 4) * 4, column = threadIdx.x % (tile / 4) * 4;
  Loader a_loader(a, first_row), b_loader(b, first_column);
  Quad<float> sums[4] = {};
  a_loader.load(0, k);
  b_loader.load(0, k);
  for (int start = 0; start < k; start += chunk) {
    a_loader.store(left);
    b_loader.store(right);
    __syncthreads();
    if (start + chunk < k) {
      a_loader.load(start + chunk, k);
      b_loader.load(start + chunk, k);
    }
#pragma unroll 8
    for (int depth = crew; depth < min(chunk, k - start); depth += crews) {
      const Quad<float> x = *reinterpret_cast<const Quad<float>*>(&left[depth][row]);
      const Quad<float> y = *reinterpret_cast<const Quad<float>*>(&right[depth][column]);
#pragma unroll
      for (int i = 0; i < 16; ++i) sums[i / 4].lane[i % 4] += x.lane[i / 4] * y.lane[i % 4];
    }
    __syncthreads();
  }

  static_assert(crews * tile <= chunk);
  for (int i = 0; i < 4; ++i)
    *reinterpret_cast<Quad<float>*>(&left[crew * tile + row + i][column]) = sums[i];
  __syncthreads();
  for (int i = threadIdx.x / tile, j = threadIdx.x % tile; i < tile; i += lanes) {
    if (first_row + i >= a.count || first_column + j >= b.count) return;
    float* to = c + (first_row + i) * pitch + first_column + j;
    float total = 0;
    for (int from = 0; from < crews; ++from) total += left[from * tile + i][j];
    *to = accumulate ? *to + total : total;
  }
}

Lines lines_of(const void* start, std::int64_t count, std::int64_t pitch, bool stored_along_k) {
  return {static_cast<const float*>(start), static_cast<int>(count), stored_along_k ? pitch : 1,
          stored_along_k ? 1 : pitch};
}

}  // namespace

std::unique_ptr<Kernel> make_kernel(Stream& stream, const Product& product) {
  const dim3 grid(divide_up(product.n, tile), divide_up(product.m, tile));
  return kernel_from(0, [=, &stream](void* const* operands, void*) {
    launch_early(stream, multiply, grid, block_size,
                 lines_of(operands[0], product.m, product.a.pitch, !product.a.transposed),
                 lines_of(operands[1], product.n, product.b.pitch, product.b.transposed), product.k,
                 operands[2], product.c.pitch, product.accumulate);
  });
}

}  // namespace ebb::detail::gpu
