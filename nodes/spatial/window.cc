// Checking the options of a window, and working out its output.
#include "nodes/spatial/window.h"

#include <algorithm>

namespace ebb::detail {

SpatialAxes::SpatialAxes(const Operand& x, int axes, const char* op_name)
    : shape(floating_type(x, op_name).shape), count(axes), action(op_name), where(x.where) {
  if (first() < 1 || first() > 2 || std::find(shape.end() - count, shape.end(), 0) != shape.end()) {
    constexpr std::array names{"length", "height, width", "depth, height, width"};
    fail_at(where,
            "{0}: {1} is [channels, {2}] or [batch, channels, {2}] with at least one cell, not {3}",
            action, count == 2 ? "an image" : "the operand", names.at(count - 1), shape);
  }
}

std::int64_t SpatialAxes::checked(std::int64_t value, const char* name, std::int64_t least) const {
  constexpr std::int64_t most = 1 << 24;
  if (value >= least && value <= most) return value;
  fail_at(where, "{}: the {} must be from {} to {}, not {}", action, name, least, most, value);
}

std::int64_t SpatialAxes::option(const Sizes& sizes, int i, const char* name,
                                 std::int64_t least) const {
  if (sizes.count() != 1 && sizes.count() != count) {
    fail_at(where, "{}: the {} has {} numbers; give one, or one for each spatial axis", action,
            name, sizes.count());
  }
  return checked(sizes[i], name, least);
}

WindowAxis SpatialAxes::window(int i, const Sizes& sizes, const Sizes& stride,
                               const Padding& padding, const Sizes& dilation) const {
  const WindowAxis axis{.size = option(sizes, i, "window", 1),
                        .stride = option(stride, i, "stride", 1),
                        .dilation = option(dilation, i, "dilation", 1)};
  if (padding.count() == 2 * count) {
    for (const int side : {2 * i, 2 * i + 1}) checked(padding[side], "padding", 0);
  } else if (!padding.is_same()) {
    option(padding, i, "padding", 0);
  }
  return with_padding(axis, padding, i, count, size(i));
}

WindowAxis SpatialAxes::slide(int i, const Sizes& sizes, const Sizes& stride,
                              const Padding& padding, const Sizes& dilation) const {
  return with_output(i, window(i, sizes, stride, padding, dilation));
}

WindowAxis SpatialAxes::with_output(int i, WindowAxis axis) const {
  axis.input = size(i);
  const std::int64_t padded = axis.before + axis.input + axis.after;
  if (padded < span_of(axis)) {
    const std::array names{"depth", "height", "width"};
    fail_at(where, "{}: the window spans {} cells, but the {} of {} is only {} with padding",
            action, span_of(axis), count == 1 ? "length" : names.at(3 - count + i), shape, padded);
  }
  axis.output = (padded - span_of(axis)) / axis.stride + 1;
  return axis;
}

WindowAxis SpatialAxes::pool(int i, const PoolSettings& settings) const {
  WindowAxis axis = window(i, settings.window, settings.stride, settings.padding, 1);
  if (std::max(axis.before, axis.after) >= axis.size) {
    fail_at(where, "{}: the padding {} must be less than the window {}", action,
            std::max(axis.before, axis.after), axis.size);
  }
  axis.input = size(i);
  if (settings.ceil_mode != 0) axis.after += std::max<std::int64_t>(overhang_of(axis), 0);
  return with_output(i, axis);
}

}  // namespace ebb::detail
