// Running sums. A line along the axis belongs to a thread or, if lines are long and few, a block.
// CUB's scans across blocks would not do: the order of their additions differs from run to run.
#include <cub/block/block_scan.cuh>

#include "devices/cuda/kernels/launch.cuh"

namespace ebb::detail::gpu {
namespace {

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
  constexpr int each = 4;
  using BlockScan = cub::BlockScan<double, block_size, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename BlockScan::TempStorage storage;
  double carried = 0;
  for (std::int64_t start = 0; start < shape.length; start += block_size * each) {
    const std::int64_t first = start + threadIdx.x * each;
    const auto at = [&](int k) { return scan_offset(shape, blockIdx.x, first + k); };
    double sums[each], total;
    for (int k = 0; k < each; ++k) sums[k] = first + k < shape.length ? x[at(k)] : 0;
    BlockScan(storage).InclusiveSum(sums, sums, total);
    for (int k = 0; k < each; ++k) {
      if (first + k < shape.length) y[at(k)] = carried + sums[k];
    }
    carried += total;
    __syncthreads();
  }
}

}  // namespace

std::unique_ptr<Kernel> make_kernel(Stream& stream, const Scan& scan) {
  const std::int64_t lines = scan.outer * scan.inner;
  const bool by_blocks = scan.length > 128 && (scan.inner < 32 || lines < 1024);
  const unsigned blocks = by_blocks ? static_cast<unsigned>(lines) : blocks_for(lines);
  return kernel_from(0, [=, &stream](void* const* operands, void*) {
    const auto run = [&]<class T>(T) {
      launch(stream, by_blocks ? scan_by_blocks<T> : scan_by_threads<T>, blocks, block_size, scan,
             operands[0], operands[1]);
    };
    scan.dtype == DType::f64 ? run(double{}) : run(float{});
  });
}

}  // namespace ebb::detail::gpu
