// Ops that change a gradient and not the value. detach(), which stops one, is in expr.h.
#pragma once

#include <ebb/expr.h>

namespace ebb {

Expr scale_gradient(Operand x, double factor);
Expr flip_gradient(Operand x);
/// The value of `hard`, whose gradient goes to `soft`: straight_through(round(x), x).
Expr straight_through(Operand hard, Operand soft);

}  // namespace ebb
