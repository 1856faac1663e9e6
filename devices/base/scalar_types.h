// The C++ type in which each DType is stored, and the conversion of one element on any device.
#pragma once

#include "devices/base/half.h"

namespace ebb::detail {

struct Bf16 {
  std::uint16_t bits;
};
struct F16 {
  std::uint16_t bits;
};
/// Not bool, since a byte from a file may hold any value.
struct Boolean {
  std::uint8_t byte;
};

/// Floats round to nearest even. A float becomes an integer by truncation, saturating, with NaN as
/// 0; integers wrap; anything but 0 is true.
template <class To, class From>
EBB_HOST_DEVICE To convert(From x) {
  constexpr bool from_float = is_same_type<From, float> || is_same_type<From, double>;
  if constexpr (is_same_type<From, Bf16>) {
    return convert<To>(bf16_to_float(x.bits));
  } else if constexpr (is_same_type<From, F16>) {
    return convert<To>(f16_to_float(x.bits));
  } else if constexpr (is_same_type<From, Boolean>) {
    return convert<To>(x.byte != 0 ? 1 : 0);
  } else if constexpr (is_same_type<To, Bf16>) {
    return {float_to_bf16(round_to_odd(x))};
  } else if constexpr (is_same_type<To, F16>) {
    return {float_to_f16(round_to_odd(x))};
  } else if constexpr (is_same_type<To, Boolean>) {
    return {x != 0};
  } else if constexpr (from_float && !is_same_type<To, float> && !is_same_type<To, double>) {
    constexpr int sign_bits = is_same_type<To, std::uint8_t> ? 0 : 1;
    constexpr auto highest = static_cast<To>(~0ULL >> (64 - 8 * sizeof(To) + sign_bits));
    constexpr auto lowest = static_cast<To>(~highest);
    if (x != x) return 0;  // NOLINT(misc-redundant-expression)
    if (x <= static_cast<From>(lowest)) return lowest;
    return x >= static_cast<From>(highest) ? highest : static_cast<To>(x);
  } else {
    return static_cast<To>(x);
  }
}

}  // namespace ebb::detail
