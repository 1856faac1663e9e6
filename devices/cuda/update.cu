// Optimizer steps: one launch for many ranges, 128 bits to a thread.
#include <cmath>

#include "devices/cuda/launch.cuh"

namespace ebb::detail::gpu {
namespace {

template <class T>
struct Range {
  T* values;
  T* gradient;
  T* first;
  T* second;
  std::int64_t count;        ///< of the elements to update
  const std::int64_t* rows;  ///< null if that is all of them
  std::int64_t row_width;
  T rate, root_correction;  ///< both with Adam's bias correction for this range's step
  unsigned first_block;
  bool aligned;
};

template <class T>
struct Batch {
  static constexpr int capacity = 32;
  static constexpr int width = 16 / sizeof(T);
  bool adam;
  T decay, shrink, beta1, beta2, rest1, rest2, epsilon;  ///< rest is 1 - beta
  int count;
  Range<T> ranges[capacity];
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
  const Lanes gradient = load(range.gradient);
#pragma unroll
  for (int lane = 0; lane < width; ++lane) {
    T &p = values.lane[lane], &m = first.lane[lane], &v = second.lane[lane];
    T g = gradient.lane[lane];
    if (batch.decay != 0) g += batch.decay * p;
    if (batch.adam) {
      m = batch.beta1 * m + batch.rest1 * g;
      v = batch.beta2 * v + batch.rest2 * g * g;
      p = batch.shrink * p - range.rate * (m / (sqrt(v) * range.root_correction + batch.epsilon));
    } else {
      m = batch.beta1 * m + g;
      p -= range.rate * m;
    }
  }
  store(range.values, values);
  store(range.first, first);
  store(range.second, second);
  if (range.rows != nullptr) store(range.gradient, {});
}

template <class T>
__global__ void update_ranges(const __grid_constant__ Batch<T> batch) {
  constexpr int width = Batch<T>::width;
  int which = 0;
  while (which + 1 < batch.count && batch.ranges[which + 1].first_block <= blockIdx.x) ++which;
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
  const bool adam = update.rule != Update::Rule::sgd;
  const auto correction = [&](double beta) { return adam ? 1 - std::pow(beta, range.step) : 1; };
  const auto bits = [](const void* address) { return reinterpret_cast<std::uintptr_t>(address); };
  void* second = adam ? range.second : nullptr;
  const bool sparse = range.rows != nullptr;
  const std::uintptr_t offsets = bits(range.values) | bits(range.gradient) | bits(range.first) |
                                 bits(second) | (sparse ? range.width * sizeof(T) : 0);
  return {static_cast<T*>(range.values),
          static_cast<T*>(range.gradient),
          static_cast<T*>(range.first),
          static_cast<T*>(second),
          sparse ? range.row_count * range.width : range.count,
          range.rows,
          range.width,
          T(update.learning_rate / correction(update.beta1)),
          T(1 / std::sqrt(correction(update.beta2))),
          first_block,
          offsets % 16 == 0};
}

template <class T>
void apply_typed(Stream& stream, const Update& update) {
  const bool decoupled = update.rule == Update::Rule::adamw;
  Batch<T> batch{.adam = update.rule != Update::Rule::sgd,
                 .decay = T(decoupled ? 0 : update.weight_decay),
                 .shrink = T(decoupled ? 1 - update.learning_rate * update.weight_decay : 1),
                 .beta1 = T(update.beta1),
                 .beta2 = T(update.beta2),
                 .rest1 = T(1 - update.beta1),
                 .rest2 = T(1 - update.beta2),
                 .epsilon = T(update.epsilon)};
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
