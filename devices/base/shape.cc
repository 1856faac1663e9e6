// Checked arithmetic on shapes, and their printing.
#include <ebb/shape.h>

#include <ostream>

#include "devices/base/fail.h"

namespace ebb {

std::int64_t Shape::size() const {
  // Low enough that sizes in bytes, and sums of those, fit in 64 bits.
  constexpr std::int64_t limit = std::int64_t{1} << 56;
  std::int64_t product = 1;
  bool empty = false;
  for (const std::int64_t size : *this) {
    if (size < 0) detail::fail("the shape {} has a negative size", *this);
    empty |= size == 0;
    if (size > 0 && (__builtin_mul_overflow(product, size, &product) || product >= limit)) {
      detail::fail("the shape {} has too many elements", *this);
    }
  }
  return empty ? 0 : product;
}

void Shape::no_such_axis(int axis) const {
  detail::fail("the shape {} has no axis {}", *this, axis);
}

void Shape::too_many_axes() { detail::fail("a shape has at most {} axes", max_rank); }

std::string to_string(const Shape& shape) {
  std::string text;
  for (const std::int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return '[' + text + ']';
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) { return out << to_string(shape); }

}  // namespace ebb
