// Element types from their definitions, so that the references share no code with the back ends.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "tests/devices/primitives_rig.h"

namespace ebb::test {
namespace {

/// A 16-bit float with a sign, an exponent and `fraction` bits.
struct Half {
  int fraction;
  int bias() const { return (1 << (14 - fraction)) - 1; }
  int exponent(double value) const { return std::max(std::ilogb(value), 1 - bias()); }

  double round(double value) const {
    if (value == 0 || !std::isfinite(value)) return value;
    const double unit = std::ldexp(1, exponent(value) - fraction);
    const double result = std::nearbyint(value / unit) * unit;
    return std::abs(result) < std::ldexp(2, bias()) ? result : value * infinity;
  }

  std::uint16_t encode(double value) const {
    const int sign = std::signbit(value) ? 0x8000 : 0;
    if (std::isnan(value)) return 0x7FFF;
    if (std::isinf(value)) return sign | (2 * bias() + 1) << fraction;
    if (value == 0) return sign;
    // A normal number's leading one carries into the exponent field.
    const auto units = static_cast<int>(std::ldexp(std::abs(value), fraction - exponent(value)));
    return sign | (((exponent(value) + bias() - 1) << fraction) + units);
  }

  double decode(std::uint16_t bits) const {
    const int field = (bits & 0x7FFF) >> fraction, units = bits & ((1 << fraction) - 1);
    double size =
        std::ldexp(units + (field > 0 ? 1 << fraction : 0), std::max(field, 1) - bias() - fraction);
    if (field == 2 * bias() + 1) size = units == 0 ? infinity : not_a_number;
    return bits >= 0x8000 ? -size : size;
  }
};

Half half(DType dtype) { return {dtype == DType::f16 ? 10 : 7}; }

double saturated(double value, double low, double high) {
  return std::isnan(value) ? 0 : std::clamp(std::trunc(value), low, high);
}

template <class T, class Convert>
Bytes store(const Values& values, Convert convert) {
  Bytes bytes(values.size() * sizeof(T));
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto element = static_cast<T>(convert(values[i]));
    std::memcpy(&bytes[i * sizeof(T)], &element, sizeof(T));
  }
  return bytes;
}

template <class T>
Values load(const Bytes& bytes) {
  Values values(bytes.size() / sizeof(T));
  for (std::size_t i = 0; i < values.size(); ++i) {
    T element;
    std::memcpy(&element, &bytes[i * sizeof(T)], sizeof(T));
    values[i] = static_cast<double>(element);
  }
  return values;
}

}  // namespace

double rounded(DType dtype, double value) {
  switch (dtype) {
    case DType::f32: return static_cast<float>(value);
    case DType::f64: return value;
    case DType::i64: return saturated(value, -0x1p63, 0x1p63);
    case DType::i32: return saturated(value, -0x1p31, 0x1p31 - 1);
    case DType::u8: return saturated(value, 0, 255);
    case DType::i8: return saturated(value, -128, 127);
    case DType::boolean: return value != 0 ? 1 : 0;
    default: return half(dtype).round(value);
  }
}

Bytes encode(DType dtype, const Values& values) {
  const auto round = [&](double value) { return rounded(dtype, value); };
  switch (dtype) {
    case DType::f32: return store<float>(values, round);
    case DType::f64: return store<double>(values, round);
    case DType::i64: return store<std::int64_t>(values, round);
    case DType::i32: return store<std::int32_t>(values, round);
    case DType::i8: return store<std::int8_t>(values, round);
    case DType::u8:
    case DType::boolean: return store<std::uint8_t>(values, round);
    default:
      return store<std::uint16_t>(values, [&](double x) { return half(dtype).encode(round(x)); });
  }
}

Values decode(DType dtype, const Bytes& bytes) {
  switch (dtype) {
    case DType::f32: return load<float>(bytes);
    case DType::f64: return load<double>(bytes);
    case DType::i64: return load<std::int64_t>(bytes);
    case DType::i32: return load<std::int32_t>(bytes);
    case DType::i8: return load<std::int8_t>(bytes);
    case DType::u8:
    case DType::boolean: return load<std::uint8_t>(bytes);
    default: break;
  }
  Values values = load<std::uint16_t>(bytes);
  for (double& value : values) value = half(dtype).decode(static_cast<std::uint16_t>(value));
  return values;
}

Values Random::values(DType dtype, std::int64_t count, double low, double high) {
  Values result(count);
  for (double& value : result) value = rounded(dtype, real(low, high));
  return result;
}

Operand input(DType dtype, const Values& values, std::size_t shift) {
  return {.dtype = dtype, .before = encode(dtype, values), .shift = shift};
}

Operand output(DType dtype, Values expected, Values tolerance, std::size_t shift) {
  const std::size_t bytes = expected.size() * size_of(dtype);
  return {.dtype = dtype,
          .before = Bytes(bytes, std::byte{0xFF}),
          .expected = std::move(expected),
          .tolerance = std::move(tolerance),
          .shift = shift};
}

}  // namespace ebb::test
