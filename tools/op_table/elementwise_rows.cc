// The table of op cases: arithmetic, activations and the ops that only change a value's standing.
#include "tools/op_table/row.h"

namespace ebb::test {
namespace {

double logistic(double a) { return 1 / (1 + std::exp(-a)); }
double over(double a, double b) { return a / b; }
double same(double a) { return a; }

Expr assign_each_way(Operand a, Operand b) {
  Expr y = a;
  (((y += b) *= b) -= a) /= b;
  return (((y += 1) *= 0.5) -= 0.25) /= 2;
}

Expr there_and_back(const Expr& a, DType dtype) { return cast(cast(a, dtype), a.dtype()); }

}  // namespace

// clang-format off
Rows elementwise_rows() {  // NOLINT(readability-function-size): it is one table
  // Long enough for whole vectors and a remainder.
  const Input x = any({3, 13}), above_zero = positive({3, 13});
  const Input tied_a = given({4}, {1, -1, 0, 0.5}), tied_b = given({4}, {1, 2, 0, -1});
  return {
    // Functions of one operand
    {"negate", x, operator-, [](double a) { return -a; }},
    {"abs", x, abs, std::fabs},
    {"abs at 0", tied_a, abs, std::fabs, {Smooth::once}},
    {"square", x, square, [](double a) { return a * a; }},
    {"sqrt", above_zero, sqrt, std::sqrt},
    {"exp", x, exp, std::exp},
    {"exp", any({}), exp, std::exp},
    {"exp", any({2, 0}), exp, std::exp},
    {"exp", any({2, 1, 2, 1, 3, 2, 1, 2}), exp, std::exp},
    {"expm1", x, expm1, std::expm1},
    {"log", above_zero, log, std::log},
    {"log1p", Input{{3, 13}, -0.75}, log1p, std::log1p},
    {"sin", x, sin, std::sin},
    {"cos", x, cos, std::cos},
    {"erf", x, erf, std::erf},
    {"relu", x, relu, [](double a) { return a > 0 ? a : 0; }},
    {"relu", any({2, 3, 4}), relu, [](double a) { return a > 0 ? a : 0; }},
    {"leaky_relu", x, [](Operand a) { return leaky_relu(a); },
     [](double a) { return a > 0 ? a : 0.01 * a; }},
    {"leaky_relu, negative slope", x, [](Operand a) { return leaky_relu(a, -2); },
     [](double a) { return a > 0 ? a : -2 * a; }},
    {"elu", x, [](Operand a) { return elu(a); },
     [](double a) { return a > 0 ? a : std::exp(a) - 1; }},
    {"elu, negative alpha", x, [](Operand a) { return elu(a, -0.5); },
     [](double a) { return a > 0 ? a : -0.5 * (std::exp(a) - 1); }},
    {"sigmoid", x, sigmoid, logistic},
    {"tanh", x, tanh, std::tanh},
    {"softplus", x, softplus, [](double a) { return std::log(1 + std::exp(a)); }},
    {"softplus at 0", tied_a, softplus, [](double a) { return std::log(1 + std::exp(a)); }},
    {"silu", x, silu, [](double a) { return a * logistic(a); }},
    {"gelu", x, gelu, [](double a) { return a * std::erfc(-a / std::sqrt(2)) / 2; }},
    {"gelu_tanh", x, gelu_tanh, [](double a) { return a * (1 + std::tanh(std::sqrt(2 / std::acos(-1.0)) * (a + 0.044715 * a * a * a))) / 2; }},
    {"dropout of none", x, [](Operand a) { return dropout(a, 0); }, same},
    {"dropout of all", x, [](Operand a) { return dropout(a, 1); }, [](double) { return 0.0; }},
    {"detach", x, detach, same, {.smooth = Smooth::flat, .any_type = true}},
    {"to its own device", x, [](Operand a) { return to_device(a, Expr(a).device()); }, same,
     {.any_type = true}},
    {"cast to f64 and back", x, [](Operand a) { return there_and_back(a, DType::f64); }, same,
     {.any_type = true}},
    {"cast to i32", x, [](Operand a) { return cast(a, DType::i32); }, std::trunc,
     {.smooth = Smooth::flat, .gives = DType::i32}},
    {"cast to i64 and back", x, [](Operand a) { return there_and_back(a, DType::i64); },
     std::trunc, {Smooth::flat}},
    {"cast to u8", above_zero, [](Operand a) { return cast(a, DType::u8); }, std::trunc,
     {.smooth = Smooth::flat, .gives = DType::u8}},
    {"cast to i8", x, [](Operand a) { return cast(a, DType::i8); }, std::trunc,
     {.smooth = Smooth::flat, .gives = DType::i8}},
    {"cast to bool", tied_a, [](Operand a) { return cast(a, DType::boolean); },
     [](double a) { return a != 0 ? 1.0 : 0.0; },
     {.smooth = Smooth::flat, .gives = DType::boolean}},

    // Arithmetic with a number
    {"x + c", x, [](Operand a) { return a + 0.3; }, [](double a) { return a + 0.3; }},
    {"x - c", x, [](Operand a) { return a - 0.3; }, [](double a) { return a - 0.3; }},
    {"x * c", x, [](Operand a) { return a * 0.3; }, [](double a) { return a * 0.3; }},
    {"x / c", x, [](Operand a) { return a / 0.3; }, [](double a) { return a / 0.3; }},
    {"c + x", x, [](Operand a) { return 3 + a; }, [](double a) { return 3 + a; }},
    {"c - x", x, [](Operand a) { return 3 - a; }, [](double a) { return 3 - a; }},
    {"c * x", x, [](Operand a) { return 3 * a; }, [](double a) { return 3 * a; }},
    {"c / x", above_zero, [](Operand a) { return 1 / a; }, [](double a) { return 1 / a; }},
    {"pow 0", tied_a, [](Operand a) { return pow(a, 0); }, [](double) { return 1.0; }},
    {"pow 1", tied_a, [](Operand a) { return pow(a, 1); }, same},
    {"pow 2", x, [](Operand a) { return pow(a, 2); }, [](double a) { return a * a; }},
    {"pow 3", x, [](Operand a) { return pow(a, 3); }, [](double a) { return a * a * a; }},
    {"pow 3 at 0", tied_a, [](Operand a) { return pow(a, 3); }, [](double a) { return a * a * a; }},
    {"pow -0.5", above_zero, [](Operand a) { return pow(a, -0.5); },
     [](double a) { return 1 / std::sqrt(a); }},

    // Functions of two operands
    {"add", x, x, operator+, plus},
    {"subtract", x, x, operator-, minus},
    {"multiply", x, x, operator*, times},
    {"divide", x, above_zero, operator/, over},
    {"pow", above_zero, x, pow, std::pow},
    {"pow with an exponent of 0", positive({4}), tied_a, pow, std::pow},
    {"maximum", x, x, maximum, std::fmax},
    {"minimum", x, x, minimum, std::fmin},
    {"maximum with ties", tied_a, tied_b, maximum, std::fmax, {Smooth::once}},
    {"minimum with ties", tied_a, tied_b, minimum, std::fmin, {Smooth::once}},
    {"compound assignment", x, Input{{13}, 1}, assign_each_way,
     [](double a, double b) { return ((((a + b) * b - a) / b + 1) * 0.5 - 0.25) / 2; }},

    {"x + x", x, [](Operand a) { return a + a; }, [](double a) { return 2 * a; }},
    {"x * x", x, [](Operand a) { return a * a; }, [](double a) { return a * a; }},
    {"maximum(x, x)", x, [](Operand a) { return maximum(a, a); }, same},
    {"x * tanh(x) + x", x, [](Operand a) { return a * tanh(a) + a; },
     [](double a) { return a * std::tanh(a) + a; }},
    {"x - transpose(x)", {any({5, 5})}, [](Exprs a) { return exp(a[0]) - transpose(a[0]); },
     [](Arrays a) {
       return naive::each(naive::each(a[0], std::exp), naive::permute(a[0], {1, 0}), minus);
     }},

    {"multiply", any({}), any({}), operator*, times},
    {"multiply", any({}), x, operator*, times},
    {"multiply", any({2, 3, 4}), any({2, 3, 4}), operator*, times},
    {"multiply", any({2, 3, 4}), any({3, 1}), operator*, times},
    {"multiply", any({2, 1, 4}), any({3, 1}), operator*, times},
    {"multiply", any({1, 1, 1}), any({4}), operator*, times},
    {"multiply", any({2, 1, 2, 1, 2, 1, 2, 1}), any({2, 1, 2, 1, 2, 1, 2}), operator*, times},
    {"multiply", any({0, 3}), any({3}), operator*, times},
    {"multiply", any({2, 1}), any({0}), operator*, times},
    {"add", any({2, 3, 4, 5}), any({3, 1, 1}), operator+, plus},
    {"add", x, any({}), operator+, plus},
    {"subtract", any({13}), x, operator-, minus},
    {"subtract", x, any({3, 1}), operator-, minus},
    {"divide", any({3, 1}), positive({1, 4}), operator/, over},
    {"pow", positive({4}), any({3, 1}), pow, std::pow},
    {"maximum", x, any({}), maximum, std::fmax},
    {"minimum", any({3, 1}), any({13}), minimum, std::fmin},
  };
}
// clang-format on

}  // namespace ebb::test
