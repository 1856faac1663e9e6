// Element types.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>

namespace ebb {

enum class DType : std::uint8_t { f32, f64, bf16, f16, i64, i32, u8, boolean };

/// The bytes in one element.
constexpr std::size_t size_of(DType dtype) {
  switch (dtype) {
    case DType::f64:
    case DType::i64: return 8;
    case DType::f32:
    case DType::i32: return 4;
    case DType::bf16:
    case DType::f16: return 2;
    default: return 1;
  }
}

constexpr bool is_floating(DType dtype) { return dtype <= DType::f16; }

/// "f32", "bf16", "bool" and so on.
std::string to_string(DType dtype);

namespace detail {

/// The C++ types whose arrays Ebb can read and write as they are.
template <class T>
concept Element = std::is_same_v<T, float> || std::is_same_v<T, double> ||
    std::is_same_v<T, std::uint8_t> || std::is_same_v<T, bool> ||
    (std::is_integral_v<T>&& std::is_signed_v<T> && (sizeof(T) == 4 || sizeof(T) == 8));

template <Element T>
constexpr DType dtype_of() {
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DType::f32 : DType::f64;
  if (std::is_signed_v<T>) return sizeof(T) == 4 ? DType::i32 : DType::i64;
  return std::is_same_v<T, bool> ? DType::boolean : DType::u8;
}

}  // namespace detail
}  // namespace ebb
