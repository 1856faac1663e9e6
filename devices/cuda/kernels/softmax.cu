// Softmax and its logarithm. A row belongs to part of a warp, a warp or a block, by its length.
#include <algorithm>
#include <cmath>

#include "devices/cuda/kernels/launch.cuh"

namespace ebb::detail::gpu {
namespace {

/// Combines the values of a row's threads and gives the result to each of them.
template <class T, class Combine>
__device__ T across_row(T value, Combine combine) {
  for (unsigned distance = min(blockDim.x, 32U) / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(~0U, value, distance));
  }
  if (blockDim.x <= 32) return value;
  __shared__ T of_warp[32];
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  value = of_warp[0];
  for (unsigned warp = 1; warp < blockDim.x / 32; ++warp) value = combine(value, of_warp[warp]);
  __syncthreads();
  return value;
}

/// Threads are (lane, row). A row wider than a warp has its block to itself.
template <class T>
__global__ void __launch_bounds__(1024) normalize_rows(Softmax shape, const T* x, T* y) {
  scalar::await_earlier_kernels();
  const std::int64_t row = static_cast<std::int64_t>(blockIdx.x) * blockDim.y + threadIdx.y;
  // Spare threads stay for the shuffles.
  const std::int64_t length = row < shape.rows ? shape.length : 0;
  x += row * length;
  y += row * length;

  const int lanes = blockDim.x;
  T peak = -INFINITY;
#pragma unroll 4
  for (std::int64_t i = threadIdx.x; i < length; i += lanes) peak = fmax(peak, x[i]);
  peak = across_row(peak, [](T a, T b) { return fmax(a, b); });
  double total = 0;
#pragma unroll 4
  for (std::int64_t i = threadIdx.x; i < length; i += lanes) total += exp(x[i] - peak);
  const T sum = across_row(total, [](double a, double b) { return a + b; });
  const T log_sum = log(sum);
#pragma unroll 4
  for (std::int64_t i = threadIdx.x; i < length; i += lanes) {
    y[i] = shape.logarithm ? (x[i] - peak) - log_sum : exp(x[i] - peak) / sum;
  }
}

template <class T>
std::unique_ptr<Kernel> make_typed(Stream& stream, const Softmax& softmax) {
  const int lanes = softmax_lanes(softmax, stream.processors());
  const dim3 block(lanes, lanes <= 32 ? 128 / lanes : 1);
  return kernel_from(0, [=, &stream](void* const* operands, void*) {
    launch_early(stream, normalize_rows<T>, divide_up(softmax.rows, block.y), block, softmax,
                 operands[0], operands[1]);
  });
}

}  // namespace

std::unique_ptr<Kernel> make_kernel(Stream& stream, const Softmax& softmax) {
  return softmax.dtype == DType::f32 ? make_typed<float>(stream, softmax)
                                     : make_typed<double>(stream, softmax);
}

}  // namespace ebb::detail::gpu
