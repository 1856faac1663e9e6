// Resize and Upsample, one axis at a time: the host works out which cells count, and by how much.
// GridSample is Ebb's own op.
#include <cmath>

#include "nodes/onnx/call.h"
#include "nodes/spatial/cubic.h"

namespace ebb::detail::onnx {
namespace {

struct ResizedAxis {
  int axis;
  std::int64_t input, output = 0;
  double length = 0;          ///< the input times the scale, before it is rounded to the output
  double start = 0, end = 1;  ///< the region of interest
};

struct Sampling {
  std::string_view mode, transform, rounding;
  /// Resize-13, as ONNX's own results define it, aligns the corners of a shrunken axis to its
  /// length before rounding. PyTorch means the rounded length by the same node.
  bool aligns_unrounded;
};

/// Where an output cell lies in the input.
double source_of(const ResizedAxis& axis, std::int64_t cell, const Sampling& sampling) {
  const auto x = static_cast<double>(cell), size = static_cast<double>(axis.input);
  const auto unscaled = [&](double position) {
    // A scale is an f32, so that 1 / (1 / 3) must round to 3 before a cell is chosen by it.
    const double exact = position * size / axis.length;
    return sampling.mode == "nearest" && size < 0x1p22 ? static_cast<float>(exact) : exact;
  };
  const std::string_view name = sampling.transform;
  if (name == "asymmetric") return unscaled(x);
  if (name == "tf_half_pixel_for_nn") return unscaled(x + 0.5);
  const double last =
      (sampling.aligns_unrounded && axis.length < size ? axis.length : axis.output) - 1;
  if (name == "align_corners") return axis.output == 1 ? 0 : x * (size - 1) / last;
  if (name == "tf_crop_and_resize") {
    const double share = axis.output == 1 ? 0.5 : x / last;
    return (axis.start + share * (axis.end - axis.start)) * (size - 1);
  }
  if (name == "pytorch_half_pixel" && axis.output == 1) return 0;
  const double lost = name == "half_pixel_symmetric" ? size - unscaled(axis.output) : 0;
  return lost / 2 + unscaled(x + 0.5) - 0.5;
}

std::int64_t cell_at(double position, const ResizedAxis& axis) {
  return static_cast<std::int64_t>(std::clamp(position, 0.0, static_cast<double>(axis.input - 1)));
}

Value nearest_cells(Call& call, const Value& x, const ResizedAxis& axis, const Sampling& sampling) {
  std::string_view rounding = sampling.rounding;
  if (call.opset() < 11) rounding = axis.output < axis.input ? "ceil" : "floor";
  Integers cells = counting(axis.output);
  for (std::int64_t& cell : cells) {
    const double at = source_of(axis, cell, sampling);
    cell = cell_at(rounding == "floor"               ? std::floor(at)
                   : rounding == "ceil"              ? std::ceil(at)
                   : rounding == "round_prefer_ceil" ? std::floor(at + 0.5)
                                                     : std::ceil(at - 0.5),
                   axis);
  }
  return taken(call, x, axis.axis, cells);
}

/// A tap is one of the input cells that an output cell is blended from. `cells` and `weights` are
/// [output, taps]; this sums `width` of their columns, from `first` on.
Expr weighted_taps(Call& call, const Value& x, int axis, const Array& cells, const Array& weights,
                   std::int64_t first, std::int64_t width) {
  const std::int64_t taps = cells.shape()[1];
  const Shape own = width == 1 ? Shape{cells.shape()[0]} : Shape{cells.shape()[0], width};
  const auto position = [&](std::int64_t i) { return i / width * taps + first + i % width; };
  const Value near = taken(call, x, axis, cells.picked(own, position).integers());
  Expr terms = reshape(call.expr(near), spliced(x.shape(), axis, axis + 1, own));
  const Array shares = weights.picked(with_ones(own, x.shape().rank() - axis - 1), position);
  const Expr factors = call.upload(shares);
  // A cell of no weight must not count even if it is infinite.
  for (std::size_t i = 0; i < shares.size(); ++i) {
    if (shares.real(i) != 0) continue;
    terms = masked_fill(terms, factors == 0, 0);
    break;
  }
  return width == 1 ? terms * factors : sum(terms * factors, axis + 1);
}

Value blended_cells(Call& call, const Value& x, const ResizedAxis& axis, const Sampling& sampling) {
  if (!is_floating(x.dtype()))
    fail("the mode '{}' is not supported for {}", sampling.mode, x.dtype());
  const bool cubic = sampling.mode == "cubic", excludes = call.flag("exclude_outside");
  const double a = call.number("cubic_coeff_a", -0.75),
               stretch = call.flag("antialias") ? std::max(axis.input / axis.length, 1.0) : 1;
  const auto reach = static_cast<std::int64_t>(std::ceil((cubic ? 2 : 1) * stretch));
  const Shape taps{axis.output, 2 * reach};
  host_count(taps.size());  // An error if they are too many.
  Array cells(DType::i64, taps), weights(x.dtype(), taps);
  Reals row(taps[1]);
  for (std::int64_t i = 0; i < axis.output; ++i) {
    const double at = source_of(axis, i, sampling);
    double total = 0;
    for (std::int64_t k = 0; k < taps[1]; ++k) {
      const double cell = std::floor(at) + static_cast<double>(k + 1 - reach),
                   distance = std::abs(cell - at) / stretch;
      row[k] = cubic ? cubic_weight(distance, a) : std::max(1 - distance, 0.0);
      if (excludes && (cell < 0 || cell >= static_cast<double>(axis.input))) row[k] = 0;
      total += row[k];
      cells.set(i * taps[1] + k, cell_at(cell, axis));
    }
    for (std::int64_t k = 0; k < taps[1]; ++k) {
      weights.set(i * taps[1] + k, total == 0 ? 0 : row[k] / total);
    }
  }
  // Taps go one at a time to save memory. Antialiasing makes many, but then the output is small.
  const std::int64_t width = taps[1] > 4 ? taps[1] : 1;
  Expr y = weighted_taps(call, x, axis.axis, cells, weights, 0, width);
  for (std::int64_t k = width; k < taps[1]; ++k) {
    y = y + weighted_taps(call, x, axis.axis, cells, weights, k, 1);
  }
  return y;
}

Value extrapolated(Call& call, const Value& y, const ResizedAxis& axis, const Sampling& sampling) {
  Array outside(DType::boolean, with_ones({axis.output}, y.shape().rank() - axis.axis - 1));
  for (std::int64_t i = 0; i < axis.output; ++i) {
    const double at = source_of(axis, i, sampling);
    outside.set(i, std::int64_t{at < 0 || at > static_cast<double>(axis.input - 1)});
  }
  return masked_fill(call.expr(y), call.upload(outside), call.number("extrapolation_value", 0));
}

Reals reals_of(const Call& call, std::size_t i) {
  if (!call.has_input(i)) return {};
  const SharedArray array = call.array(i);
  Reals values(array->size());
  for (std::size_t k = 0; k < values.size(); ++k) {
    if (!std::isfinite(values[k] = array->real(k))) fail("input {} is not finite", i);
  }
  return values;
}

std::vector<ResizedAxis> resized_axes(const Call& call, bool crops) {
  const Shape shape = call.shape();
  const Integers axes = call.has("axes") ? axes_in(call.list("axes"), shape.rank())
                                         : counting(shape.rank()),
                 sizes = call.list("sizes", 3);
  const Reals region = crops ? reals_of(call, 1) : Reals(),
              scales = call.has("scales") ? call.attribute<Reals>("scales")
                                          : reals_of(call, call.opset() < 11 ? 1 : 2);
  if (sizes.size() + scales.size() != axes.size() || (!sizes.empty() && !scales.empty())) {
    fail("needs either {} scales or as many sizes", axes.size());
  }
  if (crops && (region.size() != 2 * axes.size() || sizes.empty())) {
    fail("tf_crop_and_resize without sizes and a whole roi is not supported");
  }
  const std::string_view policy =
      call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  double common = 0;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const double scale = static_cast<double>(sizes[i]) / shape[axes[i]];
    if (i == 0 || (policy == "not_larger") == (scale < common)) common = scale;
  }
  std::vector<ResizedAxis> result;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    ResizedAxis axis{static_cast<int>(axes[i]), shape[axes[i]]};
    axis.length = sizes.empty()         ? scales[i] * axis.input
                  : policy == "stretch" ? sizes[i]
                                        : common * axis.input;
    if (axis.input == 0 && axis.length == 0) continue;
    if (axis.input == 0 || !(axis.length >= 0 && axis.length < max_axis_size)) {
      fail("cannot resize the axis {} of {} to {}", axis.axis, shape, axis.length);
    }
    // ONNX takes the product with a scale in f32.
    axis.output = static_cast<std::int64_t>(sizes.empty() ? static_cast<float>(axis.length)
                                                          : axis.length + 0.5);
    if (crops) axis.start = region[i], axis.end = region[axes.size() + i];
    result.push_back(axis);
  }
  return result;
}

void record_resize(Call& call) {
  const Sampling sampling{
      call.choice("mode", {"nearest", "linear", "cubic"}),
      call.opset() < 11 ? "asymmetric"
                        : call.choice("coordinate_transformation_mode",
                                      {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                       "align_corners", "asymmetric", "tf_half_pixel_for_nn",
                                       "tf_crop_and_resize"}),
      call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
      call.opset() >= 13 && call.opset() < 18 && !call.by_pytorch()};
  const bool crops = sampling.transform == "tf_crop_and_resize";
  std::vector<ResizedAxis> axes = resized_axes(call, crops);
  // Taking cells of the last axis needs an index for each, so do it when the tensor is smallest.
  const auto turn = [](const ResizedAxis& axis) {
    return axis.output > axis.input ? std::pair(1, -axis.axis) : std::pair(0, axis.axis);
  };
  std::ranges::sort(axes, {}, turn);
  Value y = call.value(0);
  for (const ResizedAxis& axis : axes) {
    if (axis.length == static_cast<double>(axis.input) && axis.start == 0 && axis.end == 1)
      continue;
    y = sampling.mode == "nearest" || axis.output == 0 ? nearest_cells(call, y, axis, sampling)
                                                       : blended_cells(call, y, axis, sampling);
  }
  for (const ResizedAxis& axis : axes) {
    if (axis.start != 0 || axis.end != 1) y = extrapolated(call, y, axis, sampling);
  }
  call.give(y);
}

void record_grid_sample(Call& call) {
  // The last two modes are the names before opset 20.
  const std::string_view mode =
      call.choice("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"});
  const std::string_view padding = call.choice("padding_mode", {"zeros", "border", "reflection"});
  call.give_real(grid_sample(call.real(), call.x(1),
                             {mode == "nearest"          ? Interpolation::nearest
                              : mode.ends_with("linear") ? Interpolation::linear
                                                         : Interpolation::cubic,
                              padding == "zeros"    ? GridPadding::zeros
                              : padding == "border" ? GridPadding::border
                                                    : GridPadding::reflection,
                              call.flag("align_corners")}));
}

}  // namespace

std::span<const Operator> resize_operators() {
  static constexpr auto table = std::to_array<Operator>({
      {"GridSample", 2, "align_corners mode padding_mode", record_grid_sample},
      {"Resize", 4,
       "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
       "extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
       record_resize, 1},
      {"Upsample", 2, "mode scales",
       [](Call& c) {
         c.opset() < 11 ? record_resize(c) : fail("it is not supported after opset 10");
       },
       1},
  });
  return table;
}

}  // namespace ebb::detail::onnx
