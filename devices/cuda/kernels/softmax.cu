// Softmax and its logarithm. A row belongs to part of a warp, a warp or a block, by its length.
#include <cmath>

#include "devices/cuda/kernels/block_reduction.cuh"
#include "devices/cuda/kernels/launch.cuh"

namespace ebb::detail::gpu {
namespace {

/// Threads are (lane, row). A row wider than a warp has its block to itself.
template <class T>
__global__ void __launch_bounds__(1024) normalize_rows(Softmax shape, const T* x, T* y) {
  await_earlier_kernels();
  const std::int64_t row = static_cast<std::int64_t>(blockIdx.x) * blockDim.y + threadIdx.y;
  // Spare threads stay for the shuffles.
  const std::int64_t length = row < shape.rows ? shape.length : 0;
  x += row * length;
  y += row * length;

  const int lanes = blockDim.x;
  T peak = -INFINITY;
#pragma unroll 4
  for (std::int64_t i = threadIdx.x; i < length; i += lanes) peak = fmax(peak, x[i]);
  const auto place = BlockPlace::in_row();
  peak = reduce_block<32>(
      place, peak, [](T a, T b) { return fmax(a, b); }, true);
  double total = 0;
#pragma unroll 4
  for (std::int64_t i = threadIdx.x; i < length; i += lanes) total += exp(x[i] - peak);
  const T sum = reduce_block<32>(place, total, Add{}, true);
  const T log_sum = log(sum);
#pragma unroll 4
  for (std::int64_t i = threadIdx.x; i < length; i += lanes) {
    y[i] = shape.logarithm ? (x[i] - peak) - log_sum : exp(x[i] - peak) / sum;
  }
}

}  // namespace

std::unique_ptr<Kernel> make_kernel(Stream& stream, const Softmax& softmax) {
  const int lanes = softmax_lanes(softmax, stream.processors());
  const dim3 block(lanes, lanes <= 32 ? 128 / lanes : 1), grid(divide_up(softmax.rows, block.y));
  return kernel_from(0, [=, &stream](void* const* operands, void*) {
    const auto run = [&](auto kernel) {
      launch_early(stream, kernel, grid, block, softmax, operands[0], operands[1]);
    };
    softmax.dtype == DType::f32 ? run(normalize_rows<float>) : run(normalize_rows<double>);
  });
}

}  // namespace ebb::detail::gpu
