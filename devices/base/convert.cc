// Conversion between element types in host memory.
#include "devices/base/convert.h"

#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <span>
#include <type_traits>

#include "devices/base/fail.h"
#include "devices/base/half.h"

namespace ebb::detail {
namespace {

enum class Bf16 : std::uint16_t {};
enum class F16 : std::uint16_t {};
/// Not bool, since a byte from a file may hold any value.
enum class Boolean : std::uint8_t {};

template <class T>
T decode(T stored) {
  return stored;
}
float decode(Bf16 stored) { return bf16_to_float(static_cast<std::uint16_t>(stored)); }
float decode(F16 stored) { return f16_to_float(static_cast<std::uint16_t>(stored)); }
std::uint8_t decode(Boolean stored) { return stored != Boolean{} ? 1 : 0; }

template <class From>
float narrow_for_half(From value) {
  if constexpr (std::is_same_v<From, float>) return value;
  if constexpr (std::is_same_v<From, std::int64_t>) {
    // A double holds 53 bits, so one sticky bit stands for the lowest twelve.
    constexpr std::int64_t exact = std::int64_t{1} << 53;
    if ((value > exact || value < -exact) && (value & 0xFFF) != 0) value = (value & ~0xFFF) | 0x800;
  }
  return round_to_odd(static_cast<double>(value));
}

template <class To, class From>
To encode(From value) {
  if constexpr (std::is_same_v<To, Boolean>) {
    return static_cast<Boolean>(value != 0);
  } else if constexpr (std::is_same_v<To, Bf16>) {
    return static_cast<Bf16>(float_to_bf16(narrow_for_half(value)));
  } else if constexpr (std::is_same_v<To, F16>) {
    return static_cast<F16>(float_to_f16(narrow_for_half(value)));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    return value >= static_cast<From>(Limits::max()) ? Limits::max() : static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

/// Goes through memcpy, since arrays inside a file need not be aligned.
template <class From, class To>
void convert_array(const std::byte* from, std::byte* to, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    From stored;
    std::memcpy(&stored, from + i * sizeof(From), sizeof(From));
    const To result = encode<To>(decode(stored));
    std::memcpy(to + i * sizeof(To), &result, sizeof(To));
  }
}

template <class T>
bool survives(std::int64_t number) {
  // long double has both sides exactly, even where one has been rounded up to 2^63.
  static_assert(std::numeric_limits<long double>::digits >= 64);
  return std::is_same_v<T, Boolean> ||
         static_cast<long double>(decode(encode<T>(number))) == static_cast<long double>(number);
}

template <class Visitor>
void with_element(DType dtype, const Visitor& visitor) {
  switch (dtype) {
    case DType::f32: return visitor(float{});
    case DType::f64: return visitor(double{});
    case DType::bf16: return visitor(Bf16{});
    case DType::f16: return visitor(F16{});
    case DType::i64: return visitor(std::int64_t{});
    case DType::i32: return visitor(std::int32_t{});
    case DType::u8: return visitor(std::uint8_t{});
    case DType::boolean: return visitor(Boolean{});
  }
}

}  // namespace

void convert(const void* from, DType from_type, void* to, DType to_type, std::size_t count) {
  if (count == 0) return;
  if (from_type == to_type && to_type != DType::boolean) {
    std::memmove(to, from, count * size_of(to_type));
    return;
  }
  with_element(from_type, [&](auto source) {
    with_element(to_type, [&](auto target) {
      convert_array<decltype(source), decltype(target)>(static_cast<const std::byte*>(from),
                                                        static_cast<std::byte*>(to), count);
    });
  });
}

bool holds(DType dtype, std::int64_t number) {
  bool held = false;
  with_element(dtype, [&](auto element) { held = survives<decltype(element)>(number); });
  return held;
}

void require_exact(const void* from, DType from_type, DType to_type, std::size_t count) {
  if (to_type == from_type || to_type == DType::i64) return;
  const auto check = [&](const auto* numbers) {
    for (const std::int64_t number : std::span(numbers, count)) {
      if (holds(to_type, number)) continue;
      fail("{} cannot hold the {} number {}; keep it as {}{}", to_type, from_type, number,
           from_type, is_floating(to_type) ? ", or round it with cast" : "");
    }
  };
  if (from_type == DType::i64) check(static_cast<const std::int64_t*>(from));
  if (from_type == DType::i32) check(static_cast<const std::int32_t*>(from));
}

}  // namespace ebb::detail
