// Dividing work among threads. A division depends on sizes and the thread count alone.
#pragma once

#include "devices/cpu/simd/simd.h"
#include "devices/cpu/thread_pool.h"

namespace ebb::detail::EBB_ISA {

struct Span {
  Index begin = 0, end = 0;
  Index size() const { return end - begin; }
};

/// One of `parts` nearly equal shares of [0, count), cut at multiples of `unit`.
inline Span share(Index count, Index parts, Index part, Index unit = 1) {
  if (parts == 1) return {0, count};
  const Index units = divide_up(count, unit), each = units / parts, extra = units % parts;
  const auto start = [&](Index i) { return lesser(count, (i * each + lesser(i, extra)) * unit); };
  return {start(part), start(part + 1)};
}

/// Calls body(span) for shares of [0, count), on as many threads as `work` is worth.
template <class Body>
void parallel_for(ThreadPool& pool, Index count, Index unit, double work, const Body& body) {
  const int parts = count_parts(pool.threads(), divide_up(count, unit), work);
  pool.run(parts, [&](int part) { body(share(count, parts, part, unit)); });
}

/// Elements rounded up to whole cache lines, for carving up a workspace.
template <class T>
constexpr Index whole_lines(Index count) {
  return round_up(count, 64 / sizeof(T));
}

}  // namespace ebb::detail::EBB_ISA
