// Pooling, done one axis at a time.
#include <ebb/functions.h>
#include <ebb/rearranging.h>

#include <algorithm>
#include <numeric>

#include "nodes/spatial/window.h"

namespace ebb {

using namespace detail;

namespace {

/// Pools the last two axes of x, however many others it has.
Expr max_pool_planes(const Expr& x, const WindowAxis& rows, const WindowAxis& columns) {
  const Shape& shape = type_of(x).shape;
  const std::int64_t batch = leading_axes(shape, 3).size();
  const Expr pooled =
      max_pool2d(reshape(x, {batch, shape[-3], shape[-2], shape[-1]}),
                 {.window = {rows.size, columns.size},
                  .stride = {rows.stride, columns.stride},
                  .padding = {rows.before, rows.after, columns.before, columns.after}});
  return reshape(pooled, joined(leading_axes(shape, 2), {rows.output, columns.output}));
}

Expr max_pool_line(const Operand& x, const PoolSettings& options) {
  const WindowAxis axis = SpatialAxes(x, 1, "max_pool1d").pool(0, options);
  return squeeze(max_pool_planes(unsqueeze(x, -2), {}, axis), -2);
}

Expr max_pool_volume(const Operand& x, const PoolSettings& options) {
  const SpatialAxes axes(x, 3, "max_pool3d");
  const auto window = [&](int i) { return axes.pool(i, options); };
  const Expr planes = max_pool_planes(x, window(1), window(2));
  Shape shape = type_of(planes).shape;
  const std::int64_t area = shape[-2] * shape[-1];
  shape[-3] = window(0).output;
  return reshape(max_pool_planes(flatten(planes, -2), window(0), {area, area}), shape);
}

Expr window_means(const Operand& x, int count, const PoolSettings& options, bool counts_padding,
                  const char* action) {
  const SpatialAxes axes(x, count, action);
  Expr y = widened(x);
  for (int i = 0; i < count; ++i) {
    const WindowAxis window = axes.pool(i, options);
    const auto means = [&](const Expr& values, int axis, std::int64_t before, std::int64_t after) {
      const Expr padded = pad_axis(values, axis, before, after);
      return mean(unfold(padded, axis, window.size, window.stride), -1);
    };
    y = means(y, axes.first() + i, window.before, window.after);
    const std::int64_t before = counts_padding ? window.before : 0;
    const std::int64_t after =
        counts_padding ? axes.window(i, options.window, options.stride, options.padding, 1).after
                       : 0;
    if (before == window.before && after == window.after) continue;
    const Expr counted = constant_for(y, 1, {before + window.input + after});
    y /= along_axis(means(counted, 0, window.before - before, window.after - after), i, count);
  }
  return cast(y, type_of(x).dtype);
}

Expr average_pool(const Operand& x, int count, const AvgPoolOptions& options, const char* action) {
  return composite(action, window_means, x, count, PoolSettings(options), options.count_include_pad,
                   action);
}

/// Window i runs from floor(i * length / size) to ceil((i + 1) * length / size).
struct AdaptiveWindows {
  AdaptiveWindows(const Expr& x, std::int64_t length, std::int64_t size)
      : longest((length - std::gcd(length, size) + size - 1) / size + 1) {
    const Expr i = unsqueeze(positions(x, size), 1);
    const auto edge = [&](const Expr& window) {
      return window * static_cast<double>(length) / static_cast<double>(size);
    };
    places = floor(edge(i)) + positions(x, longest);
    last = ceil(edge(i + 1)) - 1;
  }

  std::int64_t longest;
  Expr places, last;  ///< [size, longest], which run past a short window, and [size, 1]
};

Expr adaptive_mean(const Expr& x, int axis, std::int64_t size) {
  const auto& [shape, dtype, device] = type_of(x);
  const std::int64_t each = shape[axis] / size;
  if (each * size == shape[axis]) return mean(unfold(x, axis, each, each), -1);
  const auto [longest, places, last] = AdaptiveWindows(x, shape[axis], size);
  const Expr inside = places <= last;
  const Expr cells = take(x, axis, cast(flatten(where(inside, places, -1)), DType::i64));
  return sum(reshape(cells, spliced(shape, axis, axis + 1, {size, longest})), axis + 1) /
         along_axis(sum(cast(inside, dtype), 1), axis, shape.rank());
}

/// Of tied cells the first gets the gradient. A short window repeats its last cell.
Expr adaptive_maximum(const Expr& x, int axis, std::int64_t size) {
  const Shape& shape = type_of(x).shape;
  const auto [longest, places, last] = AdaptiveWindows(x, shape[axis], size);
  const Expr cells = take(x, axis, cast(flatten(minimum(places, last)), DType::i64));
  // As images of one row with their channels last, which is how pooling takes them.
  const Expr rows = reshape(cells, {axes_between(shape, 0, axis).size(), 1, size * longest,
                                    axes_between(shape, axis + 1, shape.rank()).size()});
  const Expr pooled =
      max_pool_planes(permute(rows, {0, 3, 1, 2}), {}, {size * longest, size, longest, longest});
  return reshape(permute(pooled, {0, 2, 3, 1}), spliced(shape, axis, axis + 1, {size}));
}

using AxisPooling = Expr (*)(const Expr& x, int axis, std::int64_t size);

Expr pool_each_axis(const Operand& x, int count, const Sizes& size, AxisPooling along,
                    const char* action) {
  const SpatialAxes axes(x, count, action);
  // Outer axes shrink the image by whole rows, but ties are settled in row-major order only if the
  // last axis goes first. With the channels after it, that too moves by whole rows.
  const bool turns = along == adaptive_maximum;
  const int first = axes.first() - (turns ? 1 : 0), last = axes.first() + count - 1;
  Expr y = turns ? move_axis(widened(x), first, last) : widened(x);
  for (int step = 0; step < count; ++step) {
    const int i = turns ? count - 1 - step : step;
    y = along(y, first + i, axes.option(size, i, "size", 1));
  }
  return cast(turns ? move_axis(y, last, first) : y, type_of(x).dtype);
}

Expr adaptive_pool(const Operand& x, int count, const Sizes& size, AxisPooling along,
                   const char* action) {
  return composite(action, pool_each_axis, x, count, size, along, action);
}

Expr pool_globally(const Operand& image, bool takes_maximum, const char* action) {
  const int first = SpatialAxes(image, 2, action).first();
  return takes_maximum ? max(image, {first, first + 1}) : mean(image, {first, first + 1});
}

}  // namespace

Expr max_pool1d(Operand x, const MaxPoolOptions& options) {
  return composite("max_pool1d", max_pool_line, x, PoolSettings(options));
}
Expr max_pool3d(Operand x, const MaxPoolOptions& options) {
  return composite("max_pool3d", max_pool_volume, x, PoolSettings(options));
}

Expr avg_pool1d(Operand x, const AvgPoolOptions& options) {
  return average_pool(x, 1, options, "avg_pool1d");
}
Expr avg_pool2d(Operand x, const AvgPoolOptions& options) {
  return average_pool(x, 2, options, "avg_pool2d");
}
Expr avg_pool3d(Operand x, const AvgPoolOptions& options) {
  return average_pool(x, 3, options, "avg_pool3d");
}

Expr adaptive_avg_pool1d(Operand x, const Sizes& size) {
  return adaptive_pool(x, 1, size, adaptive_mean, "adaptive_avg_pool1d");
}
Expr adaptive_avg_pool2d(Operand x, const Sizes& size) {
  return adaptive_pool(x, 2, size, adaptive_mean, "adaptive_avg_pool2d");
}
Expr adaptive_avg_pool3d(Operand x, const Sizes& size) {
  return adaptive_pool(x, 3, size, adaptive_mean, "adaptive_avg_pool3d");
}
Expr adaptive_max_pool1d(Operand x, const Sizes& size) {
  return adaptive_pool(x, 1, size, adaptive_maximum, "adaptive_max_pool1d");
}
Expr adaptive_max_pool2d(Operand x, const Sizes& size) {
  return adaptive_pool(x, 2, size, adaptive_maximum, "adaptive_max_pool2d");
}
Expr adaptive_max_pool3d(Operand x, const Sizes& size) {
  return adaptive_pool(x, 3, size, adaptive_maximum, "adaptive_max_pool3d");
}

Expr global_avg_pool2d(Operand image) {
  return composite("global_avg_pool2d", pool_globally, image, false, "global_avg_pool2d");
}
Expr global_max_pool2d(Operand image) {
  return composite("global_max_pool2d", pool_globally, image, true, "global_max_pool2d");
}

}  // namespace ebb
