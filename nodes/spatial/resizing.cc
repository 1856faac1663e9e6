// Resizing, done one axis at a time.
#include <ebb/functions.h>
#include <ebb/rearranging.h>
#include <ebb/spatial.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "nodes/rules/composing.h"
#include "nodes/spatial/cubic.h"

namespace ebb {

using namespace detail;

namespace {

Expr resize_nearest(const Expr& x, int axis, std::int64_t size) {
  const std::int64_t length = type_of(x).shape[axis];
  // For a power of two the scale below is exact, and a gradient of sums is faster than a scatter.
  if (size % length == 0 && std::has_single_bit(static_cast<std::uint64_t>(size / length)) &&
      type_of(x).shape.rank() < max_rank - 1) {
    return repeat_interleave(x, size / length, axis);
  }
  // In f32, which decides the cell at a border as PyTorch does.
  const float scale = static_cast<float>(length) / static_cast<float>(size);
  const Expr from = cast(positions(x, size, DType::f32) * scale, DType::f64);
  return take(x, axis, cast(clamp(from, {}, static_cast<double>(length - 1)), DType::i64));
}

/// The cells that each cell of the result is blended from, and their weights. Both are [count,
/// size].
struct Taps {
  Expr cells, weights;
};

Taps taps_for(const Expr& x, std::int64_t length, std::int64_t size,
              const InterpolateOptions& options) {
  const bool is_cubic = options.mode == Interpolation::cubic;
  const auto last = static_cast<double>(length - 1), count = static_cast<double>(size);
  const double scale = (last + 1) / count, stretch = options.antialias ? std::max(scale, 1.0) : 1;
  const double support = is_cubic ? 2 : 1;
  const auto reach = static_cast<std::int64_t>(std::ceil(support * stretch));
  const Expr i = positions(x, size);
  Expr centres =
      options.align_corners ? i * (last / std::max(count - 1, 1.0)) : (i + 0.5) * scale - 0.5;
  if (!is_cubic && !options.antialias) centres = clamp(centres, 0);
  const Expr cells = floor(centres) + unsqueeze(positions(x, 2 * reach) + (1 - reach), 1);
  const Expr distances = abs(cells - centres) / stretch, held = clamp(cells, 0, last);
  // PyTorch takes the slope from OpenCV, but for smoothing from Pillow.
  const Expr weights =
      is_cubic ? cubic_weight(distances, options.antialias ? -0.5 : -0.75) : 1 - distances;
  if (!options.antialias) return {held, weights};
  const Expr counts = cells == held && distances < support, kept = where(counts, weights, 0);
  return {where(counts, cells, -1), kept / sum(kept, 0)};
}

Expr resize_blended(const Expr& x, int axis, std::int64_t size, const InterpolateOptions& options) {
  const auto& [shape, dtype, device] = type_of(x);
  const Taps taps = taps_for(x, shape[axis], size, options);
  const Expr cells = cast(taps.cells, DType::i64), weights = cast(taps.weights, dtype);
  const std::int64_t count = type_of(cells).shape[0];
  if (count > 4 && shape.rank() < max_rank) {
    const Expr all =
        reshape(take(x, axis, flatten(cells)), spliced(shape, axis, axis + 1, {count, size}));
    return sum(all * along_axis(weights, axis, shape.rank()), axis);
  }
  Expr y;
  for (std::int64_t k = 0; k < count; ++k) {
    const Expr term = take(x, axis, cells[k]) * along_axis(weights[k], axis, shape.rank());
    y = k == 0 ? term : y + term;
  }
  return y;
}

Expr resized(const Operand& x, const Shape& size, const InterpolateOptions& options) {
  constexpr const char* name = "interpolate";
  const Shape& shape = shape_with_axes(x, size.rank(), name);
  const bool blends = options.mode != Interpolation::nearest;
  if (blends) floating_type(x, name);
  if (!blends && (options.align_corners || options.antialias)) {
    fail_at(x.where, "interpolate: {} applies only to Interpolation::linear and cubic",
            options.antialias ? "antialias" : "align_corners");
  }
  if (options.align_corners && options.antialias)
    fail_at(x.where, "interpolate: antialias cannot go with align_corners");
  Expr y = blends ? widened(x) : Expr(x);
  const auto resize = [&](int i) {
    y = blends ? resize_blended(y, shape.rank() + i, size[i], options)
               : resize_nearest(y, shape.rank() + i, size[i]);
  };
  // The last axis takes an index for each element, so its turn comes when there are fewest.
  for (int i = -size.rank(); i < 0; ++i) {
    if (size[i] < 1 || shape[i] < 1)
      fail_at(x.where, "interpolate: cannot resize {} to {}", shape, size);
    if (options.antialias && size[i] < shape[i]) resize(i);
  }
  for (int i = -1; i >= -size.rank(); --i) {
    if (size[i] != type_of(y).shape[i]) resize(i);
  }
  return cast(y, type_of(x).dtype);
}

}  // namespace

Expr interpolate(Operand x, const Shape& size, const InterpolateOptions& options) {
  return composite("interpolate", resized, x, size, options);
}

}  // namespace ebb
