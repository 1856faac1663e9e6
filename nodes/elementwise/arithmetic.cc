// Elementwise arithmetic.
#include <cmath>
#include <numbers>

#include "nodes/rules/composing.h"

namespace ebb {

using namespace detail;

namespace {

Expr pass_on(const Expr& /*a*/, const Expr& /*b*/, const Expr& /*y*/, const Expr& dy) { return dy; }

constexpr Binary add{"add", [](Scalar a, Scalar b) { return a + b; }, pass_on, pass_on};

constexpr Binary subtract{"subtract", [](Scalar a, Scalar b) { return a - b; }, pass_on,
                          [](auto&, auto&, auto&, auto& dy) { return -dy; }};

constexpr Binary multiply{"multiply", [](Scalar a, Scalar b) { return a * b; },
                          [](auto&, auto& b, auto&, auto& dy) { return dy * b; },
                          [](auto& a, auto&, auto&, auto& dy) { return dy * a; }};

constexpr Binary divide{"divide", [](Scalar a, Scalar b) { return a / b; },
                        [](auto&, auto& b, auto&, auto& dy) { return dy / b; },
                        [](auto&, auto& b, auto& y, auto& dy) { return -dy * (y / b); }};

/// The op on a 16-bit x and an f32 number, which is never rounded to 16 bits.
Expr in_f32(const Operand& x, const Operand& number, const Binary* op, bool number_first) {
  const Expr wide = widened(x);
  return cast(number_first ? record(*op, {number, wide}) : record(*op, {wide, number}),
              type_of(x).dtype);
}

Expr with_number(const Binary& op, const Operand& a, double b) {
  if (is_low_precision(type_of(a, op.name).dtype))
    return composite(op.name, in_f32, a, b, &op, false);
  return record(op, {a, scalar_like(a, b, op.name)});
}

Expr with_number(const Binary& op, double a, const Operand& b) {
  if (is_low_precision(type_of(b, op.name).dtype))
    return composite(op.name, in_f32, b, a, &op, true);
  return record(op, {{scalar_like(b, a, op.name), b.where}, b});
}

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

constexpr Binary pow_op{"pow", [](Scalar a, Scalar b) { return pow(a, b); }, base_gradient,
                        exponent_gradient};

/// By repeated squaring, which for a small exponent is many times as fast as the general method.
Expr whole_power(const Operand& base, std::int64_t exponent) {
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
Expr operator/(Operand a, Operand b) { return record(divide, {a, b}); }
Expr operator+(Operand a, double b) { return with_number(add, a, b); }
Expr operator-(Operand a, double b) { return with_number(subtract, a, b); }
Expr operator*(Operand a, double b) { return with_number(multiply, a, b); }
Expr operator/(Operand a, double b) { return with_number(divide, a, b); }
Expr operator+(double a, Operand b) { return with_number(add, a, b); }
Expr operator-(double a, Operand b) { return with_number(subtract, a, b); }
Expr operator*(double a, Operand b) { return with_number(multiply, a, b); }
Expr operator/(double a, Operand b) { return with_number(divide, a, b); }

Expr operator-(Operand x) {
  static constexpr Unary op{"negate", [](Scalar a) { return -a; },
                            [](auto&, auto&, auto& dy) { return -dy; }};
  return record(op, {x});
}

Expr pow(Operand base, Operand exponent) { return record(pow_op, {base, exponent}); }

Expr pow(Operand base, double exponent) {
  if (exponent == 0 || std::abs(exponent) > 8 || exponent != std::trunc(exponent))
    return with_number(pow_op, base, exponent);
  return composite("pow", whole_power, base, static_cast<std::int64_t>(exponent));
}

Expr pow(double base, Operand exponent) { return with_number(pow_op, base, exponent); }

Expr maximum(Operand a, Operand b) {
  static constexpr Binary op{
      "maximum", [](Scalar p, Scalar q) { return max(p, q); },
      [](auto& p, auto& q, auto&, auto& dy) { return share(less(p, q), equal(p, q), dy); },
      [](auto& p, auto& q, auto&, auto& dy) { return share(less(q, p), equal(p, q), dy); }};
  return record(op, {a, b});
}

Expr minimum(Operand a, Operand b) {
  static constexpr Binary op{
      "minimum", [](Scalar p, Scalar q) { return min(p, q); },
      [](auto& p, auto& q, auto&, auto& dy) { return share(less(q, p), equal(p, q), dy); },
      [](auto& p, auto& q, auto&, auto& dy) { return share(less(p, q), equal(p, q), dy); }};
  return record(op, {a, b});
}

Expr abs(Operand x) {
  static constexpr Unary op{
      "abs", [](Scalar a) { return abs(a); },
      [](auto& a, auto&, auto& dy) { return dy * (less(zero_for(a), a) - less(a, zero_for(a))); }};
  return record(op, {x});
}

Expr square(Operand x) {
  static constexpr Unary op{"square", [](Scalar a) { return a * a; },
                            [](auto& a, auto&, auto& dy) { return dy * (a + a); }};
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
