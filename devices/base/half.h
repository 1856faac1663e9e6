// The two 16-bit floating-point formats, as bits, and their conversions.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace ebb::detail {

inline float bf16_to_float(std::uint16_t bits) {
  return std::bit_cast<float>(std::uint32_t{bits} << 16);
}

/// Rounds to nearest even.
inline std::uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  if (std::isnan(value)) return static_cast<std::uint16_t>((bits >> 16) | 0x40);
  return static_cast<std::uint16_t>((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}

inline float f16_to_float(std::uint16_t bits) {
  const std::uint32_t sign = (bits & 0x8000U) << 16;
  const std::uint32_t rest = bits & 0x7FFFU;
  if (rest < 0x400) {
    const float subnormal = static_cast<float>(rest) * 0x1p-24F;
    return std::bit_cast<float>(sign | std::bit_cast<std::uint32_t>(subnormal));
  }
  const std::uint32_t rebias = rest >= 0x7C00 ? 255 - 31 : 127 - 15;
  return std::bit_cast<float>(sign | ((rest << 13) + (rebias << 23)));
}

/// Rounds to nearest even.
inline std::uint16_t float_to_f16(float value) {
  const std::uint32_t sign = (std::bit_cast<std::uint32_t>(value) >> 16) & 0x8000;
  const float magnitude = std::fabs(value);
  const auto bits = std::bit_cast<std::uint32_t>(magnitude);
  std::uint32_t rest = 0x7E00;  // NaN
  if (magnitude >= 65520) {
    rest = 0x7C00;
  } else if (magnitude >= 0x1p-14F) {
    rest = (bits - ((127U - 15) << 23) + 0xFFF + ((bits >> 13) & 1)) >> 13;
  } else if (magnitude >= 0) {
    // Floats near one half are 2^-24 apart, as subnormal f16 are, so the addition rounds.
    rest = std::bit_cast<std::uint32_t>(magnitude + 0.5F) - std::bit_cast<std::uint32_t>(0.5F);
  }
  return static_cast<std::uint16_t>(sign | rest);
}

/// A float that rounds to 16 bits as `value` itself would: an inexact result gets an odd last bit,
/// so that it never lands on a tie.
inline float round_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  if (nearest == value || std::isnan(value)) return nearest;
  const std::uint32_t overshot = std::fabs(nearest) > std::fabs(value) ? 1 : 0;
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(nearest) - overshot) | 1);
}

}  // namespace ebb::detail
