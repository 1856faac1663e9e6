// Constants, shapes and rearranging. What is known on the host and small stays there.
#include <cmath>

#include "nodes/onnx/call.h"

namespace ebb::detail::onnx {
namespace {

void record_constant(Call& call) {
  if (call.has("value")) return call.give(call.attribute<SharedArray>("value"));
  if (call.has("value_int") || call.has("value_ints")) {
    const bool one = call.has("value_int");
    const Array all(call.attribute<Integers>(one ? "value_int" : "value_ints"));
    return call.give(one ? reshaped(call, all, {}) : all);
  }
  const bool one = call.has("value_float");
  const Reals& list = call.attribute<Reals>(one ? "value_float" : "value_floats");
  Array elements(DType::f32, {list.size()});
  for (std::size_t i = 0; i < list.size(); ++i) elements.set(i, list[i]);
  call.give(one ? reshaped(call, elements, {}) : elements);
}

Value expanded(Call& call, const Value& x, const Shape& shape) {
  if (x.folds_to(shape)) return x.known->broadcast(shape);
  return broadcast_to(call.expr(x), shape);
}

void record_constant_of_shape(Call& call) {
  const Value given =
      call.has("value") ? Value(call.attribute<SharedArray>("value")) : Array(DType::f32, {});
  const Value element = reshaped(call, given, {});
  call.value(0);  // An error if it is missing.
  call.give(expanded(call, element, call.list("shape", 0)));
}

void record_range(Call& call) {
  if (is_low_precision(call.value(0).dtype()) && call.integer("stash_type", 1) != 1) {
    fail("a stash_type other than FLOAT is not supported");
  }
  const double start = call.scalar(0), step = call.scalar(2);
  const DType dtype = call.value(0).dtype();
  double steps = (call.scalar(1) - start) / step;
  if (is_floating(dtype) && dtype != DType::f64) steps = static_cast<float>(steps);
  if (step == 0 || std::isnan(steps)) fail("the step is 0, or an input is NaN");
  Array y(dtype, {host_count(static_cast<std::int64_t>(std::ceil(std::clamp(steps, 0.0, 1e18))))});
  for (std::size_t i = 0; i < y.size(); ++i) y.set(i, start + static_cast<double>(i) * step);
  call.give(std::move(y));
}

void record_eye_like(Call& call) {
  if (call.shape().rank() != 2) fail("the input must be a matrix, not {}", call.shape());
  const DType dtype =
      call.has("dtype") ? element_type(call.integer("dtype")) : call.value(0).dtype();
  const std::int64_t k = call.integer("k", 0);
  call.give(tril(triu(call.recording().filled(call.shape(), dtype, 1), k), k));
}

/// A slice's end may lie anywhere, and counts from the back if it is negative.
std::int64_t clamped(std::int64_t position, std::int64_t size, std::int64_t low,
                     std::int64_t high) {
  return std::min(std::max(position < 0 ? position + size : position, low), high);
}

void record_shape(Call& call) {
  const Shape shape = call.shape();
  const auto end = [&](const char* name, std::int64_t otherwise) {
    const Integers given = call.unbounded_list(name, -1);
    return given.empty() ? otherwise : clamped(given[0], shape.rank(), 0, shape.rank());
  };
  const std::int64_t first = end("start", 0), last = std::max(first, end("end", shape.rank()));
  call.give(Array(Integers(shape.begin() + first, shape.begin() + last)));
}

void record_reshape(Call& call) {
  if (!call.has("shape")) call.value(1);  // An error if it is missing too.
  const Shape from = call.shape();
  Shape shape = call.list("shape", 1);
  int free = -1;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == 0 && !call.flag("allowzero")) shape[axis] = from[axis];
    if (shape[axis] == -1 && free < 0) free = axis;
  }
  if (free >= 0) {
    const std::int64_t others = spliced(shape, free, free + 1).size();
    if (others == 0 || from.size() % others != 0) fail("cannot reshape {} to {}", from, shape);
    shape[free] = from.size() / others;
  }
  call.give(reshaped(call, call.value(0), shape));
}

void record_flatten(Call& call) {
  const Shape from = call.shape();
  const int rank = from.rank(), axis = call.integer("axis", 1) == rank ? rank : call.axis(1);
  call.give(reshaped(call, call.value(0),
                     {count_between(from, 0, axis), count_between(from, axis, rank)}));
}

void record_squeeze(Call& call) {
  const Shape from = call.shape();
  const Integers axes = axes_in(call.list("axes", 1), from.rank());
  Shape shape;
  for (int axis = 0; axis < from.rank(); ++axis) {
    const bool goes = axes.empty() ? from[axis] == 1 : std::ranges::count(axes, axis) > 0;
    if (goes && from[axis] != 1) fail("the axis {} of {} is not of size 1", axis, from);
    if (!goes) shape.push_back(from[axis]);
  }
  call.give(reshaped(call, call.value(0), shape));
}

void record_unsqueeze(Call& call) {
  Shape shape = call.shape();
  const Integers given = call.list("axes", 1);
  Integers axes = axes_in(given, shape.rank() + Shape(given).rank());
  std::ranges::sort(axes);
  for (const int axis : axes) shape = spliced(shape, axis, axis, {1});
  call.give(reshaped(call, call.value(0), shape));
}

void record_transpose(Call& call) {
  const Shape from = call.shape();
  Integers order = counting(from.rank()), strides;
  std::ranges::reverse(order);
  if (call.has("perm")) order = axes_in(call.list("perm"), from.rank());
  if (std::ssize(order) != from.rank()) fail("perm must name every axis of {}", from);
  if (!call.value(0).folds_to(from)) return call.give(permute(call.x(), order));
  Shape shape;
  for (const int axis : order) {
    shape.push_back(from[axis]);
    strides.push_back(count_between(from, axis + 1, from.rank()));
  }
  call.give(call.array(0)->strided(shape, strides));
}

void record_concat(Call& call) {
  const int axis = call.axis(call.opset() < 4 ? std::optional(1) : std::nullopt);
  Shape shape = spliced(call.shape(), axis, axis + 1, {0});
  bool folds = true;
  for (std::size_t i = 0; i < call.inputs(); ++i) {
    const Shape piece = call.shape(i);
    if (piece.rank() != shape.rank() || spliced(piece, axis, axis + 1, {shape[axis]}) != shape) {
      fail("cannot join {} and {} along the axis {}", call.shape(), piece, axis);
    }
    shape[axis] += piece[axis];
    folds =
        folds && call.value(i).folds_to(shape) && call.value(i).dtype() == call.value(0).dtype();
  }
  if (!folds) {
    std::vector<Expr> pieces(call.inputs());
    for (std::size_t i = 0; i < pieces.size(); ++i) pieces[i] = call.x(i);
    return call.give(concatenate(pieces, axis));
  }
  Array y(call.value(0).dtype(), shape);
  for (std::size_t row = 0, next = 0; next < y.size(); ++row) {
    for (std::size_t i = 0; i < call.inputs(); ++i) {
      const Array& piece = *call.value(i).known;
      const std::size_t width = count_between(piece.shape(), axis, shape.rank());
      for (std::size_t k = 0; k < width; ++k) y.copy(next++, piece, row * width + k);
    }
  }
  call.give(std::move(y));
}

/// `count` positions from `start` on, all in range.
Value stepped(Call& call, const Value& x, int axis, std::int64_t start, std::int64_t count,
              std::int64_t step = 1) {
  if (x.folds_to(spliced(x.shape(), axis, axis + 1, {count}))) {
    Integers positions = counting(count);
    for (std::int64_t& position : positions) position = start + position * step;
    return taken(call, x, axis, positions);
  }
  const Expr all = call.expr(x);
  if (count == 0) return slice(all, axis, 0, 0);
  const std::int64_t last = start + (count - 1) * step;
  if (step == 1) return slice(all, axis, start, last + 1);
  return step > 0 ? slice(all, axis, start, last + 1, step)
                  : flip(slice(all, axis, last, start + 1, -step), axis);
}

void record_slice(Call& call) {
  const Integers starts = call.unbounded_list("starts", 1), ends = call.unbounded_list("ends", 2);
  Integers axes = call.list("axes", 3), steps = call.unbounded_list("steps", 4);
  if (axes.empty()) axes = counting(std::ssize(starts));
  if (steps.empty()) steps.assign(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() ||
      steps.size() != starts.size()) {
    fail("starts, ends, axes and steps differ in length");
  }
  axes = axes_in(axes, call.shape().rank());
  Value y = call.value(0);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const auto axis = static_cast<int>(axes[i]);
    const std::int64_t size = y.shape()[axis], step = std::clamp(steps[i], -size - 1, size + 1);
    if (step == 0) fail("a step is 0");
    const std::int64_t back = step < 0 ? 1 : 0, start = clamped(starts[i], size, 0, size - back),
                       end = clamped(ends[i], size, -back, size - back);
    const std::int64_t count = (end - start + step + (step < 0 ? 1 : -1)) / step;
    y = stepped(call, y, axis, start, std::max<std::int64_t>(count, 0), step);
  }
  call.give(y);
}

void record_split(Call& call) {
  const int axis = call.axis(0);
  const std::int64_t length = call.shape()[axis], count = call.outputs();
  Integers sizes = call.list("split", 1);
  if (sizes.empty()) {
    // From opset 18 on, the last piece may be smaller.
    const std::int64_t each = (length + (call.has("num_outputs") ? count - 1 : 0)) / count;
    sizes.assign(count, each);
    if (call.has("num_outputs")) sizes.back() = length - each * (count - 1);
  }
  std::int64_t total = 0, start = 0;
  for (const std::int64_t size : sizes) total += size < 0 ? length + 1 : size;
  if (total != length || std::ssize(sizes) != count ||
      call.integer("num_outputs", count) != count) {
    fail("cannot split the axis {} of {} into these {} outputs", axis, call.shape(), count);
  }
  for (const std::int64_t size : sizes) {
    call.give(stepped(call, call.value(0), axis, start, size));
    start += size;
  }
}

void record_expand(Call& call) {
  call.value(1);  // An error if it is missing.
  call.give(expanded(call, call.value(0), broadcast_shape(call.shape(), call.list("shape", 1))));
}

void record_tile(Call& call) {
  const Shape counts = call.list("repeats", 1);
  if (counts.rank() != call.shape().rank()) fail("repeats needs one count for each axis");
  call.give(tile(call.x(), counts));
}

/// Where each cell of a padded axis comes from. Cropping comes first.
Integers padded_positions(std::string_view mode, std::int64_t size, std::int64_t before,
                          std::int64_t after) {
  const std::int64_t first = std::max<std::int64_t>(-before, 0),
                     kept = size - first + std::min<std::int64_t>(after, 0);
  if (kept < 1) fail("there is nothing to pad with in the mode '{}'", mode);
  const std::int64_t period = mode == "wrap" ? kept : std::max<std::int64_t>(2 * kept - 2, 1);
  Integers positions = counting(size + before + after);
  for (std::int64_t& position : positions) {
    const std::int64_t offset = position - before - first,
                       phase = (offset % period + period) % period;
    position = first + (mode == "edge" ? std::clamp<std::int64_t>(offset, 0, kept - 1)
                        : phase < kept ? phase
                                       : period - phase);
  }
  return positions;
}

void record_pad(Call& call) {
  const Shape shape = call.shape();
  const Integers pads = call.list("pads", 1), axes = call.has_input(3)
                                                         ? axes_in(call.indices(3), shape.rank())
                                                         : counting(shape.rank());
  if (pads.size() != 2 * axes.size()) fail("pads needs {} numbers", 2 * axes.size());
  const std::string_view mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  Integers cells(2 * shape.rank());
  Value y = call.value(0);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const auto axis = static_cast<int>(axes[i]), from_last = shape.rank() - 1 - axis;
    const std::int64_t before = cells[2 * from_last] = pads[i];
    const std::int64_t after = cells[2 * from_last + 1] = pads[axes.size() + i];
    if (mode == "constant" || (before == 0 && after == 0)) continue;
    y = taken(call, y, axis, padded_positions(mode, shape[axis], before, after));
  }
  if (mode != "constant") return call.give(y);
  const double fill = call.has_input(2) ? call.scalar(2) : call.number("value", 0);
  // One end may be cropped as far as into the padding of the other.
  Integers cropped(cells.size());
  for (std::size_t i = 0; i < cells.size(); ++i) {
    if (cells[i] < 0) std::swap(cells[i], cropped[i]);
  }
  const Expr padded = pad(call.x(), cells, {.value = fill});
  call.give(std::ranges::count(cropped, 0) == std::ssize(cropped) ? padded : pad(padded, cropped));
}

void record_blocks(Call& call) {
  const Shape s = call.shape();
  const std::int64_t b = call.integer("blocksize");
  if (s.rank() != 4 || b < 1) fail("needs 4 axes and a blocksize, not {} and {}", s, b);
  const bool depth_last = call.choice("mode", {"DCR", "CRD"}) == "DCR";
  if (call.op() == "SpaceToDepth") {
    const Expr blocks = reshape(call.x(), {s[0], s[1], s[2] / b, b, s[3] / b, b});
    const std::int64_t depth = Shape{s[1], b, b}.size();
    const Integers order = depth_last ? Integers{0, 3, 5, 1, 2, 4} : Integers{0, 1, 3, 5, 2, 4};
    return call.give(reshape(permute(blocks, order), {s[0], depth, s[2] / b, s[3] / b}));
  }
  const std::int64_t depth = s[1] / (b * b);
  const Expr blocks =
      depth_last ? permute(reshape(call.x(), {s[0], b, b, depth, s[2], s[3]}), {0, 3, 4, 1, 5, 2})
                 : permute(reshape(call.x(), {s[0], depth, b, b, s[2], s[3]}), {0, 1, 4, 2, 5, 3});
  call.give(reshape(blocks, {s[0], depth, s[2] * b, s[3] * b}));
}

}  // namespace

std::span<const Operator> shape_operators() {
  static constexpr auto table = std::to_array<Operator>({
      {"Concat", any_number, "axis", record_concat},
      {"Constant", 0, "value value_float value_floats value_int value_ints", record_constant},
      {"ConstantOfShape", 1, "value", record_constant_of_shape},
      {"DepthToSpace", 1, "blocksize mode", record_blocks},
      {"Expand", 2, "", record_expand},
      {"EyeLike", 1, "dtype k", record_eye_like},
      {"Flatten", 1, "axis", record_flatten},
      {"Identity", 1, "", [](Call& c) { c.give(c.value(0)); }},
      {"Pad", 4, "mode pads value", record_pad, 1},
      {"Range", 3, "stash_type", record_range, 0},
      {"Reshape", 2, "allowzero shape", record_reshape},
      {"Shape", 1, "end start", record_shape},
      {"Size", 1, "", [](Call& c) { c.give(Array(Shape(), Integers{c.shape().size()})); }},
      {"Slice", 5, "axes ends starts", record_slice},
      {"SpaceToDepth", 1, "blocksize mode", record_blocks},
      {"Split", 2, "axis num_outputs split", record_split},
      {"Squeeze", 2, "axes", record_squeeze},
      {"Tile", 2, "", record_tile},
      {"Transpose", 1, "perm", record_transpose},
      {"Unsqueeze", 2, "axes", record_unsqueeze},
  });
  return table;
}

}  // namespace ebb::detail::onnx
