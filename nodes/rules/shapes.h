// Arithmetic on shapes. It is all in this header because ebb-onnx uses it too. Axes count from 0.
#pragma once

#include <ebb/shape.h>

#include <optional>

namespace ebb::detail {

/// The sizes of the axes in [first, last).
inline Shape axes_between(const Shape& shape, int first, int last) {
  Shape part;
  for (int axis = first; axis < last; ++axis) part.push_back(shape[axis]);
  return part;
}

/// The number of elements in those axes.
inline std::int64_t count_between(const Shape& shape, int first, int last) {
  return axes_between(shape, first, last).size();
}

/// All axes but the last `trailing`.
inline Shape leading_axes(const Shape& shape, int trailing) {
  return axes_between(shape, 0, shape.rank() - trailing);
}

inline Shape joined(Shape outer, const Shape& inner) {
  for (const std::int64_t size : inner) outer.push_back(size);
  return outer;
}

/// The shape with the axes in [first, last) replaced by `middle`.
inline Shape spliced(const Shape& shape, int first, int last, const Shape& middle = {}) {
  return joined(joined(axes_between(shape, 0, first), middle),
                axes_between(shape, last, shape.rank()));
}

/// The shape followed by `count` axes of size 1, along which it then broadcasts.
inline Shape with_ones(Shape shape, int count) {
  for (int i = 0; i < count; ++i) shape.push_back(1);
  return shape;
}

/// A set of axes is a mask, with bit i for axis i.
constexpr bool has_axis(std::int64_t mask, int axis) { return ((mask >> axis) & 1) != 0; }

/// The number of elements in the axes of a mask.
inline std::int64_t count_along(const Shape& shape, std::int64_t mask) {
  std::int64_t count = 1;
  for (int axis = 0; axis < shape.rank(); ++axis) count *= has_axis(mask, axis) ? shape[axis] : 1;
  return count;
}

/// By NumPy's rule; nothing if they do not fit.
inline std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b) {
  if (a.rank() < b.rank()) return broadcast_shapes(b, a);
  Shape shape = a;
  for (int axis = -b.rank(); axis < 0; ++axis) {
    if (a[axis] == 1) shape[axis] = b[axis];
    if (b[axis] != 1 && b[axis] != shape[axis]) return {};
  }
  return shape;
}

}  // namespace ebb::detail
