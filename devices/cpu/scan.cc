// Running sums and products.
#include <algorithm>

#include "devices/cpu/routines.h"
#include "devices/cpu/thread_pool.h"

namespace ebb::detail {
namespace {

/// Takes a strip of neighbouring columns at a time, so that memory is read by whole lines.
template <class T, Scan::Kind kind>
void run_scan(const Scan& scan, const Call& call) {
  constexpr std::int64_t strip = 64;
  constexpr double start = kind == Scan::Kind::product ? 1 : 0;
  const std::int64_t strips = (scan.inner + strip - 1) / strip;
  const auto work = static_cast<double>(4 * scan.length * std::min(scan.inner, strip));
  const T* x = static_cast<const T*>(call.operands[0]);
  const T* factors = static_cast<const T*>(call.operands[1]);
  T* y = static_cast<T*>(call.operands[kind == Scan::Kind::weighted_sum ? 2 : 1]);
  const auto advance = [=](double& total, std::int64_t at) {
    if (kind == Scan::Kind::weighted_sum) total = factors[at] == 0 ? 0 : factors[at] * total;
    y[at] = static_cast<T>(total = kind == Scan::Kind::product ? total * x[at] : total + x[at]);
  };
  for_each_item(call.pool, scan.outer * strips, work, [&](std::int64_t item, int /*part*/) {
    const std::int64_t first = item % strips * strip, width = std::min(strip, scan.inner - first);
    const std::int64_t pitch = scan.backwards ? -scan.inner : scan.inner;
    std::int64_t at =
        (item / strips * scan.length + (scan.backwards ? scan.length - 1 : 0)) * scan.inner + first;
    if (scan.inner == 1) {  // The total then stays in a register.
      double total = start;
      for (std::int64_t step = 0; step < scan.length; ++step, at += pitch) advance(total, at);
      return;
    }
    double totals[strip];
    std::fill_n(totals, width, start);
    for (std::int64_t step = 0; step < scan.length; ++step, at += pitch) {
      for (std::int64_t i = 0; i < width; ++i) advance(totals[i], at + i);
    }
  });
}

template <class T>
Routine<Scan> scan_routine(Scan::Kind kind) {
  if (kind == Scan::Kind::sum) return {run_scan<T, Scan::Kind::sum>};
  return {kind == Scan::Kind::product ? run_scan<T, Scan::Kind::product>
                                      : run_scan<T, Scan::Kind::weighted_sum>};
}

}  // namespace

Routine<Scan> Routines::find(const Scan& primitive) {
  return (primitive.dtype == DType::f64 ? scan_routine<double>
                                        : scan_routine<float>)(primitive.kind);
}

}  // namespace ebb::detail
