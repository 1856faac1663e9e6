// Elementary functions of vectors, to a few units in the last place, with <cmath>'s special values.
#pragma once

#include <limits>
#include <numbers>

#include "devices/cpu/simd/simd.h"
#include "devices/primitives/opcodes.h"

namespace ebb::detail::EBB_ISA {

// These come from Eigen, which is slow to compile, so only eigen_math.cc includes it.
template <class V>
V log(V x);
template <class V>
V sin(V x);
template <class V>
V cos(V x);

template <class V>
inline constexpr bool is_single = sizeof(ElementOf<V>) == 4;
template <class V>
using BitsOf = Vector<std::conditional_t<is_single<V>, std::uint32_t, std::uint64_t>>;

/// `value` in every lane, rounded to the elements' type.
template <class V>
EBB_INLINE V all(double value) {
  return broadcast(static_cast<ElementOf<V>>(value));
}

template <class V>
EBB_INLINE V abs(V x) {
  return V(BitsOf<V>(x) & ~BitsOf<V>(all<V>(-0.0)));
}

/// `magnitude`, which has no sign, with the sign of x.
template <class V>
EBB_INLINE V with_sign_of(V x, V magnitude) {
  return V(BitsOf<V>(magnitude) | (BitsOf<V>(x) & BitsOf<V>(all<V>(-0.0))));
}

template <class V>
EBB_INLINE V floor(V x) {
  // From here on every number is an integer, so adding it rounds.
  const V whole = all<V>(is_single<V> ? 0x1p23 : 0x1p52);
  const V nearest = abs(x) < whole ? with_sign_of(x, abs(abs(x) + whole - whole)) : x;
  return nearest > x ? nearest - all<V>(1) : nearest;
}

/// NaN stays NaN.
template <class V>
EBB_INLINE V clamp(V x, double low, double high) {
  return greater_or_second(all<V>(low), lesser_or_second(all<V>(high), x));
}

/// c0 + c1 x + c2 x² + ..., two terms at a time, which halves the chain of dependent steps.
template <class V, class... Rest>
EBB_INLINE V polynomial(V x, Rest... coefficients) {
  constexpr int count = sizeof...(Rest);
  const V terms[] = {all<V>(coefficients)...};
  const auto pair = [&](int i) {
    return i + 1 < count ? multiply_add(terms[i + 1], x, terms[i]) : terms[i];
  };
  V sum = pair((count - 1) / 2 * 2);
  EBB_UNROLL for (int i = (count - 1) / 2 * 2 - 2; i >= 0; i -= 2) {
    sum = multiply_add(sum, x * x, pair(i));
  }
  return sum;
}

/// 2 to the power of (biased - the format's bias).
template <class V>
EBB_INLINE V power_of_two(BitsOf<V> biased) {
  return V(biased << (is_single<V> ? 23 : 52));
}

/// exp(x) as (1 + fraction) 2^n.
template <class V>
struct Exponential {
  V fraction;
  BitsOf<V> biased;  ///< in its low bits, n + the `bias` that was asked for
};

template <class V>
inline constexpr int exponent_bias = is_single<V> ? 127 : 1023;

/// Adding this rounds to an integer, and leaves that plus `bias` in the low bits.
template <class V>
EBB_INLINE V shifter_for(int bias) {
  return all<V>((is_single<V> ? 0x1.8p23 : 0x1.8p52) + bias);
}

/// exp(r) - 1, up to half of ln 2 in magnitude.
template <class V, bool for_floats = is_single<V>>
EBB_INLINE V small_expm1(V r) {
  V series;
  if constexpr (for_floats) {
    series = polynomial(r, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040);
  } else {
    series = polynomial(r, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320,
                        1. / 362880, 1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800);
  }
  return multiply_add(r * r, series, r);
}

template <class V, bool for_floats = is_single<V>>
EBB_INLINE Exponential<V> split_exponential(V x, int bias) {
  const V shifter = shifter_for<V>(bias);
  const V shifted = multiply_add(x, all<V>(std::numbers::log2e), shifter);
  const V n = shifted - shifter;
  // ln 2 in two parts, of which the first has few enough bits for an exact product with n.
  constexpr double head = is_single<V> ? 0x1.62e4p-1 : 0x1.62e42feep-1;
  constexpr double tail = is_single<V> ? std::numbers::ln2 - head : 1.9082149292705877e-10;
  const V r = multiply_add(n, all<V>(-tail), multiply_add(n, all<V>(-head), x));
  return {small_expm1<V, for_floats>(r), BitsOf<V>(shifted)};
}

/// A little past where exp overflows.
template <class V>
inline constexpr double exp_overflow = is_single<V> ? 89 : 710;

/// For twice the format's bias. At both ends 2^n is out of range where the result is not, so it is
/// applied in two halves.
template <class V>
EBB_INLINE V joined(Exponential<V> parts) {
  const V half = power_of_two<V>(parts.biased >> 1);
  return multiply_add(parts.fraction, half, half) *
         power_of_two<V>(parts.biased - (parts.biased >> 1));
}

template <class V>
EBB_INLINE V exp(V x) {
  const V clamped = clamp(x, -1.2 * exp_overflow<V>, exp_overflow<V>);
  return joined(split_exponential(clamped, 2 * exponent_bias<V>));
}

/// Exact for whole numbers.
template <class V>
EBB_INLINE V exp2(V x) {
  const V clamped = clamp(x, -1.5 * exponent_bias<V>, 1.5 * exponent_bias<V>);
  const V shifter = shifter_for<V>(2 * exponent_bias<V>), shifted = clamped + shifter;
  const V rest = (clamped - (shifted - shifter)) * all<V>(std::numbers::ln2);
  return joined<V>({small_expm1(rest), BitsOf<V>(shifted)});
}

/// For x from -40 to exp_overflow.
template <class V>
EBB_INLINE V bounded_expm1(V x) {
  const auto [fraction, biased] = split_exponential(x, exponent_bias<V> - 1);
  const V half = power_of_two<V>(biased);
  const V result = all<V>(2) * multiply_add(fraction, half, half - all<V>(0.5));
  return abs(x) < all<V>(1e-20) ? x : result;
}

template <class V>
EBB_INLINE V expm1(V x) {
  return bounded_expm1(clamp(x, -40, exp_overflow<V>));
}

template <class V>
EBB_INLINE V sigmoid(V x) {
  // The scale overflows only where the result is denormal.
  const auto [fraction, biased] =
      split_exponential(clamp(-x, -40, exp_overflow<V>), exponent_bias<V>);
  const V one = all<V>(1);
  return one / multiply_add(fraction + one, power_of_two<V>(biased), one);
}

template <class V>
EBB_INLINE V log1p(V x) {
  // The ratio makes up for the rounding of 1 + x.
  const V one = all<V>(1), sum = one + x;
  const V result = log(sum) * (x / (sum - one));
  const Mask<V> infinite = x == all<V>(std::numeric_limits<double>::infinity());
  return ((sum == one) | infinite) ? x : result;
}

/// An odd function that is `ratio` up to `limit` in magnitude, and 1 beyond.
template <class V>
EBB_INLINE V saturate(V x, double limit, V ratio) {
  const V one = all<V>(1);
  return with_sign_of(x, abs(x) > all<V>(limit) ? one : lesser_or_second(one, ratio));
}

// The rational functions below are minimax fits, with a relative error of 2e-8 before rounding.

template <class V>
EBB_INLINE V tanh(V x) {
  if constexpr (is_single<V>) {
    const V z = x * x;
    const V above = polynomial(z, 1, 0.133839805, 0.00349899629, 2.06612662e-5, 1.34198271e-8);
    const V below = polynomial(z, 1, 0.467173019, 0.0258902072, 3.29103873e-4, 7.80473148e-7);
    return saturate(x, 9, abs(x) * above / below);
  } else {
    // From 20 on, the quotient rounds to 1.
    const V grown = bounded_expm1(all<V>(2) * lesser_or_second(all<V>(20), abs(x)));
    return with_sign_of(x, grown / (grown + all<V>(2)));
  }
}

template <class V>
EBB_INLINE V erf(V x) {
  if constexpr (is_single<V>) {
    const V z = x * x;
    return saturate(x, EBB_ERF_LIMIT,
                    abs(x) * polynomial(z, EBB_ERF_ABOVE) / polynomial(z, EBB_ERF_BELOW));
  } else {
    return generate<double>([x](int lane) { return std::erf(x[lane]); });
  }
}

}  // namespace ebb::detail::EBB_ISA
