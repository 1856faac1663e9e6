// Elementwise arithmetic, comparisons and casts. Integer arithmetic is exact, and on the host.
#include <cmath>

#include "devices/primitives/opcodes.h"
#include "nodes/onnx/call.h"

namespace ebb::detail::onnx {
namespace {

using Int = std::int64_t;
using Bits = std::uint64_t;  // whose overflow is defined

/// An operator on the device, and on the host for floats and for integers. Any of the three may be
/// missing. An operator of one operand gets it twice.
struct Rule {
  Expr (*device)(Operand, Operand);
  double (*real)(double, double) = nullptr;
  Int (*integer)(Int, Int) = nullptr;
  bool gives_bool = false;
};

/// 16-bit values are left to the device, since the host would not round the result to 16 bits.
bool folds_exactly(const Value& x, const Shape& shape) {
  return x.folds_to(shape) && !is_low_precision(x.dtype());
}

Value combined(Call& call, const Rule& rule, const Value& a, const Value& b) {
  const DType dtype = a.dtype();
  if (call.recording().type_for(dtype) != call.recording().type_for(b.dtype())) {
    fail("the operands are {} and {}", dtype, b.dtype());
  }
  const Shape shape = broadcast_shape(a.shape(), b.shape());
  const bool known = folds_exactly(a, shape) && folds_exactly(b, shape), real = is_floating(dtype);
  if (real ? !rule.device : !rule.integer) fail("the type {} is not supported", dtype);
  // The device compares integers as f64, which holds all but i64.
  if (real ? !known || !rule.real : !known && rule.gives_bool && dtype != DType::i64) {
    return rule.device(call.expr(a), call.expr(b));
  }
  const Array p = a.array()->broadcast(shape), q = b.array()->broadcast(shape);
  Array y(rule.gives_bool ? DType::boolean : dtype, shape);
  for (std::size_t i = 0; i < y.size(); ++i) {
    real ? y.set(i, rule.real(p.real(i), q.real(i)))
         : y.set(i, rule.integer(p.integers()[i], q.integers()[i]));
  }
  return y;
}

/// Before opset 7, the second operand could line up with the first at any axis.
Value lined_up(const Call& call, const Value& second) {
  if (!call.flag("broadcast") || !call.has("axis")) return second;
  const Shape shape = second.shape();
  return reshaped(call, second,
                  with_ones(shape, call.shape().rank() - call.axis({}) - shape.rank()));
}

/// Applies the rule to all the inputs, from the left.
Value folded_inputs(Call& call, const Rule& rule) {
  Value result = call.value(0);
  for (std::size_t i = 1; i < call.inputs(); ++i) {
    result = combined(call, rule, result, lined_up(call, call.value(i)));
  }
  return result;
}

template <const Rule& TheRule>
void variadic(Call& call) {
  call.give(folded_inputs(call, TheRule));
}

template <const Rule& TheRule>
void binary(Call& call) {
  call.value(1);  // An error if it is missing.
  variadic<TheRule>(call);
}

template <Expr (*Function)(Operand)>
Expr of_first(Operand x, Operand /*same*/) {
  return Function(x);
}

template <const Rule& TheRule>
void unary(Call& call) {
  call.give(combined(call, TheRule, call.value(0), call.value(0)));
}

template <Expr (*Function)(Operand)>
void on_device(Call& call) {
  call.give(Function(call.x()));
}

Int quotient_of(Int a, Int b) {
  if (b == 0) fail("an integer is divided by 0");
  return whole_quotient(a, b);
}

Int rest_of(Int a, Int b) { return Int(Bits(a) - Bits(quotient_of(a, b)) * Bits(b)); }

Int power_of(Int base, Int exponent) {
  if (exponent < 0 && base == 0) fail("an integer is divided by 0");
  return whole_power(base, exponent);
}

template <class Function>
constexpr Rule wrapping{[](Operand a, Operand b) { return Function()(a, b); },
                        [](double a, double b) { return Function()(a, b); },
                        [](Int a, Int b) { return Int(Function()(Bits(a), Bits(b))); }};
template <class Function>
constexpr Rule comparing{[](Operand a, Operand b) { return Function()(a, b); },
                         [](double a, double b) -> double { return Function()(a, b); },
                         [](Int a, Int b) -> Int { return Function()(a, b); }, true};
template <class Function>
constexpr Rule bitwise{nullptr, nullptr, [](Int a, Int b) { return Function()(a, b); }};

constexpr Rule dividing{[](Operand a, Operand b) { return a / b; },
                        [](double a, double b) { return a / b; }, quotient_of};
constexpr Rule raising{pow, [](double a, double b) { return std::pow(a, b); }, power_of};
constexpr Rule greatest{maximum, [](double a, double b) { return a > b || std::isnan(a) ? a : b; },
                        [](Int a, Int b) { return std::max(a, b); }};
constexpr Rule least{minimum, [](double a, double b) { return a < b || std::isnan(a) ? a : b; },
                     [](Int a, Int b) { return std::min(a, b); }};
constexpr Rule truncated_rest{fmod, nullptr, rest_of};
constexpr Rule floored_rest{remainder, nullptr, [](Int a, Int b) {
                              const Int rest = rest_of(a, b);
                              return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
                            }};
constexpr Rule shifting_left{nullptr, nullptr,
                             [](Int a, Int b) { return Bits(b) < 64 ? Int(Bits(a) << b) : 0; }};
constexpr Rule shifting_right{nullptr, nullptr,
                              [](Int a, Int b) { return a >> std::min<Bits>(b, 63); }};
constexpr Rule both{logical_and, nullptr, [](Int a, Int b) -> Int { return a && b; }, true};
constexpr Rule either{logical_or, nullptr, [](Int a, Int b) -> Int { return a || b; }, true};
constexpr Rule just_one{logical_xor, nullptr, [](Int a, Int b) -> Int { return !a != !b; }, true};
constexpr Rule opposite{of_first<logical_not>, nullptr, [](Int a, Int) -> Int { return !a; }, true};
constexpr Rule complement{nullptr, nullptr, [](Int a, Int) { return ~a; }};
constexpr Rule negating{[](Operand a, Operand) { return -a; }, [](double a, double) { return -a; },
                        [](Int a, Int) { return Int(-Bits(a)); }};
constexpr Rule magnitude{of_first<abs>, [](double a, double) { return std::abs(a); },
                         [](Int a, Int) { return a < 0 ? Int(-Bits(a)) : a; }};
constexpr Rule signum{of_first<sign>, nullptr, [](Int a, Int) -> Int { return (a > 0) - (a < 0); }};
constexpr Rule flooring{of_first<floor>, [](double a, double) { return std::floor(a); }};
constexpr Rule ceiling{of_first<ceil>, [](double a, double) { return std::ceil(a); }};
constexpr Rule rounding{of_first<round>, [](double a, double) { return std::nearbyint(a); }};
constexpr Rule rooting{of_first<sqrt>, [](double a, double) { return std::sqrt(a); }};
constexpr Rule inverting{of_first<reciprocal>, [](double a, double) { return 1 / a; }};

Value cast_to(Call& call, const Value& x, DType dtype) {
  if (x.as_f32 && call.recording().type_for(dtype) == DType::f32) return *x.as_f32;
  if (!narrows(x.dtype(), dtype) && (!x.folds_to(x.shape()) || is_low_precision(dtype))) {
    return cast(call.expr(x), call.recording().type_for(dtype));
  }
  const SharedArray from = x.array();
  Array y(dtype, from->shape());
  for (std::size_t i = 0; i < y.size(); ++i) y.copy(i, *from, i);
  return y;
}

void record_pow(Call& call) {
  const Value &base = call.value(0), &exponent = call.value(1);
  const bool real_base = is_floating(base.dtype());
  if (call.has("axis")) return binary<raising>(call);
  if (!real_base && is_floating(exponent.dtype())) {
    return call.give_real(pow(call.real(), cast(call.x(1), DType::f64)));
  }
  if (real_base && !base.known && exponent.known && exponent.shape().rank() == 0) {
    return call.give(call.scalar(1) == 2 ? square(call.x()) : pow(call.x(), call.scalar(1)));
  }
  call.give(combined(call, raising, base, cast_to(call, exponent, base.dtype())));
}

void record_clip(Call& call) {
  if (call.has("min") || call.has("max")) {
    constexpr double largest = std::numeric_limits<float>::max();
    return call.give(clamp(call.x(), call.number("min", -largest), call.number("max", largest)));
  }
  Value y = call.value(0);
  for (const std::size_t i : {1, 2}) {
    if (!call.has_input(i)) continue;
    if (is_floating(y.dtype()) && !y.known && call.value(i).known) {
      const std::optional<double> bound = call.scalar(i);
      y = i == 1 ? clamp(*y.expr, bound) : clamp(*y.expr, {}, bound);
    } else {
      y = combined(call, i == 1 ? greatest : least, y, call.value(i));
    }
  }
  call.give(y);
}

void record_where(Call& call) {
  const Shape shape = broadcast_shape(call.shape(), broadcast_shape(call.shape(1), call.shape(2)));
  const auto known = [&](std::size_t i) { return call.value(i).folds_to(shape); };
  if (call.value(1).dtype() != DType::i64 && !(known(0) && known(1) && known(2))) {
    return call.give(where(call.x(0), call.x(1), call.x(2)));
  }
  const Array condition = call.array(0)->broadcast(shape), other = call.array(2)->broadcast(shape);
  Array y = call.array(1)->broadcast(shape);
  for (std::size_t i = 0; i < y.size(); ++i) {
    if (condition.real(i) == 0) y.copy(i, other, i);
  }
  call.give(std::move(y));
}

void record_is_inf(Call& call) {
  const Expr x = call.x();
  Expr y = isinf(x);
  if (!call.flag("detect_negative", true)) y = logical_and(y, x > 0);
  if (!call.flag("detect_positive", true)) y = logical_and(y, x < 0);
  call.give(y);
}

void record_mean(Call& call) {
  const Value total = folded_inputs(call, wrapping<std::plus<>>);
  call.give(call.expr(total) / static_cast<double>(call.inputs()));
}

}  // namespace

std::span<const Operator> arithmetic_operators() {
  constexpr std::string_view old = "axis broadcast";  // Attributes from before opset 7.
  static constexpr auto table = std::to_array<Operator>({
      {"Abs", 1, "", unary<magnitude>},
      {"Acos", 1, "", on_device<acos>},
      {"Acosh", 1, "", on_device<acosh>},
      {"Add", 2, old, binary<wrapping<std::plus<>>>},
      {"And", 2, old, binary<both>},
      {"Asin", 1, "", on_device<asin>},
      {"Asinh", 1, "", on_device<asinh>},
      {"Atan", 1, "", on_device<atan>},
      {"Atanh", 1, "", on_device<atanh>},
      {"BitShift", 2, "direction",
       [](Call& c) {
         c.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? binary<shifting_left>(c)
                                                            : binary<shifting_right>(c);
       }},
      {"BitwiseAnd", 2, "", binary<bitwise<std::bit_and<>>>},
      {"BitwiseNot", 1, "", unary<complement>},
      {"BitwiseOr", 2, "", binary<bitwise<std::bit_or<>>>},
      {"BitwiseXor", 2, "", binary<bitwise<std::bit_xor<>>>},
      // `round_mode` and `saturate` concern only 8-bit floats.
      {"Cast", 1, "round_mode saturate to",
       [](Call& c) { c.give(cast_to(c, c.value(0), element_type(c.integer("to")))); }},
      {"CastLike", 2, "round_mode saturate",
       [](Call& c) { c.give(cast_to(c, c.value(0), c.value(1).dtype())); }},
      {"Ceil", 1, "", unary<ceiling>},
      {"Clip", 3, "max min", record_clip, 1},
      {"Cos", 1, "", on_device<cos>},
      {"Cosh", 1, "", on_device<cosh>},
      {"Div", 2, old, binary<dividing>},
      {"Equal", 2, old, binary<comparing<std::equal_to<>>>},
      {"Erf", 1, "", on_device<erf>},
      {"Exp", 1, "", on_device<exp>},
      {"Expm1", 1, "", on_device<expm1>},
      {"Floor", 1, "", unary<flooring>},
      {"Greater", 2, old, binary<comparing<std::greater<>>>},
      {"GreaterOrEqual", 2, "", binary<comparing<std::greater_equal<>>>},
      {"IsInf", 1, "detect_negative detect_positive", record_is_inf},
      {"IsNaN", 1, "", on_device<isnan>},
      {"Less", 2, old, binary<comparing<std::less<>>>},
      {"LessOrEqual", 2, "", binary<comparing<std::less_equal<>>>},
      {"Log", 1, "", on_device<log>},
      {"Log1p", 1, "", on_device<log1p>},
      {"Max", any_number, "", variadic<greatest>},
      {"Mean", any_number, "", record_mean},
      {"Min", any_number, "", variadic<least>},
      {"Mod", 2, "fmod",
       [](Call& c) { c.flag("fmod") ? binary<truncated_rest>(c) : binary<floored_rest>(c); }},
      {"Mul", 2, old, binary<wrapping<std::multiplies<>>>},
      {"Neg", 1, "", unary<negating>},
      {"Not", 1, "", unary<opposite>},
      {"Or", 2, old, binary<either>},
      {"Pow", 2, old, record_pow},
      {"Reciprocal", 1, "", unary<inverting>},
      {"Round", 1, "", unary<rounding>},
      {"Sign", 1, "", unary<signum>},
      {"Sin", 1, "", on_device<sin>},
      {"Sinh", 1, "", on_device<sinh>},
      {"Sqrt", 1, "", unary<rooting>},
      {"Sub", 2, old, binary<wrapping<std::minus<>>>},
      {"Sum", any_number, "", variadic<wrapping<std::plus<>>>},
      {"Tan", 1, "", on_device<tan>},
      {"Where", 3, "", record_where},
      {"Xor", 2, old, binary<just_one>},
  });
  return table;
}

}  // namespace ebb::detail::onnx
