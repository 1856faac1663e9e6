// Running totals. A line along the axis belongs to a thread or, if lines are long and few, a block.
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

template <class T, class Run>
__global__ void scan_by_blocks(Scan shape, const T* __restrict__ x, const T* factors,
                               T* __restrict__ y) {
  constexpr int each = 4;
  using BlockScan = cub::BlockScan<Run, block_size, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename BlockScan::TempStorage storage;
  const auto join = [](Run earlier, Run later) { return earlier.then(later); };
  Run carried = Run::none();
  for (std::int64_t start = 0; start < shape.length; start += block_size * each) {
    const std::int64_t first = start + threadIdx.x * each;
    const auto at = [&](int k) { return scan_offset(shape, blockIdx.x, first + k); };
    Run runs[each], all;
    for (int k = 0; k < each; ++k)
      runs[k] = first + k < shape.length ? Run::of(x, factors, at(k)) : Run::none();
    BlockScan(storage).InclusiveScan(runs, runs, join, all);
    for (int k = 0; k < each; ++k) {
      if (first + k < shape.length) y[at(k)] = carried.then(runs[k]).total;
    }
    carried = carried.then(all);
    __syncthreads();
  }
}

}  // namespace

std::unique_ptr<Kernel> make_kernel(Stream& stream, const Scan& scan) {
  const std::int64_t lines = scan.outer * scan.inner;
  const bool by_blocks = scan.length > 128 && (scan.inner < 32 || lines < 1024);
  const unsigned blocks = by_blocks ? static_cast<unsigned>(lines) : blocks_for(lines);
  return kernel_from(0, [=, &stream](void* const* operands, void*) {
    const auto run = [&]<class T, class Run>(T, Run) {
      launch(stream, by_blocks ? scan_by_blocks<T, Run> : scan_by_threads<T, Run>, blocks,
             block_size, scan, operands[0], operands[1],
             operands[scan.kind == Scan::Kind::weighted_sum ? 2 : 1]);
    };
    const auto run_in = [&](auto number) {
      if (scan.kind == Scan::Kind::sum) return run(number, SumRun{});
      scan.kind == Scan::Kind::product ? run(number, ProductRun{}) : run(number, WeightedRun{});
    };
    scan.dtype == DType::f64 ? run_in(double{}) : run_in(float{});
  });
}

}  // namespace ebb::detail::gpu
