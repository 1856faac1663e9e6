// Gathering rows by index, and adding them back.
#include "devices/cpu/simd/block_copy.h"
#include "devices/cpu/simd/entry_points.h"
#include "devices/cpu/simd/partition.h"
#include "devices/cpu/simd/prefetch.h"
#include "devices/cpu/simd/row_reduction.h"

namespace ebb::detail::EBB_ISA {
namespace {

/// Starts on the row of a table that a later pick names, since such rows are seldom cached.
template <class T, class I>
EBB_INLINE void fetch_later_row(const Indexing& indexing, const I* list, Index pick,
                                const T* table) {
  constexpr Index distance = 4;
  if (pick + distance >= indexing.count) return;
  const Index index = list[pick + distance];
  if (index >= 0 && index < indexing.length)
    fetch_row(table + index * indexing.inner, indexing.inner);
}

/// `is_single` says that a row is one element.
template <class T, class I, bool is_single>
void gather(const Indexing& indexing, const Call& call) {
  const Index inner = indexing.inner, length = indexing.length, count = indexing.count;
  parallel_for(
      call.pool, indexing.outer * count, 1, 1.0 * indexing.outer * count * inner, [&](Span span) {
        for (Index outer = span.begin / count; outer * count < span.end; ++outer) {
          const T* table = static_cast<const T*>(call.operands[0]) + outer * length * inner;
          const I* list =
              static_cast<const I*>(call.operands[1]) + outer / indexing.sharers * count;
          T* picked = static_cast<T*>(call.operands[2]) + outer * count * inner;
          const Index end = lesser(count, span.end - outer * count);
          for (Index pick = greater(0, span.begin - outer * count); pick < end; ++pick) {
            const Index index = list[pick];
            const bool is_outside = index < 0 || index >= length;
            if constexpr (is_single) {
              picked[pick] = is_outside ? T{} : table[index];
            } else if (is_outside) {
              fill(picked + pick * inner, inner, T{});
            } else {
              fetch_later_row(indexing, list, pick, table);
              copy_row(table + index * inner, picked + pick * inner, inner);
            }
          }
        }
      });
}

/// Each thread owns some rows of the result, so every sum is taken in the order of the indices.
template <class T, class I, bool is_single, class Combine = Sum>
void scatter(const Indexing& indexing, const Call& call) {
  const Index inner = indexing.inner, length = indexing.length, count = indexing.count;
  const double work = 1.0 * indexing.outer * ((indexing.accumulate ? 0 : length) + count) * inner;
  parallel_for(call.pool, indexing.outer * length, 1, work, [&](Span rows) {
    for (Index outer = rows.begin / length; outer * length < rows.end; ++outer) {
      const T* picked = static_cast<const T*>(call.operands[0]) + outer * count * inner;
      const I* list = static_cast<const I*>(call.operands[1]) + outer / indexing.sharers * count;
      T* table = static_cast<T*>(call.operands[2]) + outer * length * inner;
      const Span own{greater(0, rows.begin - outer * length),
                     lesser(length, rows.end - outer * length)};
      if (!indexing.accumulate)
        fill(table + own.begin * inner, own.size() * inner, T(Combine::identity));
      for (Index pick = 0; pick < count; ++pick) {
        const Index index = list[pick];
        if (index < own.begin || index >= own.end) continue;
        if constexpr (is_single && std::is_same_v<Combine, Sum>) {
          table[index] += picked[pick];
        } else if constexpr (is_single) {
          table[index] = Combine{}(broadcast(table[index]), broadcast(picked[pick]))[0];
        } else {
          fetch_later_row<T>(indexing, list, pick, table);
          T* const to = table + index * inner;
          for_each_vector<T>(inner, [=](Index i, auto size) {
            store(to + i, Combine{}(load(to + i, size), load(picked + pick * inner + i, size)),
                  size);
          });
        }
      }
    }
  });
}

/// Whether one list serves for all, and takes every position from the last to the first.
template <class I>
bool is_reversal(const Indexing& indexing, const I* list) {
  const Index count = indexing.count;
  if (indexing.sharers != indexing.outer || count != indexing.length || indexing.accumulate)
    return false;
  Index pick = 0;
  while (pick < count && list[pick] == count - 1 - pick) ++pick;
  return pick == count;
}

/// What such a list does, whichever way it is used.
template <class T>
void reverse(const Indexing& indexing, const Call& call) {
  const Index length = indexing.length, inner = indexing.inner, rows = indexing.outer * length;
  const T* const from = static_cast<const T*>(call.operands[0]);
  T* const to = static_cast<T*>(call.operands[2]);
  parallel_for(call.pool, rows, 1, 1.0 * rows * inner, [=](Span span) {
    for (Index start = span.begin / length * length; start < span.end; start += length) {
      const Index mirror = 2 * start + length - 1, end = lesser(start + length, span.end);
      Index row = greater(start, span.begin);
      for (; inner == 1 && row + lanes<T> <= end; row += lanes<T>) {
        const Vector<T> run = load(from + mirror - row - (lanes<T> - 1));
        store(to + row, shuffle(run, run, [](int lane) { return lanes<T> - 1 - lane; }));
      }
      for (; inner == 1 && row < end; ++row) to[row] = from[mirror - row];
      for (; row < end; ++row) copy_row(from + (mirror - row) * inner, to + row * inner, inner);
    }
  });
}

template <class T, class I>
void run_with(const Indexing& indexing, const Call& call) {
  if (is_reversal(indexing, static_cast<const I*>(call.operands[1])))
    return reverse<T>(indexing, call);
  if (indexing.kind == Indexing::Kind::scatter_max)
    return (indexing.inner == 1 ? scatter<T, I, true, Maximum>
                                : scatter<T, I, false, Maximum>)(indexing, call);
  const bool gathers = indexing.kind == Indexing::Kind::gather;
  if (indexing.inner == 1)
    return (gathers ? gather<T, I, true> : scatter<T, I, true>)(indexing, call);
  (gathers ? gather<T, I, false> : scatter<T, I, false>)(indexing, call);
}

}  // namespace

template <class T>
void run_indexing(const Indexing& indexing, const Call& call) {
  (indexing.index_type == DType::i32 ? run_with<T, std::int32_t> : run_with<T, Index>)(indexing,
                                                                                       call);
}

template void run_indexing<float>(const Indexing&, const Call&);
template void run_indexing<double>(const Indexing&, const Call&);

}  // namespace ebb::detail::EBB_ISA
