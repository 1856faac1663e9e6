// Products of a few rows with weights in 16, 8 or 4 bits, and the decoding of such weights.
#include "devices/cuda/kernels/coded.cuh"
#include "devices/cuda/kernels/launch.cuh"

namespace ebb::detail::gpu {
namespace {

constexpr int warps = 4, most_rows = 4;

/// A warp makes one column of C, in the `rows` rows that blockIdx.y names.
template <class T, Coding coding, int rows>
__global__ void __launch_bounds__(32 * warps)
    multiply_coded(int m, int n, int k, const T* a, const std::uint8_t* weights, T* c) {
  const int column = blockIdx.x * warps + threadIdx.y;
  if (column < n) prefetch_column({coding, k}, weights, column);
  await_earlier_kernels();
  if (column < n) multiply_column<coding, rows>(m, n, k, blockIdx.y * rows, column, a, weights, c);
}

template <class T, Coding coding>
void run_coded(Stream& stream, const CodedProduct& product, void* const* operands) {
  const int rows = product.m == 1 ? 1 : most_rows;
  launch_early(stream,
               rows == 1 ? multiply_coded<T, coding, 1> : multiply_coded<T, coding, most_rows>,
               dim3(divide_up(product.n, warps), divide_up(product.m, rows)), dim3(32, warps),
               product.m, product.n, product.row.columns, operands[0], operands[1], operands[2]);
}

/// The blocks along x are rows, and those along y share one.
template <class T>
__global__ void decode(Decoding shape, const std::uint8_t* weights, const std::int64_t* indices,
                       T* y) {
  await_earlier_kernels();
  const std::int64_t row = shape.is_indexed ? indices[blockIdx.x] : blockIdx.x,
                     k = shape.row.columns;
  const bool is_inside = row >= 0 && row < shape.rows;
  for (std::int64_t i = blockIdx.y * blockDim.x + threadIdx.x; i < k; i += gridDim.y * blockDim.x)
    y[blockIdx.x * k + i] =
        convert<T>(is_inside ? shape.row.weight(weights + row * shape.row.bytes(), i) : 0.0F);
}

}  // namespace

std::unique_ptr<Kernel> make_kernel(Stream& stream, const CodedProduct& product) {
  return kernel_from(0, [=, &stream](void* const* operands, void*) {
    with_floating_type(product.dtype, [&]<class T>(T) {
      if constexpr (sizeof(T) <= 4) {
        switch (product.row.coding) {
          case Coding::bf16: return run_coded<T, Coding::bf16>(stream, product, operands);
          case Coding::f16: return run_coded<T, Coding::f16>(stream, product, operands);
          case Coding::q8: return run_coded<T, Coding::q8>(stream, product, operands);
          case Coding::q4: return run_coded<T, Coding::q4>(stream, product, operands);
        }
      }
    });
  });
}

std::unique_ptr<Kernel> make_kernel(Stream& stream, const Decoding& decoding) {
  const dim3 grid(decoding.count, std::min(blocks_for(divide_up(decoding.row.columns, 4)), 1024U));
  return kernel_from(0, [=, &stream](void* const* operands, void*) {
    with_floating_type(decoding.dtype, [&]<class T>(T) {
      launch_early(stream, decode<T>, grid, block_size, decoding, operands[0], operands[1],
                   operands[decoding.is_indexed ? 2 : 1]);
    });
  });
}

}  // namespace ebb::detail::gpu
