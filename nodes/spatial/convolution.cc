// Convolution and its two gradients. All three are linear in each operand, and each one's
// gradients are the other two, so they can be differentiated any number of times.
#include <ebb/products.h>
#include <ebb/rearranging.h>

#include <algorithm>

#include "nodes/spatial/window.h"

namespace ebb {

using namespace detail;

namespace {

struct ConvolutionSettings {
  std::int64_t kind, channels, filters, groups;
  Window window;
};

void infer_convolution(Inference& node) {
  node.require_floating();
  const auto s = node.attributes.as<ConvolutionSettings>();
  const Shape batch = leading_axes(node.inputs[0].shape, 3);
  const auto& [height, width] = s.window;
  switch (static_cast<Convolution::Kind>(s.kind)) {
    case Convolution::Kind::forward:
      return node.give(joined(batch, {s.filters, height.output, width.output}));
    case Convolution::Kind::input_gradient:
      return node.give(joined(batch, {s.channels, height.input, width.input}));
    case Convolution::Kind::filter_gradient:
      return node.give({s.filters, s.channels / s.groups, height.size, width.size});
  }
}

/// Filters are stored like images: channels last puts their second axis innermost.
void lower_convolution(Lowering& node) {
  const auto s = node.attributes().as<ConvolutionSettings>();
  Convolution convolution{static_cast<Convolution::Kind>(s.kind),
                          node.type().dtype,
                          batch_size(node.input(0).shape),
                          s.channels,
                          s.filters,
                          s.groups,
                          s.window};
  const View a = node.dense(node.input(0), Layout::channels_last);
  const View& filters = node.input(1);
  convolution.is_frozen = convolution.kind == Convolution::Kind::forward &&
                          node.is_frozen(filters) && is_dense(filters);
  convolution.is_frozen = convolution.is_frozen && node.offers(convolution);
  const View b = convolution.is_frozen ? filters : node.dense(filters, Layout::channels_last);
  const View result = node.allocate(node.type().shape, a.dtype, Layout::channels_last);
  node.call(convolution, {a, b}, result);
  node.give(result);
}

void batch_convolution(Batching& node) {
  node.guard_factors();
  give_images(node, record(node.op(), {all_images(node, 0), node.x(1)}, node.attributes()));
}

/// For images that differ along one axis, the cells of each window along it lie end to end. If the
/// images themselves did, windows between them would multiply their cells by a gradient of 0.
bool pack_convolution(Packing& node) {
  auto settings = node.attributes().as<ConvolutionSettings>();
  const AxisSet axes = node.x_axes();
  const int axis = std::countr_zero(axes), spatial = axis - (node.x_shape().rank() - 2);
  if (settings.kind != 0 || !std::has_single_bit(axes) || spatial < 0 || !node.is_shared(1))
    return false;
  WindowAxis& line = settings.window.at(spatial);
  std::int64_t outputs = 0;
  for (std::size_t member = 0; member < node.members(); ++member)
    outputs += node.y_shape(0, member)[axis];
  const Type cell{row_shape(node.x_shape(), axes), node.x_type().dtype};
  if (!node.is_worth_copying(outputs * line.size, cell.bytes())) return false;
  // The empty run makes the padding zeros.
  List<RowRun> cells(1);
  for (std::size_t member = 0; member < node.members(); ++member) {
    const Window window = node.attributes(member).as<ConvolutionSettings>().window;
    if (window.at(1 - spatial) != settings.window.at(1 - spatial)) return false;
    const WindowAxis& own = window.at(spatial);
    const Place first = node.place_of(0, member, axes);
    for (std::int64_t output = 0; output < own.output; ++output) {
      for (std::int64_t tap = 0; tap < own.size; ++tap) {
        const std::int64_t at = output * own.stride + tap * own.dilation - own.before;
        cells.push_back(
            {at >= 0 && at < own.input ? std::optional(first.after(at)) : std::nullopt, 1});
      }
    }
  }
  const Expr rows = node.gather(cells, node.x_type(), axes, line.size);
  const std::int64_t length = type_of(rows).shape[0];
  line = {length, length / line.size, line.size, line.size};
  const Expr maps = record(node.op(), {squeeze(transpose(rows, 0, axis + 1), 0), node.x(1)},
                           Attributes::of(settings));
  const NodeId source = handle_of(transpose(unsqueeze(maps, 0), 0, axis + 1)).index;
  const RowRun all{Place{Link::Kind::node, axes, source, 0}, outputs};
  return node.give_rows({&all, 1}, axes);
}

/// Of each of the window's axes: its input, its output and its padding.
constexpr std::uint64_t window_sizes = 0b1100011'1100011'0000;

void convolution_gradient(Backward& node);

constexpr Op image_op{.name = "conv2d",
                      .infer = infer_convolution,
                      .gradient = convolution_gradient,
                      .lower = lower_convolution,
                      .batch = batch_convolution,
                      .shared_operands = operand_bit(1),
                      .traits = Op::cannot_loop,
                      .pack = pack_convolution,
                      .size_attributes = window_sizes};

/// The filters' gradient sums over its images, so a batch of them is not one larger convolution.
/// It is a product with the windows of its own images, for each node and group.
void batch_filter_gradients(Batching& node) {
  const auto settings = node.attributes().as<ConvolutionSettings>();
  const Window& window = settings.window;
  const std::int64_t filters = settings.filters, groups = settings.groups;
  const auto& [height, width] = window;
  const std::int64_t rows = node.rows(), images = batch_size(node.x_shape());
  const std::int64_t own = settings.channels / groups,
                     places = images * height.output * width.output;
  const auto by_group = [&](std::size_t i) {
    const Shape& shape = node.x_shape(i);
    const Expr all =
        reshape(node.batched(i), {rows, images, groups, shape[-3] / groups, shape[-2], shape[-1]});
    return reshape(permute(all, {0, 2, 1, 4, 5, 3}),
                   {rows * groups, images, shape[-2], shape[-1], shape[-3] / groups});
  };
  Expr cells = by_group(0);
  for (int i = 0; i < 2; ++i)
    cells = pad_axis(cells, 2 + i, window.at(i).before, window.at(i).after);
  for (int i = 0; i < 2; ++i) {
    const WindowAxis& axis = window.at(i);
    cells = slice(unfold(cells, 2 + i, span_of(axis), axis.stride), -1, 0, span_of(axis),
                  axis.dilation);
  }
  const Expr windows =
      reshape(move_axis(cells, 4, 6), {rows * groups, places, height.size * width.size * own});
  const Expr sums =
      matmul(transpose(reshape(by_group(1), {rows * groups, places, filters / groups})), windows);
  node.give(move_axis(reshape(sums, {rows, filters, height.size, width.size, own}), 4, 2));
}

constexpr Op filter_op{.name = "conv2d",
                       .infer = infer_convolution,
                       .gradient = convolution_gradient,
                       .lower = lower_convolution,
                       .batch = batch_filter_gradients,
                       .traits = Op::cannot_loop};

void convolution_gradient(Backward& node) {
  auto settings = node.attributes().as<ConvolutionSettings>();
  const auto own_kind = static_cast<Convolution::Kind>(settings.kind);
  const auto give = [&](std::size_t input, Convolution::Kind kind, const Expr& a, const Expr& b) {
    settings.kind = static_cast<std::int64_t>(kind);
    const Op& op = kind == Convolution::Kind::filter_gradient ? filter_op : image_op;
    if (node.wants(input)) node.give(input, record(op, {a, b}, Attributes::of(settings)));
  };
  const Expr a = node.x(0), b = node.x(1), d = node.dy();
  if (own_kind == Convolution::Kind::forward) {
    give(1, Convolution::Kind::filter_gradient, a, d);
    give(0, Convolution::Kind::input_gradient, d, b);
  } else if (own_kind == Convolution::Kind::input_gradient) {
    give(1, Convolution::Kind::filter_gradient, d, a);
    give(0, Convolution::Kind::forward, d, b);
  } else {
    give(1, Convolution::Kind::forward, a, d);
    give(0, Convolution::Kind::input_gradient, b, d);
  }
}

/// Whether the windows tile an image of few channels. Tensor cores would get those one cell at a
/// time.
bool cuts_patches(const Shape& weight, std::int64_t groups, const Window& window) {
  return groups == 1 && weight[1] <= 4 && std::ranges::all_of(window, [](const WindowAxis& axis) {
           return axis.size >= 4 && axis.stride == axis.size && axis.dilation == 1 &&
                  axis.before == 0 && axis.input == axis.output * axis.size;
         });
}

/// Such a convolution is one product of the patches.
Expr patch_product(const Operand& image, const Operand& filters, const Window& window) {
  const Shape &shape = type_of(image).shape, &weight = type_of(filters).shape;
  const auto& [height, width] = window;
  const std::int64_t batch = batch_size(shape), cells = weight[1] * height.size * width.size;
  const Expr patches = permute(
      reshape(image, {batch, weight[1], height.output, height.size, width.output, width.size}),
      {0, 2, 4, 1, 3, 5});
  const Expr maps = linear(reshape(patches, {batch, height.output, width.output, cells}),
                           reshape(filters, {weight[0], cells}));
  return reshape(permute(maps, {0, 3, 1, 2}),
                 joined(leading_axes(shape, 3), {weight[0], height.output, width.output}));
}

Expr convolve_by_best_method(const Operand& image, const Operand& filters, std::int64_t groups,
                             const Window& window) {
  constexpr auto forward = Convolution::Kind::forward;
  const Shape& weight = type_of(filters).shape;
  // With a copy of each channel for each of its filters, the depthwise kernels serve.
  if (weight[1] == 1 && groups > 1 && weight[0] > groups &&
      type_of(image).shape.rank() < max_rank) {
    return record_convolution(forward, repeat_interleave(image, weight[0] / groups, -3), filters,
                              weight[0], window);
  }
  if (cuts_patches(weight, groups, window)) return patch_product(image, filters, window);
  if (weight[0] > 0 && gains_from_folding(image, groups, window))
    return folded_convolution(image, filters, window);
  return record_convolution(forward, image, filters, groups, window);
}

Expr convolve_images(const Operand& image, const Operand& filters, const std::optional<Expr>& bias,
                     std::int64_t groups, const Window& window) {
  const Shape &shape = type_of(image).shape, &weight = type_of(filters).shape;
  if (groups < 1 || weight[0] % groups != 0 || shape[-3] % groups != 0) {
    fail_at(image.where, "conv2d: {} groups do not divide both {} channels and {} filters", groups,
            shape[-3], weight[0]);
  }
  if (shape[-3] / groups != weight[1]) {
    fail_at(image.where, "conv2d: the filters {} take {} channels, but the image {} has {}{}",
            weight, weight[1], shape, shape[-3] / groups, groups > 1 ? " in each group" : "");
  }
  Expr maps = convolve_by_best_method(image, filters, groups, window);
  if (!bias) return maps;
  if (const Shape& given = type_of(*bias).shape; given != Shape{weight[0]}) {
    fail_at(image.where, "conv2d: the filters {} need a bias [{}], not {}", weight, weight[0],
            given);
  }
  return maps + reshape(*bias, {weight[0], 1, 1});
}

Expr record_conv2d(const Operand& image, const Operand& filters, const std::optional<Expr>& bias,
                   const ConvOptions& options) {
  const Shape& weight = type_of(filters, image_op.name).shape;
  if (weight.rank() != 4) {
    fail_at(image.where, "conv2d: filters are [outputs, channels / groups, height, width], not {}",
            weight);
  }
  const SpatialAxes axes(image, 2, image_op.name);
  Window window;
  for (int i = 0; i < 2; ++i)
    window[i] = axes.slide(i, weight[2 + i], options.stride, options.padding, options.dilation);
  return composite(image_op.name, convolve_images, image, filters, bias, options.groups, window);
}

}  // namespace

Expr detail::record_convolution(Convolution::Kind kind, const Expr& images, const Expr& filters,
                                std::int64_t groups, const Window& window) {
  const Shape& weight = type_of(filters).shape;
  const ConvolutionSettings settings{static_cast<std::int64_t>(kind), weight[1] * groups, weight[0],
                                     groups, window};
  return record(image_op, {images, filters}, Attributes::of(settings));
}

Expr conv2d(Operand image, Operand filters, const ConvOptions& options) {
  return record_conv2d(image, filters, {}, options);
}

Expr conv2d(Operand image, Operand filters, Operand bias, const ConvOptions& options) {
  return record_conv2d(image, filters, bias, options);
}

}  // namespace ebb
