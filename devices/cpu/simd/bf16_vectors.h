// Vectors of floats that lie in memory as bf16.
#pragma once

#include "devices/base/half.h"
#include "devices/cpu/simd/simd.h"

namespace ebb::detail::EBB_ISA {

using Halves [[gnu::vector_size(vector_bytes / 2)]] = std::uint16_t;

/// As load(), but gives each element in the low bits of a word.
EBB_INLINE Vector<std::uint32_t> load_halves(const std::uint16_t* from, Index count) {
#if defined(__AVX512F__)
  const auto lanes_read = static_cast<__mmask16>((1U << lesser(count, 16)) - 1);
  return Vector<std::uint32_t>(_mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(lanes_read, from)));
#else
  Halves halves{};
  std::memcpy(&halves, from, lesser(count, lanes<float>) * 2);
  return __builtin_convertvector(halves, Vector<std::uint32_t>);
#endif
}

EBB_INLINE Vector<float> load_bf16(const std::uint16_t* from, Index count) {
  return Vector<float>(load_halves(from, count) << 16);
}

/// Rounds as float_to_bf16() does.
EBB_INLINE void store_bf16(std::uint16_t* to, Vector<float> x, Index count) {
  using Words = Vector<std::uint32_t>;
  const Words quiet = Words(is_nan(x)) & 0x40;
  const Words nearest = Words(nearest_bf16<Vector<float>, Words>(x));
  const Halves halves = __builtin_convertvector(nearest >> 16 | quiet, Halves);
  std::memcpy(to, &halves, lesser(count, lanes<float>) * 2);
}

}  // namespace ebb::detail::EBB_ISA
