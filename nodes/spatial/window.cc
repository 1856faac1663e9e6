// The geometry that convolution and pooling share.
#include "nodes/spatial/window.h"

#include <algorithm>

namespace ebb::detail {
namespace {

Shape images(Shape like, std::int64_t channels, std::int64_t height, std::int64_t width) {
  like[-3] = channels;
  like[-2] = height;
  like[-1] = width;
  return like;
}

}  // namespace

Window slide(const char* action, const Operand& image, Size2d size, Size2d stride, Size2d dilation,
             const Padding& padding) {
  const Shape& shape = type_of(image, action).shape;
  if ((shape.rank() != 3 && shape.rank() != 4) || shape[-2] == 0 || shape[-1] == 0) {
    fail_at(image.where,
            "{}: an image is [channels, height, width] or [batch, channels, height, "
            "width] with at least one cell, not {}",
            action, shape);
  }
  const auto checked = [&](const char* name, std::int64_t value, std::int64_t least) {
    constexpr std::int64_t most = 1 << 24;
    if (value < least || value > most) {
      fail_at(image.where, "{}: the {} must be from {} to {}, not {}", action, name, least, most,
              value);
    }
    return value;
  };
  Window window;
  for (std::size_t i = 0; i < 2; ++i) {
    WindowAxis& axis = window[i];
    axis.input = shape[static_cast<int>(i) - 2];
    axis.size = checked("window", size[i], 1);
    axis.stride = checked("stride", stride[i], 1);
    axis.dilation = checked("dilation", dilation[i], 1);
    axis.before = checked("padding", padding.before(i), 0);
    axis.after = checked("padding", padding.after(i), 0);
    const std::int64_t span = span_of(axis);
    if (padding.is_same()) {
      const std::int64_t last_start = (axis.input - 1) / axis.stride * axis.stride;
      const std::int64_t total = std::max<std::int64_t>(last_start + span - axis.input, 0);
      axis.before = total / 2;
      axis.after = total - axis.before;
    }
    const std::int64_t padded = axis.before + axis.input + axis.after;
    if (padded < span) {
      fail_at(image.where,
              "{}: the window spans {} cells, but the {} of {} is only {} with padding", action,
              span, i == 0 ? "height" : "width", shape, padded);
    }
    axis.output = (padded - span) / axis.stride + 1;
  }
  return window;
}

Shape input_images(const Shape& like, std::int64_t channels, const Window& window) {
  return images(like, channels, window[0].input, window[1].input);
}

Shape output_images(const Shape& like, std::int64_t channels, const Window& window) {
  return images(like, channels, window[0].output, window[1].output);
}

}  // namespace ebb::detail
