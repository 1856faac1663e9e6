// Vectors of words that each hold several small integers, and sums of their products.
#pragma once

#include "devices/cpu/simd/simd.h"

namespace ebb::detail::EBB_ISA {

using WordVector = Vector<std::uint32_t>;

/// A word holds bytes where there is an instruction for those, and otherwise signed halves.
#if defined(EBB_BYTE_DOTS)
inline constexpr int terms_per_word = 4;
#else
inline constexpr int terms_per_word = 2;
#endif

/// Adds the products of each word's terms to its lane. x86 takes the bytes of `a` as unsigned.
EBB_INLINE WordVector add_dots(WordVector sums, WordVector a, WordVector b) {
#if defined(EBB_BYTE_DOTS) && defined(__aarch64__)
  return WordVector(vdotq_s32(int32x4_t(sums), int8x16_t(a), int8x16_t(b)));
#elif defined(EBB_BYTE_DOTS)
  return WordVector(_mm512_dpbusd_epi32(__m512i(sums), __m512i(a), __m512i(b)));
#elif defined(__SSE2__)
  return sums + WordVector(EBB_INTRINSIC(madd_epi16)(Vector<long long>(a), Vector<long long>(b)));
#else
  using Signed = Vector<std::int32_t>;
  return sums + WordVector((Signed(a << 16) >> 16) * (Signed(b << 16) >> 16)) +
         WordVector((Signed(a) >> 16) * (Signed(b) >> 16));
#endif
}

// Compilers make good code only of conversions that double or halve the width.
using LaneBytes [[gnu::vector_size(vector_bytes / 4)]] = std::uint8_t;
using LaneHalves [[gnu::vector_size(vector_bytes / 2)]] = std::uint16_t;

/// As load(), but gives each byte in the low bits of a word.
EBB_INLINE WordVector load_bytes(const std::uint8_t* from, Index count) {
  LaneBytes bytes{};
  std::memcpy(&bytes, from, lesser(count, lanes<float>));
  return __builtin_convertvector(__builtin_convertvector(bytes, LaneHalves), WordVector);
}

EBB_INLINE void store_bytes(std::uint8_t* to, WordVector words, Index count) {
  const LaneBytes bytes =
      __builtin_convertvector(__builtin_convertvector(words, LaneHalves), LaneBytes);
  std::memcpy(to, &bytes, lesser(count, lanes<float>));
}

}  // namespace ebb::detail::EBB_ISA
