// Arithmetic and products between an expression and a parameter.
#include <ebb/arithmetic.h>
#include <ebb/products.h>

#include "nodes/layers/layer_operands.h"

namespace ebb {

using namespace detail;

Expr operator+(Operand a, const Parameter& b) { return a + beside(a, b, "add"); }
Expr operator-(Operand a, const Parameter& b) { return a - beside(a, b, "subtract"); }
Expr operator*(Operand a, const Parameter& b) { return a * beside(a, b, "multiply"); }
Expr operator/(Operand a, const Parameter& b) { return a / beside(a, b, "divide"); }
Expr operator+(const Parameter& a, Operand b) { return Operand(beside(b, a, "add"), b.where) + b; }
Expr operator-(const Parameter& a, Operand b) {
  return Operand(beside(b, a, "subtract"), b.where) - b;
}
Expr operator*(const Parameter& a, Operand b) {
  return Operand(beside(b, a, "multiply"), b.where) * b;
}
Expr operator/(const Parameter& a, Operand b) {
  return Operand(beside(b, a, "divide"), b.where) / b;
}

Expr matmul(Operand a, const Parameter& b) { return matmul(a, beside(a, b, "matmul")); }
Expr matmul(const Parameter& a, Operand b) {
  return matmul(Operand(beside(b, a, "matmul"), b.where), b);
}
Expr linear(Operand x, const Parameter& weight) { return linear(x, beside(x, weight, "linear")); }
Expr linear(Operand x, const Parameter& weight, const Parameter& bias) {
  const Expr first = beside(x, weight, "linear");
  return linear(x, first, beside(x, bias, "linear"));
}

}  // namespace ebb
