// Optimizer steps, each in one pass over its buffers.
#include "devices/cpu/simd/block_copy.h"
#include "devices/cpu/simd/entry_points.h"
#include "devices/cpu/simd/partition.h"
#include "devices/cpu/simd/prefetch.h"
#include "devices/primitives/update_rule.h"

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
    for (const void* array :
         {range.values, range.gradient, range.first, range.second, range.third}) {
      if (!array || i + 2 >= end) continue;
      fetch_row(static_cast<const T*>(array) + range.rows[i + 2] * width, width);
    }
    step_run(range.rows[i] * width, width);
    fill(static_cast<T*>(range.gradient) + range.rows[i] * width, width, T{});
  }
}

struct VectorMath {
  template <class V>
  EBB_INLINE static V root(V x) {
    return sqrt(x);
  }
};

/// `plain` promises two moments and no clipping, variant or decay through the gradient. The tests
/// for those would make the usual Adam a third slower.
template <class T, Update::Rule rule, bool plain = false>
[[gnu::flatten]] void step_range(const Update& update, const Update::Range& range, Span span) {
  T* values = static_cast<T*>(range.values);
  const T* gradient = static_cast<const T*>(range.gradient);
  T* first = static_cast<T*>(range.first);
  T* second = static_cast<T*>(range.second);
  T* third = plain ? nullptr : static_cast<T*>(range.third);
  const UpdateConstants<T> constants = update_constants<T>(update);
  const UpdateRates<T> rates = update_rates<T>(update, range.step);
  for_each_updated<T>(range, span, [=](Index i, auto count) {
    UpdateConstants<T> known = constants;
    if (plain) {
      known.limit = known.decay = 0;
      known.variant = false;
    }
    const auto read = [=](const T* from) {
      return plain || from ? load(from + i, count) : Vector<T>{};
    };
    Weight<Vector<T>> weight{load(values + i, count), read(first), read(second),
                             plain ? Vector<T>{} : read(third)};
    apply_rule<VectorMath>(rule, known, rates, load(gradient + i, count), weight);
    store(values + i, weight.value, count);
    if (plain || first) store(first + i, weight.first, count);
    if (plain || second) store(second + i, weight.second, count);
    if (!plain && third) store(third + i, weight.third, count);
  });
}

template <class T>
void step_range(const Update& update, const Update::Range& range, Span span) {
  using enum Update::Rule;
  switch (update.rule) {
    case sgd: return step_range<T, sgd>(update, range, span);
    case adam:
    case adamw: {
      const UpdateConstants<T> constants = update_constants<T>(update);
      const bool plain = constants.limit == 0 && constants.decay == 0 && !constants.variant &&
                         range.first && range.second;
      return plain ? step_range<T, adam, true>(update, range, span)
                   : step_range<T, adam>(update, range, span);
    }
    case adagrad: return step_range<T, adagrad>(update, range, span);
    case adadelta: return step_range<T, adadelta>(update, range, span);
    case rmsprop: return step_range<T, rmsprop>(update, range, span);
    case track: return step_range<T, track>(update, range, span);
  }
}

}  // namespace

template <class T>
void run_update(const Update& update, ThreadPool& pool) {
  Index total = 0;
  for (const Update::Range& range : update.ranges) total += range.updated_count();
  parallel_for(pool, total, 64, 2.0 * total, [&](Span own) {
    // From the end, in pieces: a gradient's last part is still in the cache, and the next step
    // starts with a weight's first.
    Index start = total;
    for (std::size_t i = update.ranges.size(); i-- > 0;) {
      const Update::Range& range = update.ranges[i];
      start -= range.updated_count();
      const Span span{greater(own.begin - start, 0),
                      lesser(own.end - start, range.updated_count())};
      const Index piece = range.rows ? span.size() : round_up(greater(span.size() / 16, 1), 8192);
      for (Index end = span.end; end > span.begin;) {
        const Index begin = span.begin + (end - span.begin - 1) / piece * piece;
        step_range<T>(update, range, {begin, end});
        end = begin;
      }
    }
  });
}

template void run_update<float>(const Update&, ThreadPool&);
template void run_update<double>(const Update&, ThreadPool&);

}  // namespace ebb::detail::EBB_ISA
