// Optimizer steps: one launch for many ranges, 128 bits to a thread.
#include "devices/cuda/kernels/launch.cuh"
#include "devices/primitives/update_rule.h"

namespace ebb::detail::gpu {
namespace {

template <class T>
struct Range {
  T* values;
  T* gradient;
  T* first;
  T* second;
  T* third;
  std::int64_t count;        ///< of the elements to update
  const std::int64_t* rows;  ///< null if that is all of them
  std::int64_t row_width;
  UpdateRates<T> rates;
  unsigned first_block;
  bool aligned;
};

template <class T>
struct Batch {
  static constexpr int capacity = 32;
  static constexpr int width = 16 / sizeof(T);
  Update::Rule rule;
  UpdateConstants<T> constants;
  int count;
  Range<T> ranges[capacity];
};

struct ScalarMath {
  template <class T>
  __device__ static T root(T x) {
    return sqrt(x);
  }
};

template <class T, int width>
__device__ void step(const Batch<T>& batch, const Range<T>& range, std::int64_t at) {
  using Lanes = Pack<T, width>;
  if (range.rows != nullptr) {
    at = range.rows[at / range.row_width] * range.row_width + at % range.row_width;
  }
  const auto load = [at](const T* from) {
    return from != nullptr ? *reinterpret_cast<const Lanes*>(from + at) : Lanes{};
  };
  const auto store = [at](T* to, const Lanes& lanes) {
    if (to != nullptr) *reinterpret_cast<Lanes*>(to + at) = lanes;
  };
  Lanes values = load(range.values), first = load(range.first), second = load(range.second);
  Lanes third = load(range.third);
  const Lanes gradient = load(range.gradient);
#pragma unroll
  for (int lane = 0; lane < width; ++lane) {
    Weight<T> weight{values.lane[lane], first.lane[lane], second.lane[lane], third.lane[lane]};
    apply_rule<ScalarMath>(batch.rule, batch.constants, range.rates, gradient.lane[lane], weight);
    values.lane[lane] = weight.value;
    first.lane[lane] = weight.first;
    second.lane[lane] = weight.second;
    third.lane[lane] = weight.third;
  }
  store(range.values, values);
  store(range.first, first);
  store(range.second, second);
  store(range.third, third);
  if (range.rows != nullptr) store(range.gradient, {});
}

template <class T>
__global__ void update_ranges(const __grid_constant__ Batch<T> batch) {
  constexpr int width = Batch<T>::width;
  int which = 0;
  for (int jump = Batch<T>::capacity / 2; jump > 0; jump /= 2) {
    const int next = which + jump;
    if (next < batch.count && batch.ranges[next].first_block <= blockIdx.x) which = next;
  }
  const Range<T>& range = batch.ranges[which];
  const std::int64_t start = std::int64_t(blockIdx.x - range.first_block) * block_size * width;
  const std::int64_t end = min(start + block_size * width, range.count);
  if (range.aligned && end - start == block_size * width) {
    return step<T, width>(batch, range, start + threadIdx.x * width);
  }
  for (std::int64_t at = start + threadIdx.x; at < end; at += block_size) {
    step<T, 1>(batch, range, at);
  }
}

template <class T>
Range<T> describe(const Update& update, const Update::Range& range, unsigned first_block) {
  const auto bits = [](const void* address) { return reinterpret_cast<std::uintptr_t>(address); };
  const bool sparse = range.rows != nullptr;
  const std::uintptr_t offsets = bits(range.values) | bits(range.gradient) | bits(range.first) |
                                 bits(range.second) | bits(range.third) |
                                 (sparse ? range.width * sizeof(T) : 0);
  return {static_cast<T*>(range.values),
          static_cast<T*>(range.gradient),
          static_cast<T*>(range.first),
          static_cast<T*>(range.second),
          static_cast<T*>(range.third),
          range.updated_count(),
          range.rows,
          range.width,
          update_rates<T>(update, range.step),
          first_block,
          offsets % 16 == 0};
}

template <class T>
void apply_typed(Stream& stream, const Update& update) {
  Batch<T> batch{.rule = update.rule, .constants = update_constants<T>(update)};
  unsigned blocks = 0;
  const auto flush = [&] {
    if (blocks > 0) launch(stream, update_ranges<T>, blocks, block_size, batch);
    blocks = batch.count = 0;
  };
  for (const Update::Range& range : update.ranges) {
    batch.ranges[batch.count] = describe<T>(update, range, blocks);
    blocks += divide_up(batch.ranges[batch.count++].count, block_size * batch.width);
    if (batch.count == batch.capacity) flush();
  }
  flush();
}

}  // namespace

void apply_update(Stream& stream, const Update& update) {
  if (update.dtype == DType::f32) return apply_typed<float>(stream, update);
  apply_typed<double>(stream, update);
}

}  // namespace ebb::detail::gpu
