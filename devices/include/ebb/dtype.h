// Element types.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>

namespace ebb {

enum class DType : std::uint8_t { f32, f64, bf16, f16, i64, i32, u8, boolean, i8 };

namespace detail {

struct TypeTraits {
  const char* name;
  std::size_t size;        ///< in bytes
  DType compute;           ///< the type that arithmetic on it is done in: f32, f64 or i64
  double lowest, highest;  ///< of its finite numbers; i64's highest is rounded up
  /// The most that rounding changes a number, relative to it. Integers have 0, here and in the
  /// next.
  double rounding_unit = 0;
  double least_normal = 0;
};

/// In the order of DType.
inline constexpr TypeTraits type_table[] = {
    {"f32", 4, DType::f32, -0x1.fffffep127, 0x1.fffffep127, 0x1p-24, 0x1p-126},
    {"f64", 8, DType::f64, -0x1.fffffffffffffp1023, 0x1.fffffffffffffp1023, 0x1p-53, 0x1p-1022},
    {"bf16", 2, DType::f32, -0x1.fep127, 0x1.fep127, 0x1p-8, 0x1p-126},
    {"f16", 2, DType::f32, -65504, 65504, 0x1p-11, 0x1p-14},
    {"i64", 8, DType::i64, -0x1p63, 0x1p63},
    {"i32", 4, DType::i64, -0x1p31, 0x1p31 - 1},
    {"u8", 1, DType::i64, 0, 255},
    {"bool", 1, DType::i64, 0, 1},
    {"i8", 1, DType::i64, -128, 127},
};

constexpr const TypeTraits& traits_of(DType dtype) { return type_table[static_cast<int>(dtype)]; }

}  // namespace detail

/// The bytes in one element.
constexpr std::size_t size_of(DType dtype) { return detail::traits_of(dtype).size; }

constexpr bool is_floating(DType dtype) { return detail::traits_of(dtype).compute != DType::i64; }

/// "f32", "bf16", "bool" and so on.
inline std::string to_string(DType dtype) { return detail::traits_of(dtype).name; }

namespace detail {

constexpr DType compute_type(DType dtype) { return traits_of(dtype).compute; }

/// Whether it is a floating type that is stored with fewer digits than it is computed with.
constexpr bool is_low_precision(DType dtype) {
  return is_floating(dtype) && compute_type(dtype) != dtype;
}

/// Whether both are integer types, and `to` lacks some numbers of `from`. bool is no integer here.
constexpr bool narrows(DType from, DType to) {
  const TypeTraits &given = traits_of(from), &wanted = traits_of(to);
  return !is_floating(from) && !is_floating(to) && to != DType::boolean &&
         (given.lowest < wanted.lowest || given.highest > wanted.highest);
}

/// The C++ types whose arrays Ebb can read and write as they are.
template <class T>
concept Element = std::is_same_v<T, float> || std::is_same_v<T, double> ||
    std::is_same_v<T, std::uint8_t> || std::is_same_v<T, std::int8_t> || std::is_same_v<T, bool> ||
    (std::is_integral_v<T>&& std::is_signed_v<T> && (sizeof(T) == 4 || sizeof(T) == 8));

template <Element T>
constexpr DType dtype_of() {
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DType::f32 : DType::f64;
  if (std::is_same_v<T, std::int8_t>) return DType::i8;
  if (std::is_signed_v<T>) return sizeof(T) == 4 ? DType::i32 : DType::i64;
  return std::is_same_v<T, bool> ? DType::boolean : DType::u8;
}

}  // namespace detail
}  // namespace ebb
