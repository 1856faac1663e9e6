// Rounding to the two 16-bit floating-point formats, and their bits. A GPU has instructions for
// most of this, which give the same numbers.
#pragma once

#include "devices/base/host_device.h"

namespace ebb::detail {

/// The nearest bf16, or on a tie the even one, as an f32. `Float` and `Bits` may be vectors.
template <class Float, class Bits = std::uint32_t>
EBB_HOST_DEVICE Float nearest_bf16(Float x) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  Bits both;  // x in the upper half, and 0 in the lower
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(x), "f"(0.0F));
  return from_bits<Float>(both);
#else
  const auto bits = from_bits<Bits>(x);
  const auto nearest = from_bits<Float>((bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000U);
  return x != x ? x : nearest;  // NOLINT(misc-redundant-expression)
#endif
}

/// The same for f16.
template <class Float, class Bits = std::uint32_t>
EBB_HOST_DEVICE Float nearest_f16(Float x) {
  const auto bits = from_bits<Bits>(x);
  const auto size = from_bits<Float>(bits & 0x7FFFFFFFU);
  // Beside 2^13 times x's leading power of two, f32 values are as far apart as f16 values are
  // beside x, so the addition rounds. Subnormal f16 values are as far apart as the least normal.
  const auto leading = from_bits<Float>(bits & 0x7F800000U);
  const Float lift = (size < 0x1p-14F ? Float{} + 0x1p-14F : leading) * 0x1p13F;
  const Bits nearest = size >= 65520 ? Bits{} + 0x7F800000U : from_bits<Bits>((size + lift) - lift);
  return from_bits<Float>(nearest | (bits & 0x80000000U));
}

EBB_HOST_DEVICE float bf16_to_float(std::uint16_t bits) {
  return from_bits<float>(std::uint32_t{bits} << 16);
}

EBB_HOST_DEVICE std::uint16_t float_to_bf16(float x) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  std::uint16_t bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
#else
  // A NaN's payload may lie in the bits that are dropped.
  const std::uint32_t quiet = x != x ? 0x40 : 0;  // NOLINT(misc-redundant-expression)
  return static_cast<std::uint16_t>(from_bits<std::uint32_t>(nearest_bf16(x)) >> 16 | quiet);
#endif
}

EBB_HOST_DEVICE float f16_to_float(std::uint16_t bits) {
#ifdef __CUDA_ARCH__
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
#else
  const std::uint32_t sign = (bits & 0x8000U) << 16, rest = bits & 0x7FFFU;
  if (rest < 0x400) {
    return from_bits<float>(sign | from_bits<std::uint32_t>(static_cast<float>(rest) * 0x1p-24F));
  }
  const std::uint32_t rebias = rest >= 0x7C00 ? 255 - 31 : 127 - 15;
  return from_bits<float>(sign | ((rest << 13) + (rebias << 23)));
#endif
}

EBB_HOST_DEVICE std::uint16_t float_to_f16(float x) {
#ifdef __CUDA_ARCH__
  std::uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
#else
  const auto bits = from_bits<std::uint32_t>(x);
  const float size = nearest_f16(from_bits<float>(bits & 0x7FFFFFFFU));
  std::uint32_t rest = size > 0 ? 0x7C00 : 0x7E00;  // infinity or NaN
  if (size < 0x1p-14F) {
    rest = static_cast<std::uint32_t>(size * 0x1p24F);
  } else if (size <= 65504) {
    rest = (from_bits<std::uint32_t>(size) >> 13) - ((127 - 15) << 10);
  }
  return static_cast<std::uint16_t>((bits >> 16 & 0x8000) | rest);
#endif
}

/// A float that rounds to 16 bits as `x` itself would: an inexact result gets an odd last bit, so
/// that it never lands on a tie.
template <class T>
EBB_HOST_DEVICE float round_to_odd(T x) {
  if constexpr (is_same_type<T, std::int64_t>) {
    // A double holds 53 bits, so one sticky bit stands for the lowest twelve.
    constexpr T exact = T{1} << 53;
    if ((x > exact || x < -exact) && (x & 0xFFF) != 0) x = (x & ~0xFFF) | 0x800;
  }
  const auto wide = static_cast<double>(x);
  const auto nearest = static_cast<float>(x);
  if (is_same_type<T, float> || !(nearest < wide || nearest > wide)) return nearest;
  const std::uint32_t overshot = (nearest > wide) == (wide > 0) ? 1 : 0;
  return from_bits<float>((from_bits<std::uint32_t>(nearest) - overshot) | 1);
}

}  // namespace ebb::detail
