// Single passes over flat buffers: blends, moves of rows and sums of squares.
#include <algorithm>

#include "devices/cuda/kernels/block_reduction.cuh"
#include "devices/cuda/kernels/launch.cuh"

namespace ebb::detail::gpu {
namespace {

struct SweepBatch {
  static constexpr int capacity = 64;
  FlatSweep::Kind kind;
  double keep, weight;
  double* sums;
  int count;
  FlatSweep::Range ranges[capacity];
};

/// Returns the square that the element adds, if any.
template <class T>
__device__ double visit(const SweepBatch& batch, const FlatSweep::Range& range,
                        std::int64_t packed) {
  T* to = static_cast<T*>(range.to);
  T* from = static_cast<T*>(range.from);
  const std::int64_t spread =
      range.rows ? range.rows[packed / range.width] * range.width + packed % range.width : packed;
  if (batch.kind == FlatSweep::Kind::square_sum) return double(from[spread]) * from[spread];
  if (batch.kind == FlatSweep::Kind::blend) {
    const T term = T(batch.weight) * from[packed];
    to[packed] = batch.keep == 0 ? term : T(batch.keep) * to[packed] + term;
  } else if (batch.kind == FlatSweep::Kind::scatter) {
    to[spread] = from[packed];
  } else {
    to[packed] = from[spread];
    if (batch.kind == FlatSweep::Kind::take) from[spread] = 0;
  }
  return 0;
}

template <class T>
__global__ void sweep_ranges(const __grid_constant__ SweepBatch batch) {
  const std::int64_t threads = std::int64_t(gridDim.x) * block_size;
  double sum = 0;
  for (int which = 0; which < batch.count; ++which) {
    const FlatSweep::Range& range = batch.ranges[which];
    for (std::int64_t at = thread_index(); at < range.count; at += threads) {
      sum += visit<T>(batch, range, at);
    }
  }
  if (batch.kind != FlatSweep::Kind::square_sum) return;
  sum = reduce_block<block_size / 32>(BlockPlace::in_row(), sum, Add{});
  if (threadIdx.x == 0) batch.sums[blockIdx.x] += sum;
}

}  // namespace

void apply_sweep(Stream& stream, const FlatSweep& sweep) {
  SweepBatch batch{sweep.kind, sweep.keep, sweep.weight, sweep.sums};
  std::int64_t longest = 0;
  const auto flush = [&] {
    const unsigned blocks =
        blocks_for(std::min<std::int64_t>(longest, FlatSweep::partial_sums * block_size));
    const auto kernel = sweep.dtype == DType::f32 ? sweep_ranges<float> : sweep_ranges<double>;
    if (blocks > 0) launch(stream, kernel, blocks, block_size, batch);
    longest = batch.count = 0;
  };
  for (const FlatSweep::Range& range : sweep.ranges) {
    batch.ranges[batch.count++] = range;
    longest = std::max(longest, range.count);
    if (batch.count == batch.capacity) flush();
  }
  flush();
}

}  // namespace ebb::detail::gpu
