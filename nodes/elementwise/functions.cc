// The functions of <cmath> beyond plain arithmetic.
#include <ebb/activations.h>
#include <ebb/functions.h>
#include <ebb/gradient_flow.h>

#include <limits>
#include <numbers>

#include "nodes/rules/composing.h"

namespace ebb {

using namespace detail;

namespace {

using std::numbers::ln10, std::numbers::ln2, std::numbers::pi;

/// `magnitude`, negated where x is negative.
Scalar signed_as(Scalar x, Scalar magnitude) { return select(x < 0, -magnitude, magnitude); }

/// A logarithm that is exact at the powers of its base, so that its floor counts digits.
Scalar logarithm_to(double base, double log_base, Scalar x) {
  const Scalar y = log(x) / log_base, whole = floor(y + 0.5);
  return select(equal(pow(base, whole), x), whole, y);
}

/// Half of exp(x), which is finite a little further than exp(x) is.
Scalar half_exp(Scalar x) {
  const Scalar root = exp(0.5 * x);
  return 0.5 * root * root;
}

Expr one_minus_square(const Expr& x) { return (1 - x) * (1 + x); }

/// dy * top / (a² + b²), and 0 at the origin.
Expr angle_gradient(const Expr& top, const Expr& a, const Expr& b, const Expr& dy) {
  const Expr length = hypot(a, b);
  return unless(equal(length, zero_for(a)), dy * (top / length) / length);
}

/// For x > 0: ten steps of the recurrence, then the asymptotic series.
Expr positive_digamma(Expr x) {
  const Expr one = constant_for(x, 1);
  Expr steps = zero_for(x), series = steps;
  for (int i = 0; i < 10; ++i, x += one) steps += reciprocal(x);
  const Expr inverse = reciprocal(x), inverse_square = square(inverse);
  for (const double term :
       {1. / 12, -691. / 32760, 1. / 132, -1. / 240, 1. / 252, -1. / 120, 1. / 12}) {
    series = (series + constant_for(x, term)) * inverse_square;
  }
  return log(x) - 0.5 * inverse - series - steps;
}

Expr signed_gamma(const Operand& x) {
  const DType dtype = floating_type(x, "tgamma").dtype;
  const Expr a = widened(x), below = floor(a);
  // The sign changes at each negative whole number, where 0 times infinity makes NaN.
  const Expr side = (1 - 2 * remainder(below, scalar_like(a, 2, "tgamma"))) * sign(a - below);
  return cast(exp(lgamma(a)) * where(less(a, zero_for(a)), side, 1), dtype);
}

Expr reflected_digamma(const Operand& x) {
  const DType dtype = floating_type(x, "digamma").dtype;
  const Expr a = widened(x), reflected = less(a, zero_for(a));
  const Expr turn = where(reflected, a - round(a), 0.25);
  // At a negative whole number, where the two sides have opposite infinities, the sign makes NaN.
  const Expr pole = pi / tan(pi * turn) * abs(sign(turn));
  return cast(positive_digamma(where(reflected, 1 - a, a)) - where(reflected, pole, 0), dtype);
}

/// The slope of y = logaddexp(own, other) in `own`. It is 0 if both are -inf, since y stays so.
Expr share_in_sum(const Expr& own, const Expr& other, const Expr& y) {
  return sigmoid(
      own - unless(equal(y, constant_for(y, -std::numeric_limits<double>::infinity())), other));
}

constexpr Binary fmod_op = for_any_type(
    Binary{"fmod", [](Scalar p, Scalar q) { return fmod(p, q); },
           [](auto&, auto&, auto&, auto& dy) { return dy; },
           [](auto& p, auto& q, auto& y, auto& dy) { return dy * round((y - p) / q); }});

constexpr Binary remainder_op = for_any_type(
    Binary{"remainder",
           [](Scalar p, Scalar q) {
             const Scalar rest = fmod(p, q);
             return select(signed_as(q, rest) < 0, rest + q, rest);
           },
           [](auto&, auto&, auto&, auto& dy) { return dy; },
           [](auto& p, auto& q, auto& y, auto& dy) { return dy * round((y - p) / q); }});

/// For operands with fractions. Taking the remainder off first keeps 1 / 0.1 at 9, as in Python.
constexpr Binary floored_quotient = for_any_type(
    Binary{"floor_divide", [](Scalar p, Scalar q) {
             const Scalar rest = fmod(p, q), near = (p - rest) / q, low = floor(near);
             return select(q, low + (0.5 < near - low) - (signed_as(q, rest) < 0), p / q);
           }});

constexpr Binary floored_whole_quotient = for_any_type(Binary{
    "floor_divide", [](Scalar p, Scalar q) { return p / q - (signed_as(q, fmod(p, q)) < 0); }});

/// The share of dy for p in fmax or fmin: all if q is NaN, and else as in a maximum. The first
/// operand gets it if both are.
Expr share_beside_nan(const Expr& p, const Expr& q, const Expr& y, const Expr& dy, bool is_first) {
  const Expr share = equal(p, y) * (1 - 0.5 * equal(p, q));
  return weigh(is_first ? share + (1 - equal(y, y)) : share, dy);
}

constexpr Binary skipping_nan(const char* name, Binary::Value value) {
  return {name, value,
          [](auto& p, auto& q, auto& y, auto& dy) { return share_beside_nan(p, q, y, dy, true); },
          [](auto& p, auto& q, auto& y, auto& dy) { return share_beside_nan(q, p, y, dy, false); }};
}

Scalar unless_nan(Scalar p, Scalar q, Scalar both) {
  return select(equal(q, q), select(equal(p, p), both, q), p);
}

/// Multiplying by the greatest number below 1 takes one step towards 0, and dividing one away.
Expr neighbour(const Operand& from, const Operand& to) {
  const DType dtype = floating_type(from, "nextafter").dtype;
  const TypeTraits& type = traits_of(dtype);
  const Expr stays = from == to, a = widened(detach(from)), b = widened(detach(to)), size = abs(a);
  const double below_one = 1 - type.rounding_unit;
  const double least = type.least_normal * (dtype == DType::f16 ? 2 * type.rounding_unit : 1);
  const Expr larger = where(size < type.least_normal, size + least, size / below_one);
  const Expr smaller = where(size <= type.least_normal, relu(size - least),
                             clamp(size * below_one, {}, type.highest));
  const Expr next = copysign(where(a == 0 || (a < b) == (a > 0), larger, smaller), where(a, a, b));
  const Expr y = cast(where(stays || isnan(b), b, next), dtype);
  return straight_through(y, broadcast_to(from, type_of(y).shape));
}

}  // namespace

Expr reciprocal(Operand x) {
  static constexpr Unary op{"reciprocal", [](Scalar a) { return 1 / a; },
                            [](auto&, auto& y, auto& dy) { return -dy * square(y); }};
  return record(op, {x});
}

Expr rsqrt(Operand x) {
  static constexpr Unary op{"rsqrt", [](Scalar a) { return 1 / sqrt(a); },
                            [](auto&, auto& y, auto& dy) { return -0.5 * dy * y * square(y); }};
  return record(op, {x});
}

Expr cbrt(Operand x) {
  // A step of Newton's method makes up for the rounding of the exponent.
  static constexpr Unary op{"cbrt",
                            [](Scalar a) {
                              const Scalar y = signed_as(a, pow(abs(a), 1. / 3));
                              const Scalar step = (a / (y * y) - y) / 3;
                              return select(equal(step, step), y + step, y);
                            },
                            [](auto&, auto& y, auto& dy) { return dy / (3 * square(y)); }};
  return record(op, {x});
}

Expr hypot(Operand a, Operand b) {
  static constexpr Binary op{
      "hypot",
      [](Scalar p, Scalar q) {
        constexpr double endless = std::numeric_limits<double>::infinity();
        const Scalar large = max(abs(p), abs(q)), ratio = min(abs(p), abs(q)) / large;
        return select(equal(abs(p), endless) + equal(abs(q), endless), endless,
                      select(large, large * sqrt(1 + ratio * ratio), 0));
      },
      [](auto& p, auto&, auto& y, auto& dy) { return dy * (p / y); },
      [](auto&, auto& q, auto& y, auto& dy) { return dy * (q / y); }};
  return record(op, {a, b});
}

Expr exp2(Operand x) {
  static constexpr Unary op{"exp2", [](Scalar a) { return pow(2, a); },
                            [](auto&, auto& y, auto& dy) { return dy * y * ln2; }};
  return record(op, {x});
}

Expr log2(Operand x) {
  static constexpr Unary op{"log2", [](Scalar a) { return logarithm_to(2, ln2, a); },
                            [](auto& a, auto&, auto& dy) { return dy / (a * ln2); }};
  return record(op, {x});
}

Expr log10(Operand x) {
  static constexpr Unary op{"log10", [](Scalar a) { return logarithm_to(10, ln10, a); },
                            [](auto& a, auto&, auto& dy) { return dy / (a * ln10); }};
  return record(op, {x});
}

Expr logaddexp(Operand a, Operand b) {
  static constexpr Binary op{
      "logaddexp",
      [](Scalar p, Scalar q) {
        return max(p, q) + log1p(select(equal(p, q), 1, exp(-abs(p - q))));
      },
      [](auto& p, auto& q, auto& y, auto& dy) { return weigh(dy, share_in_sum(p, q, y)); },
      [](auto& p, auto& q, auto& y, auto& dy) { return weigh(dy, share_in_sum(q, p, y)); }};
  return record(op, {a, b});
}

Expr tan(Operand x) {
  static constexpr Unary op{"tan", [](Scalar a) { return sin(a) / cos(a); },
                            [](auto&, auto& y, auto& dy) { return dy * (1 + square(y)); }};
  return record(op, {x});
}

Expr asin(Operand x) {
  static constexpr Unary op{
      "asin", [](Scalar a) { return atan2(a, sqrt((1 - a) * (1 + a))); },
      [](auto& a, auto&, auto& dy) { return dy * rsqrt(one_minus_square(a)); }};
  return record(op, {x});
}

Expr acos(Operand x) {
  static constexpr Unary op{
      "acos", [](Scalar a) { return atan2(sqrt((1 - a) * (1 + a)), a); },
      [](auto& a, auto&, auto& dy) { return -dy * rsqrt(one_minus_square(a)); }};
  return record(op, {x});
}

Expr atan(Operand x) {
  static constexpr Unary op{"atan", [](Scalar a) { return atan2(a, 1); },
                            [](auto& a, auto&, auto& dy) { return dy / (1 + square(a)); }};
  return record(op, {x});
}

Expr atan2(Operand y, Operand x) {
  static constexpr Binary op{
      "atan2", [](Scalar p, Scalar q) { return atan2(p, q); },
      [](auto& p, auto& q, auto&, auto& dy) { return angle_gradient(q, p, q, dy); },
      [](auto& p, auto& q, auto&, auto& dy) { return angle_gradient(-p, p, q, dy); }};
  return record(op, {y, x});
}

Expr sinh(Operand x) {
  static constexpr Unary op{"sinh",
                            [](Scalar a) {
                              return select(abs(a) < 20, 0.5 * (expm1(a) - expm1(-a)),
                                            signed_as(a, half_exp(abs(a))));
                            },
                            [](auto& a, auto&, auto& dy) { return dy * cosh(a); }};
  return record(op, {x});
}

Expr cosh(Operand x) {
  static constexpr Unary op{"cosh", [](Scalar a) { return half_exp(a) + half_exp(-a); },
                            [](auto& a, auto&, auto& dy) { return dy * sinh(a); }};
  return record(op, {x});
}

Expr asinh(Operand x) {
  static constexpr Unary op{
      "asinh",
      [](Scalar a) {
        const Scalar near = log1p(abs(a) + a * a / (1 + sqrt(1 + a * a)));
        return signed_as(a, select(abs(a) < 1e9, near, log(abs(a)) + ln2));
      },
      [](auto& a, auto&, auto& dy) { return dy / hypot(a, constant_for(a, 1)); }};
  return record(op, {x});
}

Expr acosh(Operand x) {
  static constexpr Unary op{"acosh",
                            [](Scalar a) {
                              return select(a < 1e9, log1p(a - 1 + sqrt(a - 1) * sqrt(a + 1)),
                                            log(a) + ln2);
                            },
                            [](auto& a, auto&, auto& dy) { return dy * rsqrt((a - 1) * (a + 1)); }};
  return record(op, {x});
}

Expr atanh(Operand x) {
  static constexpr Unary op{"atanh", [](Scalar a) { return 0.5 * (log1p(a) - log1p(-a)); },
                            [](auto& a, auto&, auto& dy) { return dy / one_minus_square(a); }};
  return record(op, {x});
}

Expr erfc(Operand x) {
  static constexpr Unary op{"erfc", [](Scalar a) { return erfc(a); },
                            [](auto& a, auto&, auto& dy) {
                              return dy * exp(-square(a)) * (-2 * std::numbers::inv_sqrtpi);
                            }};
  return record(op, {x});
}

Expr lgamma(Operand x) {
  static constexpr Unary op{"lgamma", [](Scalar a) { return lgamma(a); },
                            [](auto& a, auto&, auto& dy) { return dy * digamma(a); }};
  return record(op, {x});
}

Expr tgamma(Operand x) { return composite("tgamma", signed_gamma, x); }
Expr digamma(Operand x) { return composite("digamma", reflected_digamma, x); }

Expr floor(Operand x) {
  static constexpr Unary op{"floor", [](Scalar a) { return floor(a); }, nullptr};
  return record(op, {x});
}

Expr ceil(Operand x) {
  static constexpr Unary op{"ceil", [](Scalar a) { return -floor(-a); }, nullptr};
  return record(op, {x});
}

Expr trunc(Operand x) {
  static constexpr Unary op{"trunc", [](Scalar a) { return signed_as(a, floor(abs(a))); }, nullptr};
  return record(op, {x});
}

Expr round(Operand x) {
  static constexpr Unary op{"round",
                            [](Scalar a) {
                              const Scalar low = floor(abs(a)), rest = abs(a) - low;
                              const Scalar odd = low - 2 * floor(0.5 * low);
                              return signed_as(a, low + select(equal(rest, 0.5), odd, 0.5 < rest));
                            },
                            nullptr};
  return record(op, {x});
}

Expr sign(Operand x) {
  static constexpr Unary op =
      for_any_type(Unary{"sign", [](Scalar a) { return (0 < a) - (a < 0); }, nullptr});
  return record(op, {x});
}

Expr copysign(Operand magnitude, Operand sign) {
  // The reciprocal tells -0 from 0.
  static constexpr Binary op{
      "copysign", [](Scalar p, Scalar q) { return signed_as(q + 1 / q, abs(p)); },
      [](auto& p, auto&, auto& y, auto& dy) { return dy * unless(equal(p, zero_for(p)), y / p); }};
  return record(op, {magnitude, sign});
}

Expr fmax(Operand a, Operand b) {
  static constexpr Binary op =
      skipping_nan("fmax", [](Scalar p, Scalar q) { return unless_nan(p, q, max(p, q)); });
  return record(op, {a, b});
}

Expr fmin(Operand a, Operand b) {
  static constexpr Binary op =
      skipping_nan("fmin", [](Scalar p, Scalar q) { return unless_nan(p, q, min(p, q)); });
  return record(op, {a, b});
}

Expr fdim(Operand a, Operand b) {
  static constexpr Binary op{
      "fdim", [](Scalar p, Scalar q) { return select(p <= q, 0, p - q); },
      [](auto& p, auto& q, auto&, auto& dy) { return unless(less_equal(p, q), dy); },
      [](auto& p, auto& q, auto&, auto& dy) { return unless(less_equal(p, q), -dy); }};
  return record(op, {a, b});
}

Expr nextafter(Operand from, Operand to) { return composite("nextafter", neighbour, from, to); }

Expr floor_divide(Operand a, Operand b) {
  const char* name = floored_quotient.name;
  const bool is_whole =
      !is_floating(type_of(a, name).dtype) && !is_floating(type_of(b, name).dtype);
  return record(is_whole ? floored_whole_quotient : floored_quotient, {a, b});
}

Expr floor_divide(Operand a, const Number& b) {
  const bool is_whole = !is_floating(type_of(a, floored_quotient.name).dtype) && b.whole;
  return with_number(is_whole ? floored_whole_quotient : floored_quotient, a, b);
}

Expr fmod(Operand a, Operand b) { return record(fmod_op, {a, b}); }
Expr fmod(Operand a, const Number& b) { return with_number(fmod_op, a, b); }
Expr remainder(Operand a, Operand b) { return record(remainder_op, {a, b}); }
Expr remainder(Operand a, const Number& b) { return with_number(remainder_op, a, b); }

}  // namespace ebb
