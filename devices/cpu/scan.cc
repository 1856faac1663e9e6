// Running sums.
#include <algorithm>

#include "devices/cpu/routines.h"
#include "devices/cpu/thread_pool.h"

namespace ebb::detail {
namespace {

/// Takes a strip of neighbouring columns at a time, so that memory is read by whole lines.
template <class T>
void run_scan(const Scan& scan, const Call& call) {
  constexpr std::int64_t strip = 64;
  const std::int64_t strips = (scan.inner + strip - 1) / strip;
  const auto work = static_cast<double>(4 * scan.length * std::min(scan.inner, strip));
  for_each_item(call.pool, scan.outer * strips, work, [&](std::int64_t item, int /*part*/) {
    const std::int64_t first = item % strips * strip, width = std::min(strip, scan.inner - first);
    if (scan.inner == 1) {  // The total then stays in a register.
      const T* x = static_cast<const T*>(call.operands[0]) + item * scan.length;
      T* y = static_cast<T*>(call.operands[1]) + item * scan.length;
      double total = 0;
      for (std::int64_t step = 0; step < scan.length; ++step) {
        const std::int64_t along = scan.backwards ? scan.length - 1 - step : step;
        y[along] = static_cast<T>(total += x[along]);
      }
      return;
    }
    double totals[strip];
    std::fill_n(totals, width, 0.0);
    for (std::int64_t step = 0; step < scan.length; ++step) {
      const std::int64_t along = scan.backwards ? scan.length - 1 - step : step;
      const std::int64_t start = (item / strips * scan.length + along) * scan.inner + first;
      const T* x = static_cast<const T*>(call.operands[0]) + start;
      T* y = static_cast<T*>(call.operands[1]) + start;
      for (std::int64_t i = 0; i < width; ++i) y[i] = static_cast<T>(totals[i] += x[i]);
    }
  });
}

}  // namespace

Routine<Scan> Routines::find(const Scan& primitive) {
  return {primitive.dtype == DType::f64 ? run_scan<double> : run_scan<float>};
}

}  // namespace ebb::detail
