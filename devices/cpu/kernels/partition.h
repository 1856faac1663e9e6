// Dividing work among threads. A division depends on sizes and the thread count alone.
#pragma once

#include "devices/cpu/kernels/simd.h"
#include "devices/cpu/thread_pool.h"

namespace ebb::detail::EBB_ISA {

struct Span {
  Index begin = 0, end = 0;
  Index size() const { return end - begin; }
};

/// Work is counted in simple passes over one element. A multiply-add in a register tile is cheaper.
inline constexpr double multiply_add_cost = 1.0 / 8;

/// How many threads `work`, in `pieces` that cannot be divided, is worth.
inline int count_parts(int threads, Index pieces, double work) {
  constexpr double least_work = 1 << 16;  // some ten microseconds
  if (work < threads * least_work) threads = static_cast<int>(work / least_work);
  return static_cast<int>(greater(1, lesser(threads, pieces)));
}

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
