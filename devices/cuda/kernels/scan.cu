// Running totals. A line along the axis belongs to a thread or, if lines are long and few, to
// one block for each of its segments.
// CUB's scans across blocks would not do: the order of their additions differs from run to run.
#include <cub/block/block_scan.cuh>

#include "devices/cuda/kernels/launch.cuh"

namespace ebb::detail::gpu {
namespace {

__device__ std::int64_t scan_offset(const Scan& shape, std::int64_t line, std::int64_t step) {
  const std::int64_t along = shape.backwards ? shape.length - 1 - step : step;
  return (line / shape.inner * shape.length + along) * shape.inner + line % shape.inner;
}

// Each of these stands for a run of neighbouring elements, and `then` joins it to the next.

struct SumRun {
  double total;
  __device__ static SumRun none() { return {0}; }
  template <class T>
  __device__ static SumRun of(const T* x, const T* /*factors*/, std::int64_t at) {
    return {x[at]};
  }
  __device__ SumRun then(SumRun next) const { return {total + next.total}; }
};

struct ProductRun {
  double total;
  __device__ static ProductRun none() { return {1}; }
  template <class T>
  __device__ static ProductRun of(const T* x, const T* /*factors*/, std::int64_t at) {
    return {x[at]};
  }
  __device__ ProductRun then(ProductRun next) const { return {total * next.total}; }
};

struct WeightedRun {
  double total, factor;
  __device__ static WeightedRun none() { return {0, 1}; }
  template <class T>
  __device__ static WeightedRun of(const T* x, const T* factors, std::int64_t at) {
    return {x[at], factors[at]};
  }
  __device__ WeightedRun then(WeightedRun next) const {
    // The factor of a long run may overflow where no total does.
    const auto times = [](double a, double b) { return a == 0 || b == 0 ? 0 : a * b; };
    return {times(total, next.factor) + next.total, times(factor, next.factor)};
  }
};

template <class T, class Run>
__global__ void scan_by_threads(Scan shape, const T* __restrict__ x, const T* factors,
                                T* __restrict__ y) {
  const std::int64_t line = thread_index();
  if (line >= shape.outer * shape.inner) return;
  Run run = Run::none();
  for (std::int64_t step = 0; step < shape.length; ++step) {
    const std::int64_t at = scan_offset(shape, line, step);
    run = run.then(Run::of(x, factors, at));
    y[at] = run.total;
  }
}

/// A block takes `span` elements. Without `y` it only stores their total, for a second launch.
template <class T, class Run>
__global__ void scan_by_blocks(Scan shape, const T* __restrict__ x, const T* factors,
                               T* __restrict__ y, std::int64_t span, Run* totals) {
  constexpr int each = 4;
  using BlockScan = cub::BlockScan<Run, block_size, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename BlockScan::TempStorage storage;
  const auto join = [](Run earlier, Run later) { return earlier.then(later); };
  totals += std::int64_t{blockIdx.x} * gridDim.y;
  Run carried = Run::none();
  for (unsigned k = 0; y && k < blockIdx.y; ++k) carried = carried.then(totals[k]);
  const std::int64_t end = min(shape.length, (blockIdx.y + 1) * span);
  for (std::int64_t start = blockIdx.y * span; start < end; start += block_size * each) {
    const std::int64_t first = start + threadIdx.x * each;
    const auto at = [&](int k) { return scan_offset(shape, blockIdx.x, first + k); };
    Run runs[each], all;
    for (int k = 0; k < each; ++k)
      runs[k] = first + k < end ? Run::of(x, factors, at(k)) : Run::none();
    BlockScan(storage).InclusiveScan(runs, runs, join, all);
    for (int k = 0; k < each; ++k) {
      if (y && first + k < end) y[at(k)] = carried.then(runs[k]).total;
    }
    carried = carried.then(all);
    __syncthreads();
  }
  if (!y && threadIdx.x == 0) totals[blockIdx.y] = carried;
}

}  // namespace

std::unique_ptr<Kernel> make_kernel(Stream& stream, const Scan& scan) {
  const std::int64_t lines = scan.outer * scan.inner;
  const bool by_blocks = scan.length > 128 && (scan.inner < 32 || lines < 1024);
  const std::int64_t segments =
      std::max<std::int64_t>(std::min(512 / lines, scan.length / 8192), 1);
  const std::int64_t span = (scan.length + segments - 1) / segments;
  const std::size_t bytes = segments > 1 ? lines * segments * sizeof(WeightedRun) : 0;
  return kernel_from(bytes, [=, &stream](void* const* operands, void* totals) {
    void* const y = operands[scan.kind == Scan::Kind::weighted_sum ? 2 : 1];
    const auto run = [&]<class T, class Run>(T, Run) {
      if (!by_blocks) {
        return launch(stream, scan_by_threads<T, Run>, blocks_for(lines), block_size, scan,
                      operands[0], operands[1], y);
      }
      const auto pass = [&](void* to) {
        launch(stream, scan_by_blocks<T, Run>, dim3(lines, segments), block_size, scan, operands[0],
               operands[1], to, span, totals);
      };
      if (segments > 1) pass(nullptr);
      pass(y);
    };
    const auto run_in = [&](auto number) {
      if (scan.kind == Scan::Kind::sum) return run(number, SumRun{});
      scan.kind == Scan::Kind::product ? run(number, ProductRun{}) : run(number, WeightedRun{});
    };
    scan.dtype == DType::f64 ? run_in(double{}) : run_in(float{});
  });
}

}  // namespace ebb::detail::gpu
