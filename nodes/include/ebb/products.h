// Matrix products.
#pragma once

#include <ebb/expr.h>

namespace ebb {

/// As in NumPy: [..., m, k] by [..., k, n], with the leading axes broadcast. A vector counts as a
/// row on the left and as a column on the right.
Expr matmul(Operand a, Operand b);

/// x [..., in] by the transpose of weight [out, in], plus bias [out].
Expr linear(Operand x, Operand weight);
Expr linear(Operand x, Operand weight, Operand bias);

}  // namespace ebb
