// What a Padding means for a window. It is all in this header because ebb-onnx uses it too.
#pragma once

#include <ebb/convolution.h>

#include <algorithm>

#include "devices/primitives/primitives.h"

namespace ebb::detail {

/// The cells from the first that a window covers to its last.
inline std::int64_t span_of(const WindowAxis& axis) { return axis.dilation * (axis.size - 1) + 1; }

/// The window with its padding, as axis `i` of `count` spatial axes, which has `length` cells.
inline WindowAxis with_padding(WindowAxis axis, const Padding& padding, int i, int count,
                               std::int64_t length) {
  if (padding.is_same()) {
    const std::int64_t last_start = (length - 1) / axis.stride * axis.stride;
    const std::int64_t total = std::max<std::int64_t>(last_start + span_of(axis) - length, 0);
    axis.before = total / 2;
    axis.after = total - axis.before;
  } else {
    const bool has_pairs = padding.count() == 2 * count;
    axis.before = padding[has_pairs ? 2 * i : i];
    axis.after = padding[has_pairs ? 2 * i + 1 : i];
  }
  return axis;
}

}  // namespace ebb::detail
