// Running sums. A line along the axis belongs to a thread or, if lines are long and few, a block.
#include "devices/cuda/kernels/launch.cuh"

namespace ebb::detail::gpu {
namespace {

constexpr int scan_threads = 512;

__device__ std::int64_t scan_offset(const Scan& shape, std::int64_t line, std::int64_t step) {
  const std::int64_t along = shape.backwards ? shape.length - 1 - step : step;
  return (line / shape.inner * shape.length + along) * shape.inner + line % shape.inner;
}

template <class T>
__global__ void scan_by_threads(Scan shape, const T* __restrict__ x, T* __restrict__ y) {
  const std::int64_t line = thread_index();
  if (line >= shape.outer * shape.inner) return;
  double total = 0;
  for (std::int64_t step = 0; step < shape.length; ++step) {
    const std::int64_t at = scan_offset(shape, line, step);
    y[at] = total += x[at];
  }
}

template <class T>
__global__ void scan_by_blocks(Scan shape, const T* __restrict__ x, T* __restrict__ y) {
  __shared__ double warp_totals[scan_threads / 32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  double carried = 0;
  for (std::int64_t first = 0; first < shape.length; first += scan_threads) {
    const std::int64_t step = first + threadIdx.x, at = scan_offset(shape, blockIdx.x, step);
    double total = step < shape.length ? x[at] : 0;
    for (int distance = 1; distance < 32; distance *= 2) {
      const double earlier = __shfl_up_sync(~0U, total, distance);
      if (lane >= distance) total += earlier;
    }
    if (lane == 31) warp_totals[warp] = total;
    __syncthreads();
    for (int other = 0; other < scan_threads / 32; ++other) {
      if (other == warp && step < shape.length) y[at] = carried + total;
      carried += warp_totals[other];
    }
    __syncthreads();
  }
}

template <class T>
std::unique_ptr<Kernel> make_scan(Stream& stream, const Scan& shape) {
  const std::int64_t lines = shape.outer * shape.inner;
  const bool by_blocks = shape.length > 128 && (shape.inner < 32 || lines < 1024);
  return kernel_from(0, [=, &stream](void* const* operands, void*) {
    launch(stream, by_blocks ? scan_by_blocks<T> : scan_by_threads<T>,
           by_blocks ? static_cast<unsigned>(lines) : blocks_for(lines),
           by_blocks ? scan_threads : block_size, shape, operands[0], operands[1]);
  });
}

}  // namespace

std::unique_ptr<Kernel> make_kernel(Stream& stream, const Scan& scan) {
  return scan.dtype == DType::f64 ? make_scan<double>(stream, scan)
                                  : make_scan<float>(stream, scan);
}

}  // namespace ebb::detail::gpu
