// Sorting rows, or finding their first few elements.
#include <algorithm>
#include <cmath>

#include "devices/cpu/routines.h"
#include "devices/cpu/thread_pool.h"

namespace ebb::detail {
namespace {

template <class T>
struct SortEntry {
  T value;
  std::int64_t position;
};

template <class T>
std::size_t sort_workspace(const Sort& sort, int threads) {
  return static_cast<std::size_t>(std::min<std::int64_t>(threads, sort.rows) * sort.length) *
         sizeof(SortEntry<T>);
}

template <class T>
void run_sort(const Sort& sort, const Call& call) {
  using Entry = SortEntry<T>;
  // Positions break ties, since std::stable_sort would allocate.
  const auto precedes = [descending = sort.descending](const Entry& a, const Entry& b) {
    if (a.value < b.value) return !descending;
    if (b.value < a.value) return descending;
    if (std::isnan(a.value) != std::isnan(b.value)) return std::isnan(a.value) == descending;
    return a.position < b.position;
  };
  const double work = 32.0 * static_cast<double>(sort.length);
  for_each_item(call.pool, sort.rows, work, [&](std::int64_t row, int part) {
    Entry* entries = static_cast<Entry*>(call.workspace) + part * sort.length;
    for (std::int64_t i = 0, at = row * sort.length; i < sort.length; ++i, ++at) {
      entries[i] = {static_cast<const T*>(call.operands[0])[at], i};
    }
    if (sort.needs_only_last) {
      std::nth_element(entries, entries + sort.count - 1, entries + sort.length, precedes);
    } else if (sort.count < sort.length / 8) {
      std::partial_sort(entries, entries + sort.count, entries + sort.length, precedes);
    } else {
      std::sort(entries, entries + sort.length, precedes);
    }
    std::int64_t* positions = static_cast<std::int64_t*>(call.operands[1]) + row * sort.count;
    for (std::int64_t i = 0; i < sort.count; ++i) positions[i] = entries[i].position;
  });
}

template <class T>
constexpr Routine<Sort> sort_routine{run_sort<T>, sort_workspace<T>};

}  // namespace

Routine<Sort> Routines::find(const Sort& primitive) {
  if (primitive.dtype == DType::i64) return sort_routine<std::int64_t>;
  return primitive.dtype == DType::f64 ? sort_routine<double> : sort_routine<float>;
}

}  // namespace ebb::detail
