// Sorting rows, or finding their first few elements.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

#include "devices/cpu/routines.h"
#include "devices/cpu/thread_pool.h"

namespace ebb::detail {
namespace {

/// Positions break ties, since std::stable_sort would allocate.
struct SortEntry {
  std::uint64_t key;
  std::int64_t position;
  bool operator<(const SortEntry& other) const {
    return key != other.key ? key < other.key : position < other.position;
  }
};

/// Keys are in the order of their numbers. Both zeros have one key, and every NaN the greatest.
template <class T>
std::uint64_t sort_key(T value) {
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  constexpr Bits sign = ~(~Bits{0} >> 1);
  const auto bits = std::bit_cast<Bits>(value);
  if (std::is_integral_v<T>) return bits ^ sign;
  if (std::isnan(value)) return ~Bits{0};
  return (bits & sign) != 0 ? Bits{0} - bits : bits | sign;
}

/// A radix sort, which skips the bytes that all keys share. Gives the one of the two arrays that
/// holds the result.
SortEntry* sort_by_bytes(std::span<SortEntry> entries, SortEntry* spare) {
  std::uint64_t differing = 0;
  for (const SortEntry& entry : entries) differing |= entry.key ^ entries[0].key;
  for (int shift = 0; shift < 64; shift += 8) {
    if ((differing >> shift & 0xFF) == 0) continue;
    std::array<std::int64_t, 256> starts{};
    for (const SortEntry& entry : entries) ++starts[entry.key >> shift & 0xFF];
    std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), std::int64_t{0});
    for (const SortEntry& entry : entries) spare[starts[entry.key >> shift & 0xFF]++] = entry;
    entries = {std::exchange(spare, entries.data()), entries.size()};
  }
  return entries.data();
}

/// Puts the first `sort.count` in order, and gives where they start. There is room for two rows.
const SortEntry* order_entries(const Sort& sort, SortEntry* entries) {
  SortEntry* const end = entries + sort.length;
  if (sort.needs_only_last) {
    std::nth_element(entries, entries + sort.count - 1, end);
  } else if (sort.count <= sort.length / 32) {
    std::partial_sort(entries, entries + sort.count, end);
  } else if (sort.length < 96) {
    std::sort(entries, end);
  } else {
    return sort_by_bytes({entries, end}, end);
  }
  return entries;
}

std::size_t sort_workspace(const Sort& sort, int threads) {
  return static_cast<std::size_t>(std::min<std::int64_t>(threads, sort.rows) * 2 * sort.length) *
         sizeof(SortEntry);
}

template <class T>
void run_sort(const Sort& sort, const Call& call) {
  const std::uint64_t reversal = sort.descending ? ~std::uint64_t{0} : 0;
  const double work = 32.0 * static_cast<double>(sort.length);
  for_each_item(call.pool, sort.rows, work, [&](std::int64_t row, int part) {
    SortEntry* entries = static_cast<SortEntry*>(call.workspace) + 2 * sort.length * part;
    const T* x = static_cast<const T*>(call.operands[0]) + row * sort.length;
    for (std::int64_t i = 0; i < sort.length; ++i) entries[i] = {sort_key(x[i]) ^ reversal, i};
    const SortEntry* ordered = order_entries(sort, entries);
    std::int64_t* positions = static_cast<std::int64_t*>(call.operands[1]) + row * sort.count;
    for (std::int64_t i = 0; i < sort.count; ++i) positions[i] = ordered[i].position;
  });
}

}  // namespace

Routine<Sort> Routines::find(const Sort& primitive) {
  if (primitive.dtype == DType::i64) return {run_sort<std::int64_t>, sort_workspace};
  return {primitive.dtype == DType::f64 ? run_sort<double> : run_sort<float>, sort_workspace};
}

}  // namespace ebb::detail
