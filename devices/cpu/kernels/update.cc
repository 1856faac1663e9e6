// Optimizer steps, each in one pass over its buffers.
#include "devices/cpu/kernels/block_copy.h"
#include "devices/cpu/kernels/kernels.h"
#include "devices/cpu/kernels/partition.h"
#include "devices/cpu/kernels/prefetch.h"

namespace ebb::detail::EBB_ISA {
namespace {

/// Calls step(i, count) for the vectors of a part of a range: of its elements, or of its rows.
template <class T, class Step>
void for_each_updated(const Update::Range& range, Span part, const Step& step) {
  const auto step_run = [&](Index first, Index size) {
    for_each_vector<T>(size, [=](Index i, auto count) { step(first + i, count); });
  };
  if (!range.rows) return step_run(part.begin, part.size());
  // A row belongs to the part that has its first element.
  const Index width = range.width, end = divide_up(part.end, width);
  for (Index i = divide_up(part.begin, width); i < end; ++i) {
    for (const void* array : {range.values, range.gradient, range.first, range.second}) {
      if (!array || i + 2 >= end) continue;
      fetch_row(static_cast<const T*>(array) + range.rows[i + 2] * width, width);
    }
    step_run(range.rows[i] * width, width);
    fill(static_cast<T*>(range.gradient) + range.rows[i] * width, width, T{});
  }
}

template <class T>
void step_sgd(const Update& update, const Update::Range& range, Span span) {
  T* values = static_cast<T*>(range.values);
  const T* gradient = static_cast<const T*>(range.gradient);
  T* momentum = static_cast<T*>(range.first);
  const T rate = update.learning_rate, decay = update.weight_decay, beta = update.beta1;
  for_each_updated<T>(range, span, [=](Index i, auto count) {
    const Vector<T> value = load(values + i, count);
    Vector<T> direction = load(gradient + i, count);
    if (decay != 0) direction += decay * value;
    if (momentum) {
      direction += beta * load(momentum + i, count);
      store(momentum + i, direction, count);
    }
    store(values + i, value - rate * direction, count);
  });
}

template <class T>
void step_adam(const Update& update, const Update::Range& range, Span span) {
  T* values = static_cast<T*>(range.values);
  const T* gradient = static_cast<const T*>(range.gradient);
  T* means = static_cast<T*>(range.first);
  T* squares = static_cast<T*>(range.second);

  const bool decoupled = update.rule == Update::Rule::adamw, decays = update.weight_decay != 0;
  const T decay = update.weight_decay, shrink = 1 - update.learning_rate * update.weight_decay;
  const T beta1 = update.beta1, rest1 = 1 - update.beta1;
  const T beta2 = update.beta2, rest2 = 1 - update.beta2;
  const auto step = static_cast<double>(range.step);
  const T rate = update.learning_rate / (1 - std::pow(update.beta1, step));
  const T correction = 1 / std::sqrt(1 - std::pow(update.beta2, step));
  const T epsilon = update.epsilon;

  for_each_updated<T>(range, span, [=](Index i, auto count) {
    Vector<T> value = load(values + i, count), slope = load(gradient + i, count);
    if (decays && decoupled) value *= shrink;
    if (decays && !decoupled) slope += decay * value;
    const Vector<T> mean = beta1 * load(means + i, count) + rest1 * slope;
    const Vector<T> square = beta2 * load(squares + i, count) + rest2 * slope * slope;
    store(means + i, mean, count);
    store(squares + i, square, count);
    store(values + i, value - rate * mean / (square_root(square) * correction + epsilon), count);
  });
}

Index updated_count(const Update::Range& range) {
  return range.rows ? range.row_count * range.width : range.count;
}

}  // namespace

template <class T>
void run_update(const Update& update, ThreadPool& pool) {
  Index total = 0;
  for (const Update::Range& range : update.ranges) total += updated_count(range);
  parallel_for(pool, total, 64, 2.0 * total, [&](Span own) {
    Index start = 0;
    for (const Update::Range& range : update.ranges) {
      const Span span{greater(own.begin - start, 0), lesser(own.end - start, updated_count(range))};
      start += updated_count(range);
      if (span.size() <= 0) continue;
      if (update.rule == Update::Rule::sgd) step_sgd<T>(update, range, span);
      if (update.rule != Update::Rule::sgd) step_adam<T>(update, range, span);
    }
  });
}

template void run_update<float>(const Update&, ThreadPool&);
template void run_update<double>(const Update&, ThreadPool&);

}  // namespace ebb::detail::EBB_ISA
