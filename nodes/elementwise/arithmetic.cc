// Elementwise arithmetic.
#include <cmath>
#include <numbers>

#include "nodes/rules/composing.h"

namespace ebb {

using namespace detail;

namespace {

Expr pass_on(const Expr& /*a*/, const Expr& /*b*/, const Expr& /*y*/, const Expr& dy) { return dy; }

constexpr Binary add =
    for_any_type(Binary{"add", [](Scalar a, Scalar b) { return a + b; }, pass_on, pass_on});

constexpr Binary subtract =
    for_any_type(Binary{"subtract", [](Scalar a, Scalar b) { return a - b; }, pass_on,
                        [](auto&, auto&, auto&, auto& dy) { return -dy; }});

constexpr Binary multiply =
    for_any_type(Binary{"multiply", [](Scalar a, Scalar b) { return a * b; },
                        [](auto&, auto& b, auto&, auto& dy) { return dy * b; },
                        [](auto& a, auto&, auto&, auto& dy) { return dy * a; }},
                 infer_keeping_bools);

constexpr Binary divide =
    for_any_type(Binary{"divide", [](Scalar a, Scalar b) { return a / b; },
                        [](auto&, auto& b, auto&, auto& dy) { return dy / b; },
                        [](auto&, auto& b, auto& y, auto& dy) { return -dy * (y / b); }});

/// The share of dy for one operand of a maximum or minimum: none if it lost, half if it tied.
Expr share(const Expr& lost, const Expr& tied, const Expr& dy) {
  return unless(lost, dy * (1 - 0.5 * tied));
}

// At a base of 0, pow's gradients are limits of formulas that give 0 * inf. The masks act on the
// infinite factor's operand rather than on the product, so that second derivatives hold too.

Expr base_gradient(const Expr& a, const Expr& b, const Expr& /*y*/, const Expr& dy) {
  const double least_normal = std::max(traits_of(type_of(a).dtype).least_normal, 0x1p-126);
  const Expr invertible = less_equal(scalar_like(a, least_normal, "pow"), abs(a));
  return dy * b * pow(a, unless(unless(invertible, equal(b, zero_for(b))), b - 1));
}

Expr exponent_gradient(const Expr& a, const Expr& b, const Expr& y, const Expr& dy) {
  return dy * y * log(a + equal(a, zero_for(a)) * less_equal(zero_for(b), b));
}

constexpr Binary pow_op = for_any_type(
    Binary{"pow", [](Scalar a, Scalar b) { return pow(a, b); }, base_gradient, exponent_gradient});

/// By repeated squaring, which for a small exponent is many times as fast as the general method.
Expr power_by_squaring(const Operand& base, std::int64_t exponent) {
  Expr factor = exponent < 0 ? 1 / widened(base) : widened(base);
  std::optional<Expr> product;
  for (auto rest = std::abs(exponent); rest > 0; rest /= 2) {
    if (rest % 2 == 1) product = product ? *product * factor : factor;
    if (rest > 1) factor = square(factor);
  }
  return cast(*product, type_of(base).dtype);
}

}  // namespace

Expr operator+(Operand a, Operand b) { return record(add, {a, b}); }
Expr operator-(Operand a, Operand b) { return record(subtract, {a, b}); }
Expr operator*(Operand a, Operand b) { return record(multiply, {a, b}); }
Expr operator+(Operand a, const Number& b) { return with_number(add, a, b); }
Expr operator-(Operand a, const Number& b) { return with_number(subtract, a, b); }
Expr operator*(Operand a, const Number& b) { return with_number(multiply, a, b); }
Expr operator/(Operand a, const Number& b) { return with_number(divide, a, b.value); }
Expr operator+(const Number& a, Operand b) { return with_number(add, b, a, true); }
Expr operator-(const Number& a, Operand b) { return with_number(subtract, b, a, true); }
Expr operator*(const Number& a, Operand b) { return with_number(multiply, b, a, true); }
Expr operator/(const Number& a, Operand b) { return with_number(divide, b, a.value, true); }

Expr operator/(Operand a, Operand b) {
  if (is_floating(type_of(a, divide.name).dtype) || is_floating(type_of(b, divide.name).dtype))
    return record(divide, {a, b});
  const Tape::Site site(a, divide.name);
  const DType result = fraction_type(a, divide.name);
  return cast(cast(a, compute_type(result)) / b, result);
}

Expr operator-(Operand x) {
  static constexpr Unary op = for_any_type(
      Unary{"negate", [](Scalar a) { return -a; }, [](auto&, auto&, auto& dy) { return -dy; }});
  return record(op, {x});
}

Expr pow(Operand base, Operand exponent) {
  const DType first = type_of(base, "pow").dtype, second = type_of(exponent, "pow").dtype;
  if (is_floating(first) == is_floating(second)) return record(pow_op, {base, exponent});
  // The gradients take a logarithm and subtract 1, which the type of an integer may not survive.
  const DType both = is_floating(first) ? first : second, wide = compute_type(both);
  const Tape::Site site(base, "pow");
  return cast(record(pow_op, {cast(base, wide), cast(exponent, wide)}), both);
}

Expr pow(Operand base, const Number& exponent) {
  const double power = exponent.value;
  if (!is_floating(type_of(base, "pow").dtype))
    return with_number(pow_op, base, power < 0 ? power : exponent);
  if (power == 0 || std::abs(power) > 8 || power != std::trunc(power))
    return with_number(pow_op, base, exponent);
  return composite("pow", power_by_squaring, base, static_cast<std::int64_t>(power));
}

Expr pow(const Number& base, Operand exponent) { return with_number(pow_op, exponent, base, true); }

Expr maximum(Operand a, Operand b) {
  static constexpr Binary op = for_any_type(
      Binary{"maximum", [](Scalar p, Scalar q) { return max(p, q); },
             [](auto& p, auto& q, auto&, auto& dy) { return share(less(p, q), equal(p, q), dy); },
             [](auto& p, auto& q, auto&, auto& dy) { return share(less(q, p), equal(p, q), dy); }},
      infer_keeping_bools);
  return record(op, {a, b});
}

Expr minimum(Operand a, Operand b) {
  static constexpr Binary op = for_any_type(
      Binary{"minimum", [](Scalar p, Scalar q) { return min(p, q); },
             [](auto& p, auto& q, auto&, auto& dy) { return share(less(q, p), equal(p, q), dy); },
             [](auto& p, auto& q, auto&, auto& dy) { return share(less(p, q), equal(p, q), dy); }},
      infer_keeping_bools);
  return record(op, {a, b});
}

Expr abs(Operand x) {
  static constexpr Unary op = for_any_type(Unary{
      "abs", [](Scalar a) { return abs(a); },
      [](auto& a, auto&, auto& dy) { return dy * (less(zero_for(a), a) - less(a, zero_for(a))); }});
  return record(op, {x});
}

Expr square(Operand x) {
  static constexpr Unary op =
      for_any_type(Unary{"square", [](Scalar a) { return a * a; },
                         [](auto& a, auto&, auto& dy) { return dy * (a + a); }});
  return record(op, {x});
}

Expr sqrt(Operand x) {
  static constexpr Unary op{"sqrt", [](Scalar a) { return sqrt(a); },
                            [](auto&, auto& y, auto& dy) { return dy / (y + y); }};
  return record(op, {x});
}

Expr exp(Operand x) {
  static constexpr Unary op{"exp", [](Scalar a) { return exp(a); },
                            [](auto&, auto& y, auto& dy) { return dy * y; }};
  return record(op, {x});
}

Expr expm1(Operand x) {
  static constexpr Unary op{"expm1", [](Scalar a) { return expm1(a); },
                            [](auto& a, auto&, auto& dy) { return dy * exp(a); }};
  return record(op, {x});
}

Expr log(Operand x) {
  static constexpr Unary op{"log", [](Scalar a) { return log(a); },
                            [](auto& a, auto&, auto& dy) { return dy / a; }};
  return record(op, {x});
}

Expr log1p(Operand x) {
  static constexpr Unary op{"log1p", [](Scalar a) { return log1p(a); },
                            [](auto& a, auto&, auto& dy) { return dy / (a + 1); }};
  return record(op, {x});
}

Expr sin(Operand x) {
  static constexpr Unary op{"sin", [](Scalar a) { return sin(a); },
                            [](auto& a, auto&, auto& dy) { return dy * cos(a); }};
  return record(op, {x});
}

Expr cos(Operand x) {
  static constexpr Unary op{"cos", [](Scalar a) { return cos(a); },
                            [](auto& a, auto&, auto& dy) { return -dy * sin(a); }};
  return record(op, {x});
}

Expr erf(Operand x) {
  static constexpr Unary op{"erf", [](Scalar a) { return erf(a); },
                            [](auto& a, auto&, auto& dy) {
                              return dy * exp(-square(a)) * (2 * std::numbers::inv_sqrtpi);
                            }};
  return record(op, {x});
}

}  // namespace ebb
