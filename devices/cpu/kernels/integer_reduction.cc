// Sums and extremes of i32 and i64. The loops have fixed lengths, which a compiler vectorizes.
#include "devices/cpu/simd/entry_points.h"
#include "devices/cpu/simd/partition.h"

namespace ebb::detail::EBB_ISA {
namespace {

/// The columns that are reduced together.
constexpr Index integer_strip = 512;

/// Sums are unsigned, so that they wrap around. Extremes keep the elements' type.
template <Reduction::Kind kind, class T>
struct IntegerTotals {
  using Total = std::conditional_t<kind == Reduction::Kind::sum, std::uint64_t, T>;
  static constexpr Index width = 2 * lanes<T>;

  EBB_INLINE static Total combine(Total a, Total b) {
    if constexpr (kind == Reduction::Kind::sum) return a + b;
    return (kind == Reduction::Kind::max ? a > b : a < b) ? a : b;
  }
  static Total start(T first) { return kind == Reduction::Kind::sum ? 0 : first; }

  EBB_INLINE static void take(const T* __restrict from, Total* __restrict totals, Index count) {
    Index i = 0;
    for (; i + width <= count; i += width) {
      for (int k = 0; k < width; ++k) totals[i + k] = combine(totals[i + k], from[i + k]);
    }
    for (; i < count; ++i) totals[i] = combine(totals[i], from[i]);
  }

  static Index of_row(const T* row, Index length) {
    Total total = start(row[0]), totals[width];
    Index i = 0;
    if (length >= width) {
      for (Total& one : totals) one = total;
      for (; i + width <= length; i += width) take(row + i, totals, width);
      for (const Total one : totals) total = combine(total, one);
    }
    for (; i < length; ++i) total = combine(total, row[i]);
    return static_cast<Index>(total);
  }

  static void of_columns(const T* from, Index length, Index pitch, Index columns, Index* to) {
    Total totals[integer_strip];
    for (Index j = 0; j < columns; ++j) totals[j] = start(from[j]);
    for (Index i = 0; i < length; ++i) take(from + i * pitch, totals, columns);
    for (Index j = 0; j < columns; ++j) to[j] = static_cast<Index>(totals[j]);
  }

  /// From the element `first` on.
  static void run(const void* x, Index first, Index length, Index pitch, Index columns, Index* to) {
    const T* const from = static_cast<const T*>(x) + first;
    if (pitch == 1) *to = of_row(from, length);
    if (pitch != 1) of_columns(from, length, pitch, columns, to);
  }
};

template <class T>
auto integer_routine(Reduction::Kind kind) {
  using enum Reduction::Kind;
  if (kind == sum) return &IntegerTotals<sum, T>::run;
  return kind == max ? &IntegerTotals<max, T>::run : &IntegerTotals<min, T>::run;
}

}  // namespace

void run_integer_reduction(const Reduction& reduction, const Call& call) {
  const auto run = reduction.dtype == DType::i32 ? integer_routine<std::int32_t>(reduction.kind)
                                                 : integer_routine<Index>(reduction.kind);
  const Index length = reduction.length, inner = reduction.inner;
  const Index across = divide_up(inner, integer_strip);
  const double work = 0.5 * reduction.outer * length * inner;
  parallel_for(call.pool, reduction.outer * across, 1, work, [&](Span items) {
    for (Index item = items.begin; item < items.end; ++item) {
      const Index outer = item / across, column = item % across * integer_strip;
      run(call.operands[0], outer * length * inner + column, length, inner,
          lesser(integer_strip, inner - column),
          static_cast<Index*>(call.operands[1]) + outer * inner + column);
    }
  });
}

}  // namespace ebb::detail::EBB_ISA
