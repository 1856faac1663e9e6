// Widening the integers and the 8-bit floats that Ebb lacks.
#include "framework/formats/stored_type.h"

#include <array>
#include <cmath>
#include <cstring>
#include <utility>

#include "devices/base/fail.h"

namespace ebb::detail {
namespace {

/// From the last element back, so that none is overwritten before it is read.
template <class Stored, class Wide>
void widen_each(std::span<std::byte> elements, const auto& value_of) {
  for (std::size_t i = elements.size() / sizeof(Wide); i-- > 0;) {
    Stored stored;
    std::memcpy(&stored, &elements[i * sizeof(Stored)], sizeof(Stored));
    const Wide wide = value_of(stored);
    std::memcpy(&elements[i * sizeof(Wide)], &wide, sizeof(Wide));
  }
}

template <class Stored, class Wide>
void widen_integers(std::span<std::byte> elements) {
  widen_each<Stored, Wide>(elements, [](Stored stored) {
    if (!std::in_range<Wide>(stored)) fail("{} is too large for {}", stored, dtype_of<Wide>());
    return static_cast<Wide>(stored);
  });
}

/// A sign, an exponent and a fraction, as IEEE 754 reads a finite number.
float finite_float8(int bits, int fraction_bits, int bias) {
  const int one = 1 << fraction_bits, exponent = (bits & 0x7f) / one, fraction = bits % one;
  const float size = exponent == 0 ? std::ldexp(fraction, 1 - bias - fraction_bits)
                                   : std::ldexp(one + fraction, exponent - bias - fraction_bits);
  return bits & 0x80 ? -size : size;
}

float float8_e4m3(int bits) { return (bits & 0x7f) == 0x7f ? NAN : finite_float8(bits, 3, 7); }
float float8_e5m2(int bits) {
  if ((bits & 0x7f) < 0x7c) return finite_float8(bits, 2, 15);
  return bits == 0x7c ? INFINITY : bits == 0xfc ? -INFINITY : NAN;
}
float float8_e4m3_fnuz(int bits) { return bits == 0x80 ? NAN : finite_float8(bits, 3, 8); }
float float8_e5m2_fnuz(int bits) { return bits == 0x80 ? NAN : finite_float8(bits, 2, 16); }
float float8_e8m0(int bits) { return bits == 0xff ? NAN : std::ldexp(1.0F, bits - 127); }

template <float (*decode)(int bits)>
void widen_floats(std::span<std::byte> elements) {
  std::array<float, 256> values;
  for (int bits = 0; bits < 256; ++bits) values[bits] = decode(bits);
  widen_each<std::uint8_t, float>(elements, [&](std::uint8_t bits) { return values[bits]; });
}

}  // namespace

std::span<const StoredType> stored_types() {
  static constexpr auto types = std::to_array<StoredType>({
      {"F32", "f4", DType::f32},
      {"F64", "f8", DType::f64},
      {"BF16", "", DType::bf16},
      {"F16", "f2", DType::f16},
      {"I64", "i8", DType::i64},
      {"I32", "i4", DType::i32},
      {"U8", "u1", DType::u8},
      {"BOOL", "b1", DType::boolean},
      {"I8", "i1", DType::i8},
      {"I16", "i2", DType::i32, 2, widen_integers<std::int16_t, std::int32_t>},
      {"U16", "u2", DType::i32, 2, widen_integers<std::uint16_t, std::int32_t>},
      {"U32", "u4", DType::i64, 4, widen_integers<std::uint32_t, std::int64_t>},
      {"U64", "u8", DType::i64, 8, widen_integers<std::uint64_t, std::int64_t>},
      {"F8_E4M3", "", DType::f32, 1, widen_floats<float8_e4m3>},
      {"F8_E5M2", "", DType::f32, 1, widen_floats<float8_e5m2>},
      {"F8_E4M3FNUZ", "", DType::f32, 1, widen_floats<float8_e4m3_fnuz>},
      {"F8_E5M2FNUZ", "", DType::f32, 1, widen_floats<float8_e5m2_fnuz>},
      {"F8_E8M0", "", DType::f32, 1, widen_floats<float8_e8m0>},
  });
  return types;
}

}  // namespace ebb::detail
