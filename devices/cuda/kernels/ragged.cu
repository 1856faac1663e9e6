// Segments and products whose sizes are data.
#include <thrust/binary_search.h>
#include <thrust/execution_policy.h>

#include "devices/cuda/kernels/block_reduction.cuh"
#include "devices/cuda/kernels/launch.cuh"

namespace ebb::detail::gpu {
namespace {

/// `lanes` threads, which is 1 or a warp, share each element of the result.
template <class T, int lanes>
__global__ void reduce_segments(Segments shape, const T* x, const std::int64_t* offsets, T* y) {
  await_earlier_kernels();
  using Wide = WideOf<T>;
  const std::int64_t at = thread_index() / lanes, line = at / shape.inner;
  if (line >= shape.outer * shape.count) return;
  const std::int64_t first = offsets[line % shape.count], end = offsets[line % shape.count + 1];
  x += line / shape.count * shape.rows * shape.inner + at % shape.inner;
  const bool sums = shape.kind == Segments::Kind::sum;
  const auto combine = [sums](Wide a, Wide b) { return sums ? a + b : maximum(a, b); };
  Wide total = sums || first == end ? 0 : -INFINITY;
#pragma unroll 4
  for (std::int64_t row = first + threadIdx.x % lanes; row < end; row += lanes)
    total = combine(total, convert<Wide>(x[row * shape.inner]));
  total = reduce_warp(total, combine, lanes);
  if (threadIdx.x % lanes == 0) y[at] = convert<T>(total);
}

__device__ std::int64_t segment_of(const Segments& shape, const std::int64_t* offsets,
                                   std::int64_t row) {
  return thrust::upper_bound(thrust::seq, offsets, offsets + shape.count + 1, row) - offsets - 1;
}

template <class T>
__global__ void spread_segments(Segments shape, const T* x, const std::int64_t* offsets, T* y) {
  await_earlier_kernels();
  const std::int64_t at = thread_index(), line = at / shape.inner, outer = line / shape.rows;
  if (outer >= shape.outer) return;
  const std::int64_t segment = segment_of(shape, offsets, line % shape.rows);
  y[at] = segment < shape.count
              ? x[(outer * shape.count + segment) * shape.inner + at % shape.inner]
              : T{};
}

template <class T>
__global__ void draw_segments(Segments shape, const RandomStream* streams,
                              const std::int64_t* offsets, T* y) {
  await_earlier_kernels();
  const std::int64_t at = thread_index(), line = at / shape.inner, outer = line / shape.rows;
  if (outer >= shape.outer) return;
  const std::int64_t row = min(line % shape.rows, offsets[shape.count] - 1);
  const std::int64_t segment = segment_of(shape, offsets, row), first = offsets[segment];
  const std::int64_t own_line = outer * (offsets[segment + 1] - first) + row - first;
  y[at] = convert<T>(uniform_at(streams[segment], own_line * shape.inner + at % shape.inner));
}

template <class T>
__global__ void draw_part(Segments shape, const RandomStream* stream, const std::int64_t* firsts,
                          T* y) {
  await_earlier_kernels();
  const std::int64_t at = thread_index(), line = at / shape.inner, outer = line / shape.rows;
  if (outer >= shape.outer) return;
  const std::int64_t first = firsts[outer] + line % shape.rows * shape.count;
  y[at] = convert<T>(uniform_at(*stream, first + at % shape.inner));
}

template <class T>
void run_segments(Stream& stream, Segments shape, void* const* operands) {
  const auto run = [&](auto kernel, std::int64_t lines) {
    launch_early(stream, kernel, blocks_for(shape.outer * lines * shape.inner), block_size, shape,
                 operands[0], operands[1], operands[2]);
  };
  if (shape.kind == Segments::Kind::draw) return run(draw_segments<T>, shape.rows);
  if (shape.kind == Segments::Kind::draw_part) return run(draw_part<T>, shape.rows);
  if (shape.reduces()) {
    const bool by_warps = shape.inner < 8 && shape.rows >= 8 * shape.count;
    return by_warps ? run(reduce_segments<T, 32>, 32 * shape.count)
                    : run(reduce_segments<T, 1>, shape.count);
  }
  if (!moves_in_packs<T>(shape.inner, operands[0], operands[2]))
    return run(spread_segments<T>, shape.rows);
  shape.inner /= 16 / sizeof(T);
  run(spread_segments<uint4>, shape.rows);
}

constexpr int side = 32, lines = block_size / side;

/// Reads along whichever axis is contiguous. Beyond the matrix it gives zeros.
template <class T>
__device__ void load_tile(const T* from, const RaggedProduct::Matrix& matrix, int top, int left,
                          int rows, int columns, WideOf<T> (&tile)[side][side + 1]) {
  for (int line = threadIdx.y; line < side; line += lines) {
    const bool by_rows = matrix.column_stride == 1;
    const int i = by_rows ? line : threadIdx.x, j = by_rows ? threadIdx.x : line;
    const bool is_inside = top + i < rows && left + j < columns;
    tile[i][j] = !is_inside
                     ? 0
                     : convert<WideOf<T>>(
                           from[(top + i) * matrix.row_stride + (left + j) * matrix.column_stride]);
  }
}

/// The blocks along x are the matrices, and those along y share the tiles of one.
template <class T>
__global__ void multiply_members(int batch, const T* a, const T* b,
                                 const RaggedProduct::Member* members, T* c) {
  __shared__ WideOf<T> left[side][side + 1], right[side][side + 1];
  const RaggedProduct::Member own = members[blockIdx.x / batch];
  a += own.a.offset + blockIdx.x % batch * own.a.batch_stride;
  b += own.b.offset + blockIdx.x % batch * own.b.batch_stride;
  c += own.c.offset + blockIdx.x % batch * own.c.batch_stride;
  const int across = (own.n + side - 1) / side, tiles = (own.m + side - 1) / side * across;
  for (int tile = blockIdx.y; tile < tiles; tile += gridDim.y) {
    const int top = tile / across * side, first = tile % across * side;
    WideOf<T> sums[side / lines] = {};
    for (int start = 0; start < own.k; start += side) {
      load_tile(a, own.a, top, start, own.m, own.k, left);
      load_tile(b, own.b, start, first, own.k, own.n, right);
      __syncthreads();
      for (int k = 0; k < side; ++k) {
        for (int i = 0; i < side / lines; ++i)
          sums[i] += left[threadIdx.y + i * lines][k] * right[k][threadIdx.x];
      }
      __syncthreads();
    }
    for (int i = 0; i < side / lines; ++i) {
      const int row = top + threadIdx.y + i * lines, column = first + threadIdx.x;
      if (row < own.m && column < own.n)
        c[row * own.c.row_stride + column * own.c.column_stride] = convert<T>(sums[i]);
    }
  }
}

}  // namespace

std::unique_ptr<Kernel> make_kernel(Stream& stream, const Segments& segments) {
  return kernel_from(0, [=, &stream](void* const* operands, void*) {
    with_floating_type(segments.dtype,
                       [&]<class T>(T) { run_segments<T>(stream, segments, operands); });
  });
}

std::unique_ptr<Kernel> make_kernel(Stream& stream, const RaggedProduct& product) {
  const std::int64_t matrices = product.count * product.batch,
                     across = divide_up(product.longest, side);
  const dim3 grid(matrices,
                  std::min(across * across, divide_up(16 * stream.processors(), matrices)));
  return kernel_from(0, [=, &stream](void* const* operands, void*) {
    if (product.cleared > 0) {
      check(cudaMemsetAsync(operands[3], 0, product.cleared * size_of(product.dtype), stream.get()),
            "cudaMemsetAsync");
    }
    with_floating_type(product.dtype, [&]<class T>(T) {
      launch(stream, multiply_members<T>, grid, dim3(side, lines), product.batch, operands[0],
             operands[1], operands[2], operands[3]);
    });
  });
}

}  // namespace ebb::detail::gpu
