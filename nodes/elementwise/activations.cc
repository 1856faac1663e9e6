// Elementwise activation functions.
#include <ebb/activations.h>
#include <ebb/logic.h>

#include <numbers>

#include "nodes/rules/composing.h"

namespace ebb {

using namespace detail;

namespace {

constexpr double sqrt_half = 1 / std::numbers::sqrt2;

/// dy where y is positive. One op rather than a mask, since networks have so many.
Expr relu_gradient(Operand y, Operand dy) {
  static constexpr Binary op{
      "relu_gradient", [](Scalar a, Scalar d) { return select(a <= 0, 0, d); }, nullptr,
      [](auto& a, auto&, auto&, auto& d) -> Expr { return relu_gradient(a, d); }};
  return record(op, {y, dy});
}

// The gradient reads y, so x can be overwritten.
constexpr Unary relu_op =
    for_any_type(Unary{"relu", [](Scalar a) { return max(a, 0); },
                       [](auto&, auto& y, auto& dy) { return relu_gradient(y, dy); }});

/// dy where x is not positive.
Expr left_of_zero(const Expr& x, const Expr& dy) { return unless(less(zero_for(x), x), dy); }

// These slopes are in f32 at least, since their terms cancel in 16 bits.

Expr silu_slope(const Expr& x) {
  const Expr a = widened(x), gate = sigmoid(a);
  return cast(gate * (1 + a * (1 - gate)), type_of(x).dtype);
}

Expr mish_slope(const Expr& x) {
  // Beyond 20 the slope is 1 even in f64.
  const Expr a = clamp(widened(x), {}, 20), e = exp(a), n = e * (e + 2), share = 1 / (n + 2);
  return cast(n * share + 4 * a * (e * share) * ((e + 1) * share), type_of(x).dtype);
}

Expr gated_half(const Operand& x, int axis) {
  const Type& type = floating_type(x, "glu");
  if (type.shape[resolve_axis(x, axis, "glu")] % 2 != 0)
    fail_at(x.where, "glu: cannot halve axis {} of {}", axis, type.shape);
  const std::vector<Expr> halves = chunk(x, 2, axis);
  return cast(widened(halves[0]) * sigmoid(widened(halves[1])), type.dtype);
}

Expr gelu_slope(const Expr& x) {
  const Expr a = widened(x);
  const Expr density = exp(-0.5 * square(a)) * (sqrt_half * std::numbers::inv_sqrtpi);
  return cast(0.5 * (1 + erf(a * sqrt_half)) + a * density, type_of(x).dtype);
}

/// The tanh form of GELU is x sigmoid(x (a + b x^2)), which unlike 1 + tanh does not cancel.
constexpr double gelu_linear = 4 * sqrt_half * std::numbers::inv_sqrtpi,
                 gelu_cubic = 0.044715 * gelu_linear;

Expr gelu_tanh_slope(const Expr& x) {
  // Beyond these bounds the slope is 0 or 1 even in f64, and the cube could overflow.
  const Expr a = clamp(widened(x), -32, 32), squared = square(a);
  const Expr gate = sigmoid(a * (gelu_linear + gelu_cubic * squared));
  return cast(gate * (1 + a * (1 - gate) * (gelu_linear + 3 * gelu_cubic * squared)),
              type_of(x).dtype);
}

Expr scaled_elu(const Operand& x) {
  return cast(1.0507009873554805 * elu(widened(x), 1.6732632423543772), type_of(x).dtype);
}

Expr sloped_relu(const Operand& x, const Operand& slopes) {
  const Shape &shape = floating_type(x, "prelu").shape, &given = type_of(slopes).shape;
  if (given.size() != 1 && (shape.rank() < 2 || given != Shape{shape[1]})) {
    fail_at(x.where, "prelu: needs one slope, or one for each position of axis 1 of {}, not {}",
            shape, given);
  }
  const Expr aligned =
      given.size() == 1 ? reshape(slopes, {}) : along_axis(slopes, 1, shape.rank());
  const Expr positive = less(zero_for(x), x);
  return where(positive, x, aligned * unless(positive, x));
}

}  // namespace

Expr relu(Operand x) { return record(relu_op, {x}); }

std::optional<std::pair<NodeId, Expr>> detail::through_relu(const Expr& x, const Expr& chosen,
                                                            const Expr& dy) {
  const Tape& tape = Tape::of(handle_of(x), relu_op.name, {});
  const NodeId id = handle_of(x).index;
  // On a user's tape, grad() may be asked for the gradient of x itself.
  if (tape.recorder() || tape.signature(id).op != &relu_op) return {};
  const NodeId operand = tape.operands(id)[0];
  return std::pair(operand, relu_gradient(chosen, dy));
}

Expr leaky_relu(Operand x, double slope) {
  static constexpr Binary op{
      "leaky_relu", [](Scalar a, Scalar k) { return select(0 < a, a, k * a); },
      [](auto& a, auto& k, auto&, auto& dy) { return where(less(zero_for(a), a), dy, dy * k); }};
  return record(op, {x, scalar_like(x, slope, op.name)});
}

Expr elu(Operand x, double alpha) {
  static constexpr Binary op{"elu",
                             [](Scalar a, Scalar k) { return select(0 < a, a, k * expm1(a)); },
                             [](auto& a, auto& k, auto&, auto& dy) {
                               // y + k would cancel far to the left.
                               const Expr slope = k * exp(left_of_zero(a, a));
                               return relu_gradient(a, dy) + left_of_zero(a, dy * slope);
                             }};
  return record(op, {x, scalar_like(x, alpha, op.name)});
}

Expr selu(Operand x) { return composite("selu", scaled_elu, x); }

Expr prelu(Operand x, Operand slopes) { return composite("prelu", sloped_relu, x, slopes); }

Expr log_sigmoid(Operand x) {
  return composite(
      "log_sigmoid", [](Operand a) { return -softplus(-a); }, x);
}

Expr softsign(Operand x) {
  static constexpr Unary op{"softsign", [](Scalar a) { return a / (1 + abs(a)); },
                            [](auto& a, auto&, auto& dy) { return dy / square(1 + abs(a)); }};
  return record(op, {x});
}

Expr sigmoid(Operand x) {
  static constexpr Unary op{"sigmoid", [](Scalar a) { return sigmoid(a); },
                            [](auto&, auto& y, auto& dy) { return dy * (y * (1 - y)); }};
  return record(op, {x});
}

Expr tanh(Operand x) {
  static constexpr Unary op{"tanh", [](Scalar a) { return tanh(a); },
                            [](auto&, auto& y, auto& dy) { return dy * (1 - square(y)); }};
  return record(op, {x});
}

Expr softplus(Operand x) {
  static constexpr Unary op{"softplus", [](Scalar a) { return max(a, 0) + log1p(exp(-abs(a))); },
                            [](auto& a, auto&, auto& dy) { return dy * sigmoid(a); }};
  return record(op, {x});
}

Expr silu(Operand x) {
  static constexpr Unary op{"silu", [](Scalar a) { return a * sigmoid(a); },
                            [](auto& a, auto&, auto& dy) { return dy * silu_slope(a); }};
  return record(op, {x});
}

Expr mish(Operand x) {
  // tanh(softplus(x)) is n / (n + 2), which takes one exponential.
  static constexpr Unary op{"mish",
                            [](Scalar a) {
                              const Scalar e = exp(min(a, 20)), n = e * (e + 2);
                              return a * (n / (n + 2));
                            },
                            [](auto& a, auto&, auto& dy) { return dy * mish_slope(a); }};
  return record(op, {x});
}

Expr glu(Operand x, Axis axis) { return composite("glu", gated_half, x, axis); }

Expr gelu(Operand x) {
  static constexpr Unary op{"gelu", [](Scalar a) { return 0.5 * a * (1 + erf(a * sqrt_half)); },
                            [](auto& a, auto&, auto& dy) { return dy * gelu_slope(a); }};
  return record(op, {x});
}

Expr gelu_tanh(Operand x) {
  static constexpr Unary op{
      "gelu_tanh", [](Scalar a) { return a * sigmoid(a * (gelu_linear + gelu_cubic * (a * a))); },
      [](auto& a, auto&, auto& dy) { return dy * gelu_tanh_slope(a); }};
  return record(op, {x});
}

}  // namespace ebb
