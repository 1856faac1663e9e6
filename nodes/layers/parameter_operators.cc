// Arithmetic between an expression and a parameter.
#include <ebb/arithmetic.h>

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

}  // namespace ebb
