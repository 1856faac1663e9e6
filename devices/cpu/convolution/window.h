// Which cells of an image a sliding window meets.
#pragma once

#include "devices/cpu/simd/partition.h"
#include "devices/primitives/primitives.h"

namespace ebb::detail::EBB_ISA {

/// The input cell under tap `tap` of the window at `output`. It may lie in the padding.
inline Index cell_under(const WindowAxis& axis, Index output, Index tap) {
  return output * axis.stride + tap * axis.dilation - axis.before;
}

/// The i in [0, count) for which start + i * step lies in [0, limit).
inline Span steps_inside(Index start, Index step, Index count, Index limit) {
  if (start >= 0 && start + (count - 1) * step < limit) return {0, count};
  const Index begin = start >= 0 ? 0 : divide_up(-start, step);
  const Index end = start >= limit ? 0 : lesser(count, divide_up(limit - start, step));
  return begin < end ? Span{begin, end} : Span{};
}

/// The taps of the window at `output` that meet real cells.
inline Span real_taps(const WindowAxis& axis, Index output) {
  return steps_inside(cell_under(axis, output, 0), axis.dilation, axis.size, axis.input);
}

/// The outputs at which `tap` meets a real cell.
inline Span real_outputs(const WindowAxis& axis, Index tap) {
  return steps_inside(cell_under(axis, 0, tap), axis.stride, axis.output, axis.input);
}

}  // namespace ebb::detail::EBB_ISA
