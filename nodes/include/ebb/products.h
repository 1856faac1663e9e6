// Matrix products.
#pragma once

#include <ebb/expr.h>

#include <string_view>

namespace ebb {

class Parameter;

/// As in NumPy: [..., m, k] by [..., k, n], with the leading axes broadcast. A vector counts as a
/// row on the left and as a column on the right.
Expr matmul(Operand a, Operand b);

/// x [..., in] by the transpose of weight [out, in], plus bias [out].
Expr linear(Operand x, Operand weight);
Expr linear(Operand x, Operand weight, Operand bias);

// A parameter stands for its value in the graph of the other operand.
Expr matmul(Operand a, const Parameter& b);
Expr matmul(const Parameter& a, Operand b);
Expr linear(Operand x, const Parameter& weight);
Expr linear(Operand x, const Parameter& weight, const Parameter& bias);

/// Sums of products in Einstein's notation, as in einsum("bij,bjk->bik", a, b). Each operand has a
/// letter for each axis, and "..." stands for axes that broadcast. Letters that the result lacks
/// are summed over. Without "->", the result has "..." and then the letters that occur once,
/// sorted.
Expr einsum(std::string_view equation, Operands operands);
template <std::convertible_to<Expr>... Others>
Expr einsum(std::string_view equation, Operand first, const Others&... others) {
  return einsum(equation, Operands({first, others...}, first.where.file, first.where.line));
}

namespace detail {

// For the ONNX library, which checks the operands.
bool multiplies_bytes(const Device& device);
/// (a [..., k] - a_zero) by (b [k, n] - b_zero) in i32, or that rounded to f32. Zero points have
/// their factor's type, i8 or u8, and one element or else the shapes [..., 1] and [1, n].
Expr byte_product(const Expr& a, const Expr& b, const Expr& a_zero, const Expr& b_zero,
                  DType dtype);

}  // namespace detail
}  // namespace ebb
