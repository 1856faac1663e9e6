// Convolution and pooling of [batch, channels, ...].
#include <limits>

#include "nodes/layers/layer_operands.h"
#include "nodes/onnx/call.h"
#include "nodes/spatial/padding.h"

namespace ebb::detail::onnx {
namespace {

/// How a window slides along one axis.
struct Slide {
  std::int64_t input = 1, window = 1, stride = 1, dilation = 1, before = 0, after = 0;
  std::int64_t overhang = 0;  ///< cells beyond the padding, which ceil_mode lets a window cover

  std::int64_t span() const { return (window - 1) * dilation + 1; }
};
using Slides = std::vector<Slide>;

Integers sized_list(const Call& call, const char* name, std::size_t count, std::int64_t least) {
  Integers values = call.list(name);
  if (values.empty()) values.assign(count, least);
  if (values.size() != count || std::ranges::min(values) < least) {
    fail("{} needs {} numbers of at least {}", name, count, least);
  }
  return values;
}

std::string_view auto_pad(const Call& call) {
  const std::string_view mode =
      call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""});
  return mode.empty() ? "NOTSET" : mode;
}

/// The slides as the attributes give them, before auto_pad and ceil_mode are applied. With filters,
/// the window is theirs.
Slides given_slides(const Call& call, bool has_filters) {
  const Shape shape = call.shape();
  if (shape.rank() < 3 || shape.rank() > 5)
    fail("the input {} is not supported: it needs 3 to 5 axes", shape);
  const std::size_t count = shape.rank() - 2;
  Integers windows = call.list("kernel_shape");
  if (has_filters) {
    const Shape window = spliced(call.shape(1), 0, 2);
    if (!windows.empty() && Shape(windows) != window)
      fail("kernel_shape is not that of the filters");
    windows.assign(window.begin(), window.end());
  }
  if (windows.size() != count || std::ranges::min(windows) < 1)
    fail("the window does not fit {}", shape);
  const Integers strides = sized_list(call, "strides", count, 1),
                 dilations = sized_list(call, "dilations", count, 1),
                 pads = sized_list(call, "pads", 2 * count, 0);
  if (auto_pad(call) != "NOTSET" && std::ranges::max(pads) > 0) fail("it has pads and auto_pad");
  Slides slides(count);
  for (std::size_t i = 0; i < count; ++i) {
    slides[i] = {shape[2 + i], windows[i], strides[i], dilations[i], pads[i], pads[count + i]};
    if (slides[i].span() >= max_axis_size) fail("the window is too large");
  }
  return slides;
}

/// Splits the padding between the two ends of an axis. A negative total all goes at the end.
void share_padding(Slide& slide, std::int64_t total, std::string_view mode) {
  slide.before = (std::max<std::int64_t>(total, 0) + (mode == "SAME_UPPER" ? 0 : 1)) / 2;
  slide.after = total - slide.before;
}

Slides padded_slides(const Call& call, bool has_filters) {
  Slides slides = given_slides(call, has_filters);
  const std::string_view mode = auto_pad(call);
  for (Slide& s : slides) {
    if (mode.starts_with("SAME")) {
      const std::int64_t covered = (s.input - 1) / s.stride * s.stride + s.span();
      share_padding(s, std::max<std::int64_t>(covered - s.input, 0), mode);
    }
    if (call.flag("ceil_mode"))
      s.overhang = overhang_of({s.input, 0, s.window, s.stride, s.dilation, s.before, s.after});
  }
  return slides;
}

/// The given members of the first axis, then those of the second, and so on.
Sizes each(const Slides& slides, auto... members) {
  if (slides.size() == 1) return {slides[0].*members...};
  if (slides.size() == 2) return {slides[0].*members..., slides[1].*members...};
  return {slides[0].*members..., slides[1].*members..., slides[2].*members...};
}

void record_conv(Call& call) {
  const Slides slides = padded_slides(call, true);
  const ConvOptions options{each(slides, &Slide::stride),
                            each(slides, &Slide::before, &Slide::after),
                            each(slides, &Slide::dilation), call.integer("group", 1)};
  call.give(call.has_input(2) ? conv_nd(slides.size(), call.x(), call.x(1), call.x(2), options)
                              : conv_nd(slides.size(), call.x(), call.x(1), options));
}

void record_conv_transpose(Call& call) {
  Slides slides = given_slides(call, true);
  const std::size_t count = slides.size();
  const Integers extra = sized_list(call, "output_padding", count, 0);
  Integers sizes = call.list("output_shape");
  if (sizes.size() == count + 2) sizes.erase(sizes.begin(), sizes.begin() + 2);
  if (!sizes.empty() && sizes.size() != count) fail("output_shape needs {} numbers", count);
  for (std::size_t i = 0; i < count; ++i) {
    Slide& s = slides[i];
    if (!sizes.empty() || auto_pad(call).starts_with("SAME")) {
      const std::int64_t whole = (s.input - 1) * s.stride + s.span() + extra[i];
      share_padding(s, whole - (sizes.empty() ? s.input * s.stride : sizes[i]), auto_pad(call));
    }
    s.after -= extra[i];
  }
  const ConvTransposeOptions options{.stride = each(slides, &Slide::stride),
                                     .dilation = each(slides, &Slide::dilation),
                                     .groups = call.integer("group", 1)};
  const Expr whole = count == 1   ? conv_transpose1d(call.x(), call.x(1), options)
                     : count == 2 ? conv_transpose2d(call.x(), call.x(1), options)
                                  : conv_transpose3d(call.x(), call.x(1), options);
  Integers cuts;  // for pad(), which starts with the last axis
  for (const Slide& s : slides) cuts.insert(cuts.begin(), {-s.before, -s.after});
  const Expr y = pad(whole, cuts);
  const Shape column = with_ones({y.shape()[1]}, static_cast<int>(count));
  call.give(call.has_input(2) ? y + reshape(call.x(2), column) : y);
}

/// The windows along one axis, with their cells on a new last axis.
Expr windows_along(const Expr& x, int axis, const Slide& s, double padding) {
  Integers cells(2 * (x.shape().rank() - axis - 1));
  cells.insert(cells.end(), {s.before, s.after + s.overhang});
  const Expr all = unfold(pad(x, cells, {.value = padding}), axis, s.span(), s.stride);
  return slice(all, -1, 0, s.span(), s.dilation);
}

/// How many of a window's cells lie in [low, high).
std::int64_t cells_within(const Slide& s, std::int64_t window, std::int64_t low,
                          std::int64_t high) {
  const auto below = [&](std::int64_t limit) {
    const std::int64_t distance = limit + s.before - window * s.stride;
    return std::clamp<std::int64_t>((distance + s.dilation - 1) / s.dilation, 0, s.window);
  };
  return below(high) - below(low);
}

void record_average_pool(Call& call) {
  const Slides slides = padded_slides(call, false);
  const bool counts_padding = call.flag("count_include_pad");
  Expr y = call.x();
  for (int axis = 2; const Slide& s : slides) {
    y = mean(windows_along(y, axis, s, 0), -1);
    const Shape column = with_ones({host_count(y.shape()[axis])}, y.shape().rank() - axis - 1);
    ++axis;
    if (s.overhang <= 0 && (counts_padding || s.before + s.after == 0)) continue;
    Array factors(y.dtype(), column);
    for (std::int64_t i = 0; i < column[0]; ++i) {
      const std::int64_t cells = counts_padding ? cells_within(s, i, -s.before, s.input + s.after)
                                                : cells_within(s, i, 0, s.input);
      factors.set(i, cells == 0 ? 0 : static_cast<double>(s.window) / static_cast<double>(cells));
    }
    y = y * call.upload(factors);
  }
  call.give(y);
}

void record_lp_pool(Call& call) {
  const auto p = static_cast<double>(call.integer("p", 2));
  Expr y = pow(abs(call.x()), p);
  if (call.op() == "GlobalLpPool") {
    for (int axis = 2; axis < y.shape().rank(); ++axis) y = sum(y, axis, {.keep_dims = true});
  } else {
    for (int axis = 2; const Slide& s : padded_slides(call, false))
      y = sum(windows_along(y, axis++, s, 0), -1);
  }
  call.give(pow(y, 1 / p));
}

/// Each cell's position in the flat input, as f64. storage_order 1 reverses the spatial axes.
Expr flat_positions(const Call& call) {
  const Shape shape = call.shape();
  Integers order = counting(shape.rank());
  if (call.flag("storage_order")) std::reverse(order.begin() + 2, order.end());
  Shape stored;
  for (const int axis : order) stored.push_back(shape[axis]);
  return cast(permute(call.upload(Array(stored, counting(shape.size()))), order), DType::f64);
}

void record_max_pool(Call& call) {
  const Slides slides = padded_slides(call, false);
  Expr y = call.real();
  const auto plain = [](const Slide& s) {
    return s.dilation == 1 && s.overhang >= 0 &&
           std::max(s.before, s.after + s.overhang) < s.window;
  };
  if (slides.size() == 2 && !call.wants(1) && std::ranges::all_of(slides, plain)) {
    const Slide &h = slides[0], &w = slides[1];
    const Padding padding{h.before, h.after + h.overhang, w.before, w.after + w.overhang};
    return call.give_real(max_pool2d(y, {{h.window, w.window}, {h.stride, w.stride}, padding}));
  }
  // From the last axis back, so that the first of tied cells in row-major order wins.
  std::optional<Expr> positions;
  if (call.wants(1)) positions = flat_positions(call);
  for (int axis = y.shape().rank() - 1; axis >= 2; --axis) {
    const Slide& s = slides[axis - 2];
    const Expr cells = windows_along(y, axis, s, -std::numeric_limits<double>::infinity());
    y = max(cells, -1);
    if (!positions) continue;
    const Expr places = windows_along(*positions, axis, s, -1);
    const Expr wins = logical_and(logical_or(cells == unsqueeze(y, -1), isnan(cells)), places >= 0);
    positions = squeeze(gather(places, -1, argmax(cast(wins, DType::f32), -1, {true})), -1);
  }
  call.give_real(y);
  if (positions) call.give(cast(*positions, DType::i64));
}

void record_max_unpool(Call& call) {
  Shape shape = spliced(call.shape(), 2, call.shape().rank());
  for (const Slide& s : given_slides(call, false)) {
    shape.push_back((s.input - 1) * s.stride + s.window - s.before - s.after);
  }
  if (call.has_input(2) && call.opset() >= 22) shape = call.list("output_shape", 2);
  // Earlier versions of ONNX disagree on which of the two shapes the indices count in.
  if (call.has_input(2) && Shape(call.list("output_shape", 2)) != shape) {
    fail("an output_shape other than {} is not supported", shape);
  }
  if (call.shape(1) != call.shape()) fail("the indices must be {}", call.shape());
  // Overlapping windows may name one cell twice, so this puts and does not add.
  Integers sources(host_count(shape.size()));
  for (std::int64_t next = 0; const std::int64_t index : call.indices(1)) {
    sources[wrapped(index, shape.size())] = ++next;
  }
  const Expr after_zero = pad(flatten(call.x()), {1, 0});
  call.give(reshaped(call, taken(call, after_zero, 0, sources), shape));
}

template <Expr (*Function)(Operand, const Axes&, const ReduceOptions&)>
void pool_globally(Call& call) {
  Integers axes = counting(call.shape().rank());
  std::erase_if(axes, [](std::int64_t axis) { return axis < 2; });
  call.give(Function(call.x(), axes, {.keep_dims = true}));
}

}  // namespace

std::span<const Operator> window_operators() {
  static constexpr auto table = std::to_array<Operator>({
      {"AveragePool", 1, "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides",
       record_average_pool},
      {"Conv", 3, "auto_pad dilations group kernel_shape pads strides", record_conv},
      {"ConvTranspose", 3,
       "auto_pad dilations group kernel_shape output_padding output_shape pads strides",
       record_conv_transpose},
      {"GlobalAveragePool", 1, "", pool_globally<mean>},
      {"GlobalLpPool", 1, "p", record_lp_pool},
      {"GlobalMaxPool", 1, "", pool_globally<max>},
      {"LpPool", 1, "auto_pad ceil_mode dilations kernel_shape p pads strides", record_lp_pool},
      {"MaxPool", 1, "auto_pad ceil_mode dilations kernel_shape pads storage_order strides",
       record_max_pool},
      {"MaxUnpool", 3, "kernel_shape pads strides", record_max_unpool},
  });
  return table;
}

}  // namespace ebb::detail::onnx
