// Sorting rows, or finding their first few elements.
#include <algorithm>
#include <cmath>

#include "devices/cpu/routines.h"
#include "devices/cpu/shares.h"

namespace ebb::detail {
namespace {

struct SortEntry {
  double value;
  std::int64_t position;
};

std::size_t sort_workspace(const Sort& sort, int threads) {
  return static_cast<std::size_t>(std::min<std::int64_t>(threads, sort.rows) * sort.length) *
         sizeof(SortEntry);
}

void run_sort(const Sort& sort, const Call& call) {
  // Positions break ties, since std::stable_sort would allocate.
  const auto precedes = [descending = sort.descending](const SortEntry& a, const SortEntry& b) {
    if (a.value < b.value) return !descending;
    if (b.value < a.value) return descending;
    if (std::isnan(a.value) != std::isnan(b.value)) return std::isnan(a.value) == descending;
    return a.position < b.position;
  };
  const double work = 32.0 * static_cast<double>(sort.length);
  for_each_item(call.pool, sort.rows, work, [&](std::int64_t row, int part) {
    SortEntry* entries = static_cast<SortEntry*>(call.workspace) + part * sort.length;
    for (std::int64_t i = 0, at = row * sort.length; i < sort.length; ++i, ++at) {
      entries[i] = {sort.dtype == DType::f64 ? static_cast<const double*>(call.operands[0])[at]
                                             : static_cast<const float*>(call.operands[0])[at],
                    i};
    }
    if (sort.count < sort.length / 8) {
      std::partial_sort(entries, entries + sort.count, entries + sort.length, precedes);
    } else {
      std::sort(entries, entries + sort.length, precedes);
    }
    std::int64_t* positions = static_cast<std::int64_t*>(call.operands[1]) + row * sort.count;
    for (std::int64_t i = 0; i < sort.count; ++i) positions[i] = entries[i].position;
  });
}

}  // namespace

Routine<Sort> Routines::find(const Sort& /*primitive*/) { return {run_sort, sort_workspace}; }

}  // namespace ebb::detail
