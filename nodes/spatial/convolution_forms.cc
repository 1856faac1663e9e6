// Convolutions over 1 and 3 axes, and transposed ones, as convolutions of images.
// A line is an image of height 1. In a volume, the slices under a window become further channels.
#include <ebb/rearranging.h>

#include "nodes/spatial/window.h"

namespace ebb {

using namespace detail;

namespace {

/// Depth, height and width. Those that the operand lacks have one cell.
using Volume = std::array<WindowAxis, 3>;

/// Checks what does not depend on the window, and gives the filters' shape.
const Shape& checked_filters(const SpatialAxes& axes, const Operand& filters, std::int64_t groups,
                             bool transposed) {
  const Shape& weight = type_of(filters).shape;
  if (weight.rank() != axes.count + 2) {
    fail_at(filters.where, "{}: filters have {} axes, [{}, window...], not the shape {}",
            axes.action, axes.count + 2,
            transposed ? "channels, outputs / groups" : "outputs, channels / groups", weight);
  }
  if (groups < 1 || weight[0] % groups != 0 || axes.channels() % groups != 0 ||
      weight[transposed ? 0 : 1] != axes.channels() / (transposed ? 1 : groups)) {
    fail_at(filters.where, "{}: the filters {} do not fit the {} channels of {} in {} {}",
            axes.action, weight, axes.channels(), axes.shape, groups,
            groups == 1 ? "group" : "groups");
  }
  return weight;
}

/// [batch, channels, depth, height, width].
Expr as_volumes(const Operand& x, const SpatialAxes& axes) {
  Shape shape{axes.first() == 2 ? axes.shape[0] : 1, axes.channels(), 1, 1, 1};
  for (int axis = -axes.count; axis < 0; ++axis) shape[axis] = axes.shape[axis];
  return reshape(x, shape);
}

/// Back to the axes that the operand had.
Expr from_volumes(const Expr& y, const SpatialAxes& axes) {
  const Shape& shape = type_of(y).shape;
  return reshape(
      y, joined(axes_between(shape, 2 - axes.first(), 2), axes_between(shape, 5 - axes.count, 5)));
}

Expr image_filters(const Operand& filters, const Volume& volume) {
  const Shape& weight = type_of(filters).shape;
  return reshape(filters, {weight[0], weight[1] * volume[0].size, volume[1].size, volume[2].size});
}

Expr convolve(const Operand& x, const Operand& filters, int count, const ConvOptions& options,
              const char* action) {
  const SpatialAxes axes(x, count, action);
  const Shape& weight = checked_filters(axes, filters, options.groups, false);
  Volume volume;
  for (int i = 0; i < count; ++i) {
    volume.at(3 - count + i) =
        axes.slide(i, weight[2 + i], options.stride, options.padding, options.dilation);
  }
  const auto& [depth, height, width] = volume;
  Expr slices = pad_axis(as_volumes(x, axes), 2, depth.before, depth.after);
  const std::int64_t batch = type_of(slices).shape[0], channels = axes.channels() * depth.size;
  slices =
      slice(unfold(slices, 2, span_of(depth), depth.stride), -1, 0, span_of(depth), depth.dilation);
  // If this copies, it does so into the layout that convolution wants.
  const Expr cells = reshape(permute(slices, {0, 2, 3, 4, 1, 5}),
                             {batch * depth.output, height.input, width.input, channels});
  const Expr maps =
      record_convolution(Convolution::Kind::forward, permute(cells, {0, 3, 1, 2}),
                         image_filters(filters, volume), options.groups, {height, width});
  const Shape shape{batch, depth.output, weight[0], height.output, width.output};
  return from_volumes(transpose(reshape(maps, shape), 1, 2), axes);
}

/// The window of the convolution whose transpose this is, so that `output` is the operand's size.
WindowAxis transposed_axis(const SpatialAxes& axes, int i, std::int64_t window,
                           const ConvTransposeOptions& options) {
  const std::int64_t padding = axes.option(options.padding, i, "padding", 0);
  WindowAxis axis = axes.window(i, window, options.stride, padding, options.dilation);
  axis.output = axes.size(i);
  const std::int64_t extra = axes.option(options.output_padding, i, "output padding", 0);
  if (extra >= axis.stride) {
    fail_at(axes.where, "{}: the output padding {} must be less than the stride {}", axes.action,
            extra, axis.stride);
  }
  axis.input = (axis.output - 1) * axis.stride + span_of(axis) + extra - 2 * axis.before;
  if (axis.input < 1) {
    fail_at(axes.where, "{}: the padding {} leaves nothing of axis {} of {}", axes.action,
            axis.before, axes.first() + i, axes.shape);
  }
  return axis;
}

Expr convolve(const Operand& x, const Operand& filters, int count,
              const ConvTransposeOptions& options, const char* action) {
  const SpatialAxes axes(x, count, action);
  const Shape& weight = checked_filters(axes, filters, options.groups, true);
  Volume volume;
  for (int i = 0; i < count; ++i) {
    volume.at(3 - count + i) = transposed_axis(axes, i, weight[2 + i], options);
  }
  const auto& [depth, height, width] = volume;
  const Expr slices = transpose(as_volumes(x, axes), 1, 2);
  const std::int64_t batch = type_of(slices).shape[0];
  const Expr maps = record_convolution(
      Convolution::Kind::input_gradient,
      reshape(slices, {batch * depth.output, weight[0], height.output, width.output}),
      image_filters(filters, volume), options.groups, {height, width});
  const Shape shape{batch,      depth.output, weight[1] * options.groups,
                    depth.size, height.input, width.input};
  Expr windows = permute(reshape(maps, shape), {0, 2, 1, 4, 5, 3});
  if (depth.dilation > 1) windows = fold(unsqueeze(windows, -1), 5, span_of(depth), depth.dilation);
  const Expr padded = fold(windows, 2, depth.input + 2 * depth.before, depth.stride);
  return from_volumes(pad_axis(padded, 2, -depth.before, -depth.after), axes);
}

/// A convolution over `count` axes, which is transposed if the options are for that.
template <class Options>
Expr record_form(const char* name, int count, const Operand& x, const Operand& filters,
                 const std::optional<Expr>& bias, const Options& options) {
  const auto body = [](Operand a, Operand weight, const std::optional<Expr>& terms, int axes,
                       const Options& settings, const char* action) {
    Expr y = convolve(a, weight, axes, settings, action);
    if (!terms) return y;
    const Shape expected{type_of(y).shape[-axes - 1]}, &given = type_of(*terms).shape;
    if (given != expected)
      fail_at(a.where, "{}: the bias must be {}, not {}", action, expected, given);
    return y + along_axis(*terms, 0, axes + 1);
  };
  return composite(name, body, x, filters, bias, count, options, name);
}

}  // namespace

Expr conv1d(Operand x, Operand filters, const ConvOptions& options) {
  return record_form("conv1d", 1, x, filters, {}, options);
}
Expr conv1d(Operand x, Operand filters, Operand bias, const ConvOptions& options) {
  return record_form("conv1d", 1, x, filters, bias, options);
}
Expr conv3d(Operand x, Operand filters, const ConvOptions& options) {
  return record_form("conv3d", 3, x, filters, {}, options);
}
Expr conv3d(Operand x, Operand filters, Operand bias, const ConvOptions& options) {
  return record_form("conv3d", 3, x, filters, bias, options);
}
Expr conv_transpose1d(Operand x, Operand filters, const ConvTransposeOptions& options) {
  return record_form("conv_transpose1d", 1, x, filters, {}, options);
}
Expr conv_transpose1d(Operand x, Operand filters, Operand bias,
                      const ConvTransposeOptions& options) {
  return record_form("conv_transpose1d", 1, x, filters, bias, options);
}
Expr conv_transpose2d(Operand x, Operand filters, const ConvTransposeOptions& options) {
  return record_form("conv_transpose2d", 2, x, filters, {}, options);
}
Expr conv_transpose2d(Operand x, Operand filters, Operand bias,
                      const ConvTransposeOptions& options) {
  return record_form("conv_transpose2d", 2, x, filters, bias, options);
}
Expr conv_transpose3d(Operand x, Operand filters, const ConvTransposeOptions& options) {
  return record_form("conv_transpose3d", 3, x, filters, {}, options);
}
Expr conv_transpose3d(Operand x, Operand filters, Operand bias,
                      const ConvTransposeOptions& options) {
  return record_form("conv_transpose3d", 3, x, filters, bias, options);
}

}  // namespace ebb
