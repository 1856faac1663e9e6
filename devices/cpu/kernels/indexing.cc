// Gathering rows by index, and adding them back.
#include "devices/cpu/simd/block_copy.h"
#include "devices/cpu/simd/entry_points.h"
#include "devices/cpu/simd/partition.h"
#include "devices/cpu/simd/prefetch.h"

namespace ebb::detail::EBB_ISA {
namespace {

Index index_at(const Indexing& indexing, const void* indices, Index position) {
  if (indexing.index_type == DType::i32) return static_cast<const std::int32_t*>(indices)[position];
  return static_cast<const std::int64_t*>(indices)[position];
}

/// Starts on the row of a table that a later pick names, since such rows are seldom cached.
template <class T>
EBB_INLINE void fetch_later_row(const Indexing& indexing, const void* indices, Index pick,
                                const T* whole) {
  constexpr Index distance = 4;
  if (indexing.outer > 1 || pick + distance >= indexing.count) return;
  const Index index = index_at(indexing, indices, pick + distance);
  if (index < 0 || index >= indexing.length) return;
  fetch_row(whole + index * indexing.inner, indexing.inner);
}

template <class T>
void gather(const Indexing& indexing, const Call& call) {
  const T* whole = static_cast<const T*>(call.operands[0]);
  T* picked = static_cast<T*>(call.operands[2]);
  const Index inner = indexing.inner, picks = indexing.outer * indexing.count;
  parallel_for(call.pool, picks, 1, 1.0 * picks * inner, [&](Span span) {
    for (Index pick = span.begin; pick < span.end; ++pick) {
      const Index index = index_at(indexing, call.operands[1], pick);
      fetch_later_row(indexing, call.operands[1], pick, whole);
      if (index < 0 || index >= indexing.length) {
        fill(picked + pick * inner, inner, T{});
      } else {
        const Index row = pick / indexing.count * indexing.length + index;
        copy_row(whole + row * inner, picked + pick * inner, inner);
      }
    }
  });
}

/// Each thread owns some rows of the result, so every sum is taken in the order of the indices.
template <class T>
void scatter_add(const Indexing& indexing, const Call& call) {
  const T* picked = static_cast<const T*>(call.operands[0]);
  T* whole = static_cast<T*>(call.operands[2]);
  const Index inner = indexing.inner, length = indexing.length;
  const Index cleared = indexing.accumulate ? 0 : length;
  const double work = 1.0 * indexing.outer * (cleared + indexing.count) * inner;
  parallel_for(call.pool, indexing.outer * length, 1, work, [&](Span rows) {
    if (!indexing.accumulate) fill(whole + rows.begin * inner, rows.size() * inner, T{});
    for (Index outer = rows.begin / length; outer * length < rows.end; ++outer) {
      for (Index pick = outer * indexing.count; pick < (outer + 1) * indexing.count; ++pick) {
        const Index index = index_at(indexing, call.operands[1], pick);
        if (index < 0 || index >= length) continue;
        const Index row = outer * length + index;
        if (row < rows.begin || row >= rows.end) continue;
        fetch_later_row<T>(indexing, call.operands[1], pick, whole);
        add_row(picked + pick * inner, whole + row * inner, inner);
      }
    }
  });
}

}  // namespace

template <class T>
void run_indexing(const Indexing& indexing, const Call& call) {
  if (indexing.kind == Indexing::Kind::gather) return gather<T>(indexing, call);
  scatter_add<T>(indexing, call);
}

template void run_indexing<float>(const Indexing&, const Call&);
template void run_indexing<double>(const Indexing&, const Call&);

}  // namespace ebb::detail::EBB_ISA
