// What a Padding means for a window. It is all in this header because ebb-onnx uses it too.
#pragma once

#include <ebb/convolution.h>

#include <algorithm>

#include "devices/primitives/primitives.h"

namespace ebb::detail {

/// The cells from the first that a window covers to its last.
inline std::int64_t span_of(const WindowAxis& axis) { return axis.dilation * (axis.size - 1) + 1; }

/// MaxPoolOptions with no gaps between its bytes, as the settings of a composite must be.
struct PoolSettings {
  explicit PoolSettings(const auto& options)
      : window(options.window),
        stride(options.stride.count() == 0 ? options.window : options.stride),
        padding(options.padding),
        ceil_mode(options.ceil_mode) {}
  Sizes window, stride;
  Padding padding;
  std::int64_t ceil_mode;
};

/// How far the last window reaches beyond the padding with ceil_mode. It must start before the
/// padding at the end does, so this may be negative.
inline std::int64_t overhang_of(const WindowAxis& axis) {
  const std::int64_t slack = axis.before + axis.input + axis.after - span_of(axis);
  if (slack <= -axis.stride) return 0;
  const std::int64_t last = (slack + axis.stride - 1) / axis.stride * axis.stride;
  return last - (last >= axis.before + axis.input ? axis.stride : 0) - slack;
}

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
