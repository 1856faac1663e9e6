// Windows, padding and repetition. Only unfold is an op of its own, and that is a view.
#include <ebb/functions.h>
#include <ebb/rearranging.h>

#include <algorithm>

#include "nodes/rules/composing.h"
#include "nodes/rules/ragged.h"

namespace ebb {

using namespace detail;

namespace {

struct UnfoldSettings {
  std::int64_t axis, size, step;
};

constexpr Op unfold_op{
    .name = "unfold",
    .infer =
        [](Inference& node) {
          const auto [axis, size, step] = node.attributes.as<UnfoldSettings>();
          Shape shape = joined(node.inputs[0].shape, {size});
          shape[static_cast<int>(axis)] = (shape[static_cast<int>(axis)] - size) / step + 1;
          node.give(shape);
        },
    .gradient =
        [](Backward& b) {
          const auto axis = static_cast<int>(b.attributes()[0]);
          b.give(0, fold(b.dy(), axis, b.x_type().shape[axis], b.attributes()[2]));
        },
    .lower =
        [](Lowering& node) {
          const auto [along, size, step] = node.attributes().as<UnfoldSettings>();
          const auto axis = static_cast<int>(along);
          View windows = node.input();
          windows.shape = node.type().shape;
          windows.stride(windows.shape.rank() - 1) = size == 1 ? 0 : windows.stride(axis);
          windows.stride(axis) *= windows.shape[axis] == 1 ? 0 : step;
          node.give(windows);
        },
    .batch = batch_along_axis,
    .traits = Op::is_view,
    .pack = pack_across_axis};

Expr merge_with_next(const Expr& x, int axis) {
  const Shape& shape = type_of(x).shape;
  return reshape(x, spliced(shape, axis, axis + 2, {shape[axis] * shape[axis + 1]}));
}

/// Repeats the whole of an axis, or `each` of its positions, by broadcasting along a new axis.
Expr repeated(const Operand& x, int axis, std::int64_t count, bool each, const char* action) {
  if (count < 0) fail_at(x.where, "{}: cannot make {} copies", action, count);
  if (count == 1) return x;
  const int added = resolve_axis(x, each ? axis + 1 : axis, action, 1);
  const Shape shape = spliced(type_of(x).shape, added, added, {count});
  return merge_with_next(broadcast_to(unsqueeze(x, added), shape), axis);
}

/// For the modes that copy cells of x.
Expr pad_by_copies(const Operand& x, int axis, std::int64_t before, std::int64_t after,
                   PadMode mode) {
  const Shape& shape = type_of(x).shape;
  if (mode == PadMode::circular && std::min(before, after) < 0) {
    // What is cropped does not come round again.
    Expr kept =
        pad_axis(x, axis, std::min<std::int64_t>(before, 0), std::min<std::int64_t>(after, 0));
    if (std::max(before, after) <= 0) return kept;
    return pad_by_copies({kept, x.where}, axis, std::max<std::int64_t>(before, 0),
                         std::max<std::int64_t>(after, 0), mode);
  }
  const std::int64_t size = shape[axis], most = std::max(before, after);
  if (size == 0 || (mode == PadMode::reflect && most >= size) ||
      (mode == PadMode::circular && most > size)) {
    fail_at(x.where, "pad: axis {} of {} is too short to supply {} cells", axis, shape, most);
  }
  const auto last = static_cast<double>(size - 1);
  Expr from = positions(x, before + size + after) - static_cast<double>(before);
  if (mode == PadMode::reflect) from = last - abs(last - abs(from));
  if (mode == PadMode::replicate) from = clamp(from, 0, last);
  if (mode == PadMode::circular) from = remainder(from, constant_for(from, last + 1));
  return take(x, axis, cast(from, DType::i64));
}

/// The cells before and after each axis, from the last axis back.
using PadCells = std::array<std::int64_t, 2 * std::size_t{max_rank}>;

Expr padded(const Operand& x, const PadCells& cells, PadMode mode,
            const std::optional<Expr>& value) {
  const Shape& shape = type_of(x).shape;
  Expr y = x;
  for (std::size_t i = 0; i < 2 * static_cast<std::size_t>(shape.rank()); i += 2) {
    const int axis = shape.rank() - 1 - static_cast<int>(i / 2);
    const std::int64_t before = cells[i], after = cells[i + 1], size = shape[axis];
    if (before == 0 && after == 0) continue;
    if (std::min(before, after) < -size || std::max(before, after) > (std::int64_t{1} << 40) ||
        before + after < -size) {
      fail_at(x.where, "pad: cannot add {} and {} cells to axis {} of {}", before, after, axis,
              shape);
    }
    y = value ? pad_axis(y, axis, before, after, value)
              : pad_by_copies({y, x.where}, axis, before, after, mode);
  }
  return y;
}

Expr tiled(const Operand& x, const Shape& counts) {
  Expr y = x;
  while (type_of(y).shape.rank() < counts.rank()) y = unsqueeze(y, 0);
  const int first = type_of(y).shape.rank() - counts.rank();
  for (int i = counts.rank() - 1; i >= 0; --i) {
    y = repeated({y, x.where}, first + i, counts[i], false, "tile");
  }
  return y;
}

}  // namespace

Expr detail::pad_axis(Expr x, int axis, std::int64_t before, std::int64_t after,
                      const std::optional<Expr>& value) {
  const auto cells = [&](std::int64_t count) {
    const Shape shape = spliced(type_of(x).shape, axis, axis + 1, {count});
    return value ? broadcast_to(*value, shape) : constant_for(x, 0, shape);
  };
  // An empty piece would keep the op out of batches.
  if (before > 0 && after > 0) return concatenate({cells(before), x, cells(after)}, axis);
  if (before > 0) x = concatenate({cells(before), x}, axis);
  if (after > 0) x = concatenate({x, cells(after)}, axis);
  if (before >= 0 && after >= 0) return x;
  return slice(x, axis, std::max<std::int64_t>(-before, 0),
               type_of(x).shape[axis] + std::min<std::int64_t>(after, 0));
}

Expr detail::fold(const Expr& windows, int axis, std::int64_t length, std::int64_t step) {
  const Shape& shape = type_of(windows).shape;
  if (shape[axis] == 1) step = shape[-1];
  const Expr cells = move_axis(windows, shape.rank() - 1, axis + 1);
  Expr total;
  // Any `step` neighbouring cells of all the windows lie end to end, without overlap.
  for (std::int64_t first = 0; first < shape[-1]; first += step) {
    const Expr run =
        merge_with_next(pad_axis(cells, axis + 1, -first, first + step - shape[-1]), axis);
    const Expr term = pad_axis(run, axis, first, length - first - shape[axis] * step);
    total = first == 0 ? term : total + term;
  }
  return total;
}

Expr unfold(Operand x, Axis axis, Integer size, Integer step) {
  axis = resolve_axis(x, axis, "unfold");
  const Shape& shape = type_of(x).shape;
  if (size < 1 || size > shape[axis] || step < 1) {
    fail_at(x.where, "unfold: windows of {} at steps of {} do not lie along axis {} of {}", size,
            step, axis, shape);
  }
  return record(unfold_op, {x}, Attributes::of(UnfoldSettings{axis, size, step}));
}

Expr slice(Operand x, Axis axis, Integer start, Integer stop, Integer step) {
  const Tape::Site site(x, "slice");
  if (step < 1) fail_at(x.where, "slice: the step must be at least 1, not {}; see flip", step);
  Expr range = slice(x, axis, start, stop);
  if (step == 1 || type_of(range).shape[axis] == 0) return range;
  return squeeze(unfold(range, axis, 1, step), -1);
}

Expr select(Operand x, Axis axis, Integer position) {
  const Tape::Site site(x, "select");
  axis = resolve_axis(x, axis, "select");
  const Shape& shape = type_of(x).shape;
  if (position < -shape[axis] || position >= shape[axis]) {
    fail_at(x.where, "select: the position {} is outside axis {} of {}", position, axis, shape);
  }
  if (position < 0) position = position + shape[axis];
  return squeeze(slice(x, axis, position, position + 1), axis);
}

// NOLINTNEXTLINE(readability-const-return-type)
const Expr Expr::operator[](Subscript position) const {
  return select({*this, position.where}, 0, position.value);
}

std::vector<Expr> unbind(Operand x, Axis axis) {
  const Tape::Site site(x, "unbind");
  const std::int64_t count = type_of(x).shape[resolve_axis(x, axis, "unbind")];
  if (count == 0) return {};
  // Slices batch with those of a value of another length, which the pieces of a split do not.
  const bool slices = axis == 0 && Tape::of(handle_of(x), "unbind", x.where).recorder();
  std::vector<Expr> pieces = slices ? std::vector<Expr>() : chunk(x, count, axis);
  for (std::int64_t i = 0; slices && i < count; ++i) pieces.push_back(slice(x, 0, i, i + 1));
  for (Expr& piece : pieces) piece = squeeze(piece, axis);
  return pieces;
}

Expr diagonal(Operand x, Integer offset) {
  const Tape::Site site(x, "diagonal");
  const Shape& shape = shape_with_axes(x, 2, "diagonal");
  offset = std::clamp<std::int64_t>(offset, -shape[-2], shape[-1]);
  const std::int64_t row = std::max<std::int64_t>(-offset, 0), column = row + offset;
  const std::int64_t count = std::min(shape[-2] - row, shape[-1] - column);
  const std::int64_t first = row * shape[-1] + column, step = shape[-1] + 1;
  if (count == 0) return slice(flatten(x, -2), -1, 0, 0);
  return slice(flatten(x, -2), -1, first, first + (count - 1) * step + 1, step);
}

Expr diag_embed(Operand x) {
  const auto body = [](Operand a) {
    const Expr places = positions(a, shape_with_axes(a, 1, "diag_embed")[-1]);
    return where(unsqueeze(places, 1) == places, unsqueeze(a, -1), zero_for(a));
  };
  return composite("diag_embed", body, x);
}

Expr pad(Operand x, const std::vector<std::int64_t>& cells, const PadOptions& options) {
  const Shape& shape = type_of(x, "pad").shape;
  if (cells.size() % 2 != 0 || std::ssize(cells) / 2 > shape.rank()) {
    fail_at(x.where, "pad: needs two numbers for each of the last axes of {}, not {} numbers",
            shape, cells.size());
  }
  PadCells padding{};
  std::ranges::copy(cells, padding.begin());
  std::optional<Expr> value;
  if (options.mode == PadMode::constant) value = scalar_like(x, options.value, "pad");
  return composite("pad", padded, x, padding, options.mode, value);
}

Expr flip(Operand x, const Axes& axes) {
  const auto body = [](Operand a, std::int64_t mask) {
    const Shape& shape = type_of(a).shape;
    Expr y = a;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (!has_axis(mask, axis) || shape[axis] < 2) continue;
      const auto last = static_cast<double>(shape[axis] - 1);
      y = take(y, axis, cast(last - positions(a, shape[axis]), DType::i64));
    }
    return y;
  };
  return composite("flip", body, x, axis_mask(x, axes, "flip"));
}

Expr roll(Operand x, Integer shift, Axis axis) {
  const std::int64_t size = type_of(x, "roll").shape[resolve_axis(x, axis, "roll")];
  if (size == 0 || shift % size == 0) return x;
  const auto body = [](Operand a, std::int64_t moved, int along) {
    const std::vector<Expr> pieces = split(a, {type_of(a).shape[along] - moved, moved}, along);
    return concatenate({pieces[1], pieces[0]}, along);
  };
  return composite("roll", body, x, (shift % size + size) % size, axis);
}

Expr tile(Operand x, const Shape& counts) { return composite("tile", tiled, x, counts); }

Expr repeat_interleave(Operand x, Integer count, Axis axis) {
  constexpr const char* name = "repeat_interleave";
  return composite(name, repeated, x, resolve_axis(x, axis, name), count, true, name);
}

}  // namespace ebb
