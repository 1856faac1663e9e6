// Single passes over flat buffers: blends, moves of rows and sums of squares.
#include "devices/cpu/simd/entry_points.h"
#include "devices/cpu/simd/partition.h"

namespace ebb::detail::EBB_ISA {
namespace {

/// In f64, where no square of an f32 overflows.
template <class T>
double sum_of_squares(const T* from, Index size) {
  constexpr int width = lanes<double>, chains = 4;
  Vector<double> sums[chains] = {};
  Index i = 0;
  for (; i + chains * width <= size; i += chains * width) {
    EBB_UNROLL for (Index chain = 0; chain < chains; ++chain) {
      const T* at = from + i + chain * width;
      const Vector<double> x = generate<double>([at](int lane) { return double{at[lane]}; });
      sums[chain] += x * x;
    }
  }
  double sum = fold(sums[0] + sums[1] + sums[2] + sums[3], [](auto a, auto b) { return a + b; });
  for (; i < size; ++i) sum += double{from[i]} * from[i];
  return sum;
}

template <class T>
void blend_run(T* to, const T* from, Index size, T keep, T weight) {
  for_each_vector<T>(size, [=](Index i, auto count) {
    const Vector<T> term = weight * load(from + i, count);
    store(to + i, keep == 0 ? term : keep * load(to + i, count) + term, count);
  });
}

/// Visits `span` of a range, one row at a time if it has rows. A position is `packed` among the
/// visited elements, and `spread` in the table that the rows belong to.
template <class T>
void sweep_part(const FlatSweep& sweep, const FlatSweep::Range& range, Span span, int part) {
  T* to = static_cast<T*>(range.to);
  T* from = static_cast<T*>(range.from);
  for (Index packed = span.begin; packed < span.end;) {
    const Index column = range.rows ? packed % range.width : 0;
    const Index size = lesser(span.end - packed, range.rows ? range.width - column : span.end);
    const Index spread =
        range.rows ? range.rows[packed / range.width] * range.width + column : packed;
    const std::size_t bytes = size * sizeof(T);
    if (sweep.kind == FlatSweep::Kind::blend) {
      blend_run<T>(to + packed, from + packed, size, sweep.keep, sweep.weight);
    } else if (sweep.kind == FlatSweep::Kind::square_sum) {
      sweep.sums[part] += sum_of_squares(from + spread, size);
    } else if (sweep.kind == FlatSweep::Kind::scatter) {
      std::memcpy(to + spread, from + packed, bytes);
    } else {
      std::memcpy(to + packed, from + spread, bytes);
      if (sweep.kind == FlatSweep::Kind::take) std::memset(from + spread, 0, bytes);
    }
    packed += size;
  }
}

}  // namespace

template <class T>
void run_sweep(const FlatSweep& sweep, ThreadPool& pool) {
  Index total = 0;
  for (const FlatSweep::Range& range : sweep.ranges) total += range.count;
  const int parts =
      count_parts(pool.threads(), lesser(divide_up(total, 64), FlatSweep::partial_sums),
                  static_cast<double>(total));
  pool.run(parts, [&](int part) {
    const Span own = share(total, parts, part, 64);
    Index start = 0;
    for (const FlatSweep::Range& range : sweep.ranges) {
      const Span span{greater(own.begin - start, 0), lesser(own.end - start, range.count)};
      sweep_part<T>(sweep, range, span, part);
      start += range.count;
    }
  });
}

template void run_sweep<float>(const FlatSweep&, ThreadPool&);
template void run_sweep<double>(const FlatSweep&, ThreadPool&);

}  // namespace ebb::detail::EBB_ISA
