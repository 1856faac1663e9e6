// The rarer functions of <cmath>. Vectors of floats are computed in doubles, which leaves digits to
// spare. Doubles, and vectors with a special case in them, go to <cmath> lane by lane.
#pragma once

#include "devices/cpu/simd/vector_math.h"

namespace ebb::detail::EBB_ISA {

using Doubles = Vector<double>;

template <class V>
[[gnu::noinline]] V by_lanes(double (*function)(double, double), V a, V b) {
  for (int lane = 0; lane < lanes<ElementOf<V>>; ++lane) {
    a[lane] = static_cast<ElementOf<V>>(function(a[lane], b[lane]));
  }
  return a;
}

/// `formula` takes and gives Doubles. It gives NaN for the cases that it leaves to `exact`.
template <class V, class Formula>
[[gnu::noinline, gnu::flatten]] V through_doubles(double (*exact)(double, double), V a, V b,
                                                  const Formula& formula) {
  if constexpr (is_single<V>) {
    using Both [[gnu::vector_size(2 * vector_bytes)]] = double;
    union Halves {
      Both both;
      Doubles half[2];
    };
    const Halves x{__builtin_convertvector(a, Both)}, y{__builtin_convertvector(b, Both)};
    const Halves z{.half = {formula(x.half[0], y.half[0]), formula(x.half[1], y.half[1])}};
    const V result = __builtin_convertvector(z.both, V);
    if (fold(is_nan(result), [](auto p, auto q) { return p | q; }) == 0) return result;
    return is_nan(result) ? by_lanes(exact, a, b) : result;
  }
  return by_lanes(exact, a, b);
}

EBB_INLINE Doubles nan_unless(Mask<Doubles> holds, Doubles x) {
  return holds ? x : all<Doubles>(std::numeric_limits<double>::quiet_NaN());
}

EBB_INLINE Mask<Doubles> has_sign(Doubles x) { return with_sign_of(x, all<Doubles>(1)) < 0; }

/// To 11 digits, for a number that is positive, finite and not denormal.
EBB_INLINE Doubles short_log(Doubles x) {
  using Bits = BitsOf<Doubles>;
  const auto bits = [](double value) { return Bits(all<Doubles>(value)); };
  // x is 2^n m, with m between the square roots of a half and of two.
  const Bits least = bits(std::numbers::sqrt2 / 2), moved = Bits(x) + (bits(1) - least);
  const Doubles n = Doubles((moved >> 52) | bits(0x1p52)) - (0x1p52 + exponent_bias<Doubles>);
  const Doubles m = Doubles((moved << 12 >> 12) + least), s = (m - 1) / (m + 1);
  return n * std::numbers::ln2 +
         s * polynomial(s * s, 2, 2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11, 2. / 13);
}

template <class V>
EBB_INLINE V pow(V base, V exponent) {
  return through_doubles(::pow, base, exponent, [](Doubles x, Doubles y) {
    const Doubles infinity = all<Doubles>(std::numeric_limits<double>::infinity());
    const Doubles power = clamp(y * (x == 0 ? -infinity : short_log(x)), -200, 200);
    const auto [fraction, biased] = split_exponential<Doubles, true>(power, exponent_bias<Doubles>);
    return nan_unless(~has_sign(x) & (x < infinity),
                      (1 + fraction) * power_of_two<Doubles>(biased));
  });
}

template <class V>
EBB_INLINE V fmod(V a, V b) {
  return through_doubles(::fmod, a, b, [](Doubles x, Doubles y) {
    // A larger quotient's product would be rounded.
    const Doubles quotient = floor(abs(x / y));
    return nan_unless(quotient < 0x1p28, with_sign_of(x, abs(x) - quotient * abs(y)));
  });
}

// The polynomials below are Chebyshev fits, with errors under 1e-8.

template <class V>
EBB_INLINE V atan2(V rise, V run) {
  return through_doubles(::atan2, rise, run, [](Doubles y, Doubles x) {
    const Doubles ratio = minimum(abs(x), abs(y)) / maximum(abs(x), abs(y));
    Doubles angle = ratio * polynomial(ratio * ratio, 0.99999999755, -0.33333282296, 0.1999823064,
                                       -0.14261573681, 0.10940198966, -0.08372063951, 0.0574635579,
                                       -0.030717508958, 0.010680719476, -0.0017437011508);
    angle = abs(y) > abs(x) ? std::numbers::pi / 2 - angle : angle;
    return with_sign_of(y, has_sign(x) ? std::numbers::pi - angle : angle);
  });
}

template <class V>
EBB_INLINE V erfc(V a) {
  const auto exact = [](double x, double /*unused*/) { return ::erfc(x); };
  return through_doubles(exact, a, a, [](Doubles x, Doubles /*unused*/) {
    const Doubles t = 2 / (2 + abs(x));
    const Doubles tail =
        t * exp(polynomial(t, -1.2655661542, 1.0015435381, 0.35592660912, 0.21760598685,
                           -0.68197360162, 1.5943045086, -3.4330851827, 4.1109328374, -2.7025240814,
                           0.93926514676, -0.13642960316) -
                x * x);
    return x < 0 ? 2 - tail : tail;
  });
}

template <class V>
EBB_INLINE V lgamma(V a) {
  const auto one = [](double x, double /*unused*/) {
    int sign = 0;  // Plain lgamma writes it to a global.
    return ::lgamma_r(x, &sign);
  };
  return by_lanes(one, a, a);
}

}  // namespace ebb::detail::EBB_ISA
