// The table of op cases: the functions of <cmath>, comparisons and choices.
#include "tools/op_table/twin_row.h"

namespace ebb::test {

// clang-format off
Rows function_rows() {
  const Input line = any({9}), column = any({2, 1}), above_0 = positive({9}), matrix = any({3, 4});
  const Input unit{{9}, -0.875, 0.875}, above_1{{9}, 1.125, 2};
  const Input mask = given({3, 1}, {1, 0, 1}, DType::boolean);
  return {
    twin("torch.reciprocal(a)", above_0, reciprocal),
    twin("torch.rsqrt(a)", above_0, rsqrt),
    twin("cbrt(a)", given({4}, {-1.5, -0.25, 0.125, 27}), cbrt),
    twin("torch.hypot(a, b)", column, line, hypot),
    twin("torch.exp2(a)", line, exp2),
    twin("torch.log2(a)", above_0, log2),
    twin("torch.log10(a)", above_0, log10),
    twin("torch.logaddexp(a, b)", column, line, logaddexp),
    twin("torch.tan(a)", unit, tan),
    twin("torch.asin(a)", unit, asin),
    twin("torch.acos(a)", unit, acos),
    twin("torch.atan(a)", line, atan),
    twin("torch.atan2(a, b)", column, line, atan2),
    twin("torch.sinh(a)", line, sinh),
    twin("torch.cosh(a)", line, cosh),
    twin("torch.asinh(a)", line, asinh),
    twin("torch.acosh(a)", above_1, acosh),
    twin("torch.atanh(a)", unit, atanh),
    twin("torch.erfc(a)", line, erfc),
    twin("torch.lgamma(a)", given({5}, {-2.25, -0.75, 0.25, 1.5, 30}), lgamma),
    {"tgamma", given({5}, {-2.25, -1.5, -0.75, 0.25, 4.5}), tgamma, [](double a) { return std::tgamma(a); }},
    twin("torch.digamma(a)", given({5}, {-2.25, -0.75, 0.25, 1.5, 30}), digamma),
    twin("torch.floor(a)", line, floor, no_slope),
    twin("torch.ceil(a)", line, ceil, no_slope),
    twin("torch.trunc(a)", line, trunc, no_slope),
    twin("torch.round(a)", given({6}, {-1.5, -0.5, 0.25, 0.75, 2.5, 3.5}), round, no_slope),
    twin("torch.sign(a)", line, sign, no_slope),
    twin("torch.copysign(a, b)", column, line, copysign),
    twin("torch.fmod(a, b)", given({2, 1}, {-2.5, 1.75}), given({3}, {-0.75, 1, 4}), fmod),
    twin("torch.remainder(a, b)", given({2, 1}, {-2.5, 1.75}), given({3}, {-0.75, 1, 4}), remainder),
    twin("torch.fmax(a, b)", column, line, fmax),
    twin("torch.fmin(a, b)", column, line, fmin),
    {"fdim", column, line, fdim, [](double a, double b) { return std::fdim(a, b); }},
    {"nextafter", column, line, nextafter, [](double a, double b) { return std::nextafter(a, b); }},
    twin("torch.floor_divide(a.detach(), b.detach())", given({2, 1}, {-2.5, 1.75}), given({3}, {-0.75, 1, 4}), floor_divide, no_slope),
    twin("a * (a > 0) + a / b - torch.maximum(a, b)", {matrix, integers({4}, {1, -2, 2, 4})},
         OF_X(x[0] * (x[0] > 0) + x[0] / x[1] - maximum(x[0], x[1]))),
    twin("a * (b // c + b % 3 - (b * c).amax() + (b > c).sum() + b.cumsum(0))", {any({3}), integers({3}, {-7, 5, 2}), integers({3}, {2, -3, 1})},
         OF_X(x[0] * (floor_divide(x[1], x[2]) + remainder(x[1], 3) - max(x[1] * x[2]) + sum(x[1] > x[2]) + cumsum(x[1], 0)))),

    twin("F.mish(a)", line, mish),
    twin("F.glu(a)", {matrix}, OF_X(glu(x[0]))),
    twin("F.selu(a)", line, selu),
    twin("F.logsigmoid(a)", line, log_sigmoid),
    twin("F.softsign(a)", line, softsign),
    twin("F.prelu(a, b)", {any({2, 3, 2}), any({3})}, OF_X(prelu(x[0], x[1]))),
    twin("F.prelu(a, b)", {line, any({1})}, OF_X(prelu(x[0], x[1]))),

    twin("a < b", column, line, operator<, gives_bool),
    twin("a <= b", column, line, operator<=, gives_bool),
    twin("a > b", column, line, operator>, gives_bool),
    twin("a >= b", column, line, operator>=, gives_bool),
    twin("a == b", column, line, operator==, gives_bool),
    twin("a != b", column, line, operator!=, gives_bool),
    twin("torch.stack([a < 1, a <= 1, a > 1, a >= 1, a == 1, a != 1])", {line},
         OF_X(stack({x[0] < 1, x[0] <= 1, x[0] > 1, x[0] >= 1, x[0] == 1, x[0] != 1})), gives_bool),
    twin("torch.stack([1 < a, 1 <= a, 1 > a, 1 >= a, 1 == a, 1 != a])", {line},
         OF_X(stack({1 < x[0], 1 <= x[0], 1 > x[0], 1 >= x[0], 1 == x[0], 1 != x[0]})), gives_bool),
    twin("a * ((b < c) ^ (b > 2.5))", {any({3}), integers({3}, {2, 0x1p40, 3}), integers({3}, {2, 0x1p40 + 1, 1})},
         OF_X(x[0] * cast(logical_xor(x[1] < x[2], x[1] > 2.5), x[0].dtype()))),
    twin("torch.logical_and(a, b)", column, line, logical_and, gives_bool),
    twin("torch.logical_or(a, b)", column, line, logical_or, gives_bool),
    twin("torch.logical_xor(a, b)", column, line, logical_xor, gives_bool),
    twin("torch.logical_not(a)", line, logical_not, gives_bool),
    twin("torch.isnan(a)", line, isnan, gives_bool),
    twin("torch.isinf(a)", line, isinf, gives_bool),
    twin("torch.isfinite(a)", line, isfinite, gives_bool),
    twin("(a > 1).any(-1, keepdim=True)", {matrix}, OF_X(ebb::any(x[0] > 1, -1, {.keep_dims = true})), gives_bool),
    twin("(a < 1).all(0)", {matrix}, OF_X(all(x[0] < 1, 0)), gives_bool),
    twin("torch.stack([a.any(), a.all()])", {matrix}, OF_X(stack({ebb::any(x[0]), all(x[0])})), gives_bool),

    twin("torch.where(c, a, b)", {matrix, any({4}), mask}, OF_X(where(x[2], x[0], x[1]))),
    twin("torch.where(a > b, a, b)", {matrix, any({4})}, OF_X(where(x[0] > x[1], x[0], x[1])), any_type),
    twin("torch.where(b, a, 2.0) + torch.where(b, -1.0, a)", {matrix, mask},
         OF_X(where(x[1], x[0], 2) + where(x[1], -1, x[0]))),
    twin("a.masked_fill(b, 0.5)", {matrix, mask}, OF_X(masked_fill(x[0], x[1], 0.5))),
    twin("a.clamp(-1, 1)", {matrix}, OF_X(clamp(x[0], -1, 1))),
    twin("a.clamp(min=0) - 2 * a.clamp(max=0)", {matrix}, OF_X(clamp(x[0], 0) - 2 * clamp(x[0], {}, 0))),
    twin("a.tril()", {any({2, 2, 3})}, OF_X(tril(x[0])), any_type),
    twin("a.triu(-1)", {any({4, 3})}, OF_X(triu(x[0], -1)), any_type),

    // Finite differences vouch for these only where the changes to a gradient cancel.
    twin("a * a", {line}, OF_X(scale_gradient(x[0], 3) * flip_gradient(x[0])), {Smooth::once}),
    twin("a * a", {matrix}, OF_X(straight_through(square(x[0]), square(x[0]) + 1))),
  };
}
// clang-format on

}  // namespace ebb::test
