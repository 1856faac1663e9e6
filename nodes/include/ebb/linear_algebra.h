// Linear algebra on the last one or two axes. Leading axes broadcast.
#pragma once

#include <ebb/products.h>

namespace ebb {

/// Of [..., n] and [..., n].
Expr dot(Operand a, Operand b);
/// [..., m] and [..., n] to [..., m, n].
Expr outer(Operand a, Operand b);
Expr trace(Operand matrices);

/// y[k] is the sum of a[j] b[(k - j) mod n]. It takes n * n time and memory.
Expr circular_convolution(Operand a, Operand b);
/// y[k] is the sum of a[j] b[(k + j) mod n], at the same cost.
Expr circular_correlation(Operand a, Operand b);

// These use Gaussian elimination with partial pivoting. A singular matrix is no error: its
// solution, its inverse and the logarithm of its determinant are not finite.

/// The x with matmul(a, x) = b. The right side is [..., n, k], or vectors: [n], or a's shape
/// without its last axis.
Expr solve(Operand a, Operand b);
Expr inverse(Operand matrices);
Expr det(Operand matrices);
/// NaN where the determinant is negative.
Expr logdet(Operand matrices);

struct SignedLogarithm {
  Expr sign;       ///< -1, 0 or 1
  Expr logarithm;  ///< of the magnitude
};

SignedLogarithm slogdet(Operand matrices);

}  // namespace ebb
