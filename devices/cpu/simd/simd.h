// Vectors as wide as the instruction set that this folder is being compiled for.
//
// The folder is compiled once for each set, into the namespace that EBB_ISA names. Its code must
// leave no function outside that namespace for the linker to pick, so it uses only those parts of
// the standard library that vanish when inlined.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

/// For loops over registers, which must be unrolled for their arrays to stay out of memory.
#ifndef EBB_UNROLL
#define EBB_UNROLL _Pragma("GCC unroll 32")
#endif
#define EBB_INLINE [[gnu::always_inline]] inline
#define EBB_INLINE_LAMBDA __attribute__((always_inline))

namespace ebb::detail::EBB_ISA {

using Index = std::int64_t;

#if defined(__AVX512F__)
inline constexpr int vector_bytes = 64, vector_registers = 32;
#define EBB_INTRINSIC(name) _mm512_##name
#elif defined(__AVX2__)
inline constexpr int vector_bytes = 32, vector_registers = 16;
#define EBB_INTRINSIC(name) _mm256_##name
#elif defined(__aarch64__)
inline constexpr int vector_bytes = 16, vector_registers = 32;
#else
inline constexpr int vector_bytes = 16, vector_registers = 16;
#define EBB_INTRINSIC(name) _mm_##name
#endif

#if defined(__aarch64__)
inline constexpr bool is_arm = true;
#else
inline constexpr bool is_arm = false;
#endif

template <class T>
struct VectorOf {
  using Type [[gnu::vector_size(vector_bytes)]] = T;
  using Unaligned [[gnu::vector_size(vector_bytes), gnu::aligned(sizeof(T))]] = T;
};
template <class T>
using Vector = typename VectorOf<T>::Type;
template <class V>
using ElementOf = std::remove_cvref_t<decltype(std::declval<V>()[0])>;
/// What comparing two vectors gives: integers of the elements' size, with all bits set or none.
template <class V>
using Mask = decltype(std::declval<V>() < std::declval<V>());

template <class T>
inline constexpr int lanes = vector_bytes / sizeof(T);

constexpr Index divide_up(Index count, Index unit) { return (count + unit - 1) / unit; }
constexpr Index round_up(Index count, Index unit) { return divide_up(count, unit) * unit; }
constexpr Index lesser(Index a, Index b) { return a < b ? a : b; }
constexpr Index greater(Index a, Index b) { return a > b ? a : b; }

/// The vector whose lane i is make(i).
template <class T, class Make>
EBB_INLINE Vector<T> generate(const Make& make) {
  return [&]<int... lane>(std::integer_sequence<int, lane...>) { return Vector<T>{make(lane)...}; }
  (std::make_integer_sequence<int, lanes<T>>{});
}

template <class T>
EBB_INLINE Vector<T> broadcast(T value) {
  return generate<T>([value](int) { return value; });
}

/// True in the first `count` lanes.
template <class T>
EBB_INLINE Mask<Vector<T>> first_lanes(Index count) {
  using Integer = ElementOf<Mask<Vector<T>>>;
  return generate<Integer>([](int lane) { return Integer(lane); }) < Integer(count);
}

template <class T>
EBB_INLINE Vector<T> load(const T* from) {
  return *reinterpret_cast<const typename VectorOf<T>::Unaligned*>(from);
}

template <class T>
EBB_INLINE void store(T* to, Vector<T> value) {
  *reinterpret_cast<typename VectorOf<T>::Unaligned*>(to) = value;
}

/// Loads the first `count` lanes, or all if there are fewer. The rest are zero.
template <class T>
EBB_INLINE Vector<T> load(const T* from, Index count) {
  if (count >= lanes<T>) return load(from);
#if defined(__AVX512F__)
  return Vector<T>(_mm512_maskz_loadu_epi32((1U << (count * sizeof(T) / 4)) - 1, from));
#elif defined(__AVX2__)
  return Vector<T>(
      _mm256_maskload_ps(reinterpret_cast<const float*>(from), __m256i(first_lanes<T>(count))));
#else
  return generate<T>([=](int lane) { return lane < count ? from[lane] : T{}; });
#endif
}

/// Stores the first `count` lanes, or all if there are fewer.
template <class T>
EBB_INLINE void store(T* to, Vector<T> value, Index count) {
  if (count >= lanes<T>) return store(to, value);
#if defined(__AVX512F__)
  _mm512_mask_storeu_epi32(to, (1U << (count * sizeof(T) / 4)) - 1, __m512i(value));
#else
  // AVX2's masked store is slower than this on AMD's processors.
  T elements[lanes<T>];
  store(elements, value);
  const T* from = elements;
  EBB_UNROLL for (int piece = lanes<T> / 2; piece > 0; piece /= 2) {
    if ((count & piece) == 0) continue;
    std::memcpy(to, from, piece * sizeof(T));
    to += piece;
    from += piece;
  }
#endif
}

/// Calls visit(start, count) for each vector of [0, size). Whole vectors get a constant count.
template <class T, class Visit>
EBB_INLINE void for_each_vector(Index size, const Visit& visit) {
  Index start = 0;
  for (; start + lanes<T> <= size; start += lanes<T>) {
    visit(start, std::integral_constant<Index, lanes<T>>{});
  }
  if (start < size) visit(start, size - start);
}

/// Calls visit with `count`, which is in [1, most], as a compile-time constant.
template <int most, class Visit>
EBB_INLINE void with_constant(Index count, const Visit& visit) {
  if constexpr (most > 1) {
    if (count < most) return with_constant<most - 1>(count, visit);
  }
  visit(std::integral_constant<int, most>{});
}

/// a * b + c, in one instruction where there is one.
template <class V>
EBB_INLINE V multiply_add(V a, V b, V c) {
#if defined(__AVX2__)
  if constexpr (sizeof(a[0]) == 4) return EBB_INTRINSIC(fmadd_ps)(a, b, c);
  if constexpr (sizeof(a[0]) == 8) return EBB_INTRINSIC(fmadd_pd)(a, b, c);
#elif defined(__aarch64__)
  if constexpr (sizeof(a[0]) == 4) return vfmaq_f32(c, a, b);
  if constexpr (sizeof(a[0]) == 8) return vfmaq_f64(c, a, b);
#else
  return a * b + c;
#endif
}

/// multiply_add() for the terms of a matrix product. With EBB_PAIRS, each float of `a` and `b`
/// holds two bf16 instead, and both their products are added.
template <class V>
EBB_INLINE V add_products(V a, V b, V c) {
#if defined(EBB_PAIRS) && defined(__aarch64__)
  if constexpr (sizeof(a[0]) == 4)
    return vbfdotq_f32(c, vreinterpretq_bf16_f32(a), vreinterpretq_bf16_f32(b));
#elif defined(EBB_PAIRS)
  if constexpr (sizeof(a[0]) == 4) return _mm512_dpbf16_ps(c, __m512bh(a), __m512bh(b));
#endif
  return multiply_add(a, b, c);
}

/// x, but no compiler may fuse the product that it is with a sum that follows.
template <class V>
EBB_INLINE V rounded(V x) {
#if defined(__SSE2__)
  asm("" : "+v"(x));
#elif defined(__aarch64__)
  asm("" : "+w"(x));
#else
  asm("" : "+m"(x));
#endif
  return x;
}

template <class V>
EBB_INLINE V sqrt(V x) {
#if defined(__SSE2__)
  if constexpr (sizeof(x[0]) == 4) return EBB_INTRINSIC(sqrt_ps)(x);
  if constexpr (sizeof(x[0]) == 8) return EBB_INTRINSIC(sqrt_pd)(x);
#elif defined(__aarch64__)
  if constexpr (sizeof(x[0]) == 4) return vsqrtq_f32(x);
  if constexpr (sizeof(x[0]) == 8) return vsqrtq_f64(x);
#else
  return generate<ElementOf<V>>([x](int lane) { return std::sqrt(x[lane]); });
#endif
}

/// The full products of the low 32 bits of each lane.
EBB_INLINE Vector<std::uint64_t> multiply_halves(Vector<std::uint64_t> a, Vector<std::uint64_t> b) {
#if defined(__SSE2__)
  return Vector<std::uint64_t>(
      EBB_INTRINSIC(mul_epu32)(Vector<long long>(a), Vector<long long>(b)));
#elif defined(__aarch64__)
  return vmull_u32(vmovn_u64(a), vmovn_u64(b));
#else
  return (a & 0xFFFFFFFF) * (b & 0xFFFFFFFF);
#endif
}

template <class V>
EBB_INLINE Mask<V> is_nan(V x) {
  return x != x;  // NOLINT(misc-redundant-expression)
}

/// a > b ? a : b, which compilers fail to make one instruction when a is a constant.
template <class V>
EBB_INLINE V greater_or_second(V a, V b) {
#if defined(__SSE2__)
  if constexpr (sizeof(a[0]) == 4) return EBB_INTRINSIC(max_ps)(a, b);
#endif
  return a > b ? a : b;
}
template <class V>
EBB_INLINE V lesser_or_second(V a, V b) {
#if defined(__SSE2__)
  if constexpr (sizeof(a[0]) == 4) return EBB_INTRINSIC(min_ps)(a, b);
#endif
  return a < b ? a : b;
}

/// NaN if either is.
template <class V>
EBB_INLINE V maximum(V a, V b) {
  return is_nan(a) ? a : greater_or_second(a, b);
}
template <class V>
EBB_INLINE V minimum(V a, V b) {
  return is_nan(a) ? a : lesser_or_second(a, b);
}

/// Lane i of the result is lane pick(i) of a and b laid end to end. `Pick` captures nothing.
template <class V, class Pick>
EBB_INLINE V shuffle(V a, V b, Pick /*pick*/) {
  return [&]<int... lane>(std::integer_sequence<int, lane...>) {
    return __builtin_shufflevector(a, b, Pick{}(lane)...);
  }
  (std::make_integer_sequence<int, lanes<ElementOf<V>>>{});
}

/// Combines all lanes, pairwise.
template <class V, class Combine, int distance = lanes<ElementOf<V>> / 2>
EBB_INLINE ElementOf<V> fold(V x, const Combine& combine) {
  x = combine(x, shuffle(x, x, [](int lane) { return lane ^ distance; }));
  if constexpr (distance > 1) return fold<V, Combine, distance / 2>(x, combine);
  return x[0];
}

/// Within each group of `group` lanes, alternates the lanes of one half of a and of b.
template <int group, int half, class V>
EBB_INLINE V interleave(V a, V b) {
  return shuffle(a, b, [](int lane) {
    const int source = lane / group * group + half * group / 2 + lane % group / 2;
    return source + lane % 2 * lanes<ElementOf<V>>;
  });
}

/// Alternates the even (or odd) runs of `run` lanes of a and of b.
template <int run, int odd, class V>
EBB_INLINE V alternate(V a, V b) {
  return shuffle(a, b, [](int lane) {
    return (lane & ~run) + odd * run + ((lane & run) != 0 ? lanes<ElementOf<V>> : 0);
  });
}

}  // namespace ebb::detail::EBB_ISA
