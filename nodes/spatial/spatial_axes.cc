// How windows slide over the last 1, 2 or 3 axes of an operand.
#include "nodes/spatial/spatial_axes.h"

#include <algorithm>

namespace ebb::detail {

SpatialAxes::SpatialAxes(const Operand& x, int count, const char* action)
    : shape_(floating_type(x, action).shape), count_(count), action_(action), where_(x.where) {
  if (first() < 1 || first() > 2 ||
      std::find(shape_.end() - count, shape_.end(), 0) != shape_.end()) {
    constexpr std::array names{"length", "height, width", "depth, height, width"};
    fail_at(where_,
            "{0}: the operand is [channels, {1}] or [batch, channels, {1}] with at least one cell, "
            "not {2}",
            action, names.at(static_cast<std::size_t>(count - 1)), shape_);
  }
}

std::int64_t SpatialAxes::option(const Sizes& sizes, int i, const char* name,
                                 std::int64_t least) const {
  constexpr std::int64_t most = 1 << 24;
  if (sizes.count() != 1 && sizes.count() != count_) {
    fail_at(where_, "{}: the {} has {} numbers; give one, or one for each spatial axis", action_,
            name, sizes.count());
  }
  if (sizes[i] < least || sizes[i] > most) {
    fail_at(where_, "{}: the {} must be from {} to {}, not {}", action_, name, least, most,
            sizes[i]);
  }
  return sizes[i];
}

WindowAxis SpatialAxes::slide(int i, const Sizes& window, const Sizes& stride, const Sizes& padding,
                              const Sizes& dilation) const {
  WindowAxis axis{.input = size(i),
                  .size = option(window, i, "window", 1),
                  .stride = option(stride, i, "stride", 1),
                  .dilation = option(dilation, i, "dilation", 1),
                  .before = option(padding, i, "padding", 0)};
  axis.after = axis.before;
  const std::int64_t padded = axis.input + 2 * axis.before;
  if (padded < span_of(axis)) {
    fail_at(where_, "{}: the window spans {} cells, but axis {} of {} is only {} with padding",
            action_, span_of(axis), first() + i, shape_, padded);
  }
  axis.output = (padded - span_of(axis)) / axis.stride + 1;
  return axis;
}

}  // namespace ebb::detail
