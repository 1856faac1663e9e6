// Arrays on the host.
#include "nodes/onnx/array.h"

namespace ebb::detail::onnx {

std::size_t host_count(std::int64_t count) {
  constexpr std::int64_t limit = 1 << 24;
  if (count < 0 || count > limit) {
    fail("it needs {} integers or constants on the host, where the limit is {}", count, limit);
  }
  return static_cast<std::size_t>(count);
}

Shape broadcast_shape(const Shape& a, const Shape& b) {
  if (const std::optional<Shape> both = broadcast_shapes(a, b)) return *both;
  fail("the shapes {} and {} do not broadcast", a, b);
}

Array::Array(DType dtype, const Shape& shape) : dtype_(dtype), shape_(shape) {
  const auto count = static_cast<std::size_t>(shape.size());
  if (!is_floating(dtype)) {
    integers_.resize(count);
  } else if (dtype == DType::f64) {
    doubles_.resize(count);
  } else {
    floats_.resize(count);
  }
}

Values Array::values() const {
  if (!is_floating(dtype_)) return integers_;
  return dtype_ == DType::f64 ? Values(doubles_) : Values(floats_);
}

double Array::real(std::size_t i) const {
  if (!is_floating(dtype_)) return static_cast<double>(integers_[i]);
  return dtype_ == DType::f64 ? doubles_[i] : floats_[i];
}

bool Array::is_uniform() const {
  for (std::size_t i = 1; i < size(); ++i) {
    if (real(i) != real(0)) return false;
  }
  return true;
}

void Array::set(std::size_t i, std::int64_t value) {
  switch (dtype_) {
    case DType::i64: integers_[i] = value; break;
    case DType::i32: integers_[i] = static_cast<std::int32_t>(value); break;
    case DType::u8: integers_[i] = static_cast<std::uint8_t>(value); break;
    case DType::i8: integers_[i] = +static_cast<std::int8_t>(value); break;
    case DType::boolean: integers_[i] = value != 0; break;
    case DType::f64: doubles_[i] = static_cast<double>(value); break;
    default: floats_[i] = static_cast<float>(value);
  }
}

void Array::set(std::size_t i, double value) {
  if (dtype_ == DType::f64) {
    doubles_[i] = value;
  } else if (is_floating(dtype_)) {
    floats_[i] = static_cast<float>(value);
  } else if (dtype_ == DType::boolean) {
    integers_[i] = value != 0;
  } else {
    if (!(value >= -0x1p63 && value < 0x1p63)) fail("{} is not a value of {}", value, dtype_);
    set(i, static_cast<std::int64_t>(value));
  }
}

void Array::copy(std::size_t i, const Array& from, std::size_t position) {
  is_floating(from.dtype_) ? set(i, from.real(position)) : set(i, from.integers_[position]);
}

Array Array::picked(const Shape& shape,
                    const std::function<std::int64_t(std::int64_t)>& source) const {
  const std::size_t count = host_count(shape.size());
  Array result(dtype_, shape);
  for (std::size_t i = 0; i < count; ++i) result.copy(i, *this, source(i));
  return result;
}

Array Array::strided(const Shape& shape, const Integers& strides) const {
  return picked(shape, [&](std::int64_t i) {
    std::int64_t position = 0;
    for (int axis = shape.rank(); axis-- > 0; i /= shape[axis]) {
      position += i % shape[axis] * strides[axis];
    }
    return position;
  });
}

Array Array::broadcast(const Shape& shape) const {
  if (shape == shape_) return *this;
  Integers strides(shape.rank() - shape_.rank());
  for (int axis = 0; axis < shape_.rank(); ++axis) {
    strides.push_back(shape_[axis] == 1 ? 0 : count_between(shape_, axis + 1, shape_.rank()));
  }
  return strided(shape, strides);
}

}  // namespace ebb::detail::onnx
