// Linear algebra on the last one or two axes. Leading axes broadcast.
#pragma once

#include <ebb/products.h>

#include <optional>

namespace ebb {

/// Of [..., n] and [..., n].
Expr dot(Operand a, Operand b);
/// [..., m] and [..., n] to [..., m, n].
Expr outer(Operand a, Operand b);
/// Of vectors of 3 along that axis.
Expr cross(Operand a, Operand b, Axis axis = -1);
Expr trace(Operand matrices);
/// NaN if a column's magnitudes add up to more than 2^20, or in f64 2^32.
Expr matrix_exp(Operand matrices);

/// y[k] is the sum of a[j] b[(k - j) mod n].
Expr circular_convolution(Operand a, Operand b);
/// y[k] is the sum of a[j] b[(k + j) mod n].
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

struct TriangularOptions {
  bool upper = false;
  bool unitriangular = false;  ///< the diagonal counts as ones
};

/// solve() for a triangular matrix, by default a lower one. Its other elements are not read. The
/// right side is [..., n, k] or [n].
Expr solve_triangular(Operand a, Operand b, const TriangularOptions& options = {});
/// solve(a, b), given factor = cholesky(a). The right side comes first, as in PyTorch.
Expr cholesky_solve(Operand b, Operand factor);

// If a matrix holds NaN or an infinity, each of these gives NaN for it. Those for symmetric
// matrices use the lower triangle, and give a symmetric gradient.

/// The lower triangular l with matmul(l, transpose(l)) = a. NaN unless a is positive definite.
Expr cholesky(Operand matrices);

/// For [..., m, n], with k the lesser of m and n.
struct QrFactors {
  Expr q;  ///< [..., m, k], with orthonormal columns
  Expr r;  ///< [..., k, n], upper triangular
};

QrFactors qr(Operand matrices);

struct Eigensystem {
  Expr values;   ///< [..., n], rising
  Expr vectors;  ///< [..., n, n], as orthonormal columns of either sign
};

/// Of symmetric matrices.
Eigensystem eigh(Operand matrices);

/// For [..., m, n], with k the lesser of m and n. The matrix is matmul(u * unsqueeze(s, -2), vh).
struct SvdFactors {
  Expr u;   ///< [..., m, k], with orthonormal columns
  Expr s;   ///< [..., k], falling
  Expr vh;  ///< [..., k, n], with orthonormal rows
};

SvdFactors svd(Operand matrices);

struct RankOptions {
  /// Singular values up to so much of the largest count as 0. By default it is the matrix's longer
  /// side times the epsilon of f32, or of f64 for that type.
  std::optional<double> rtol = {};
};

/// The pseudo-inverse [..., n, m] of [..., m, n].
Expr pinv(Operand matrices, const RankOptions& options = {});
/// The x for which matmul(a, x) is nearest to b, and of several such the shortest. The right side
/// is as for solve().
Expr lstsq(Operand a, Operand b, const RankOptions& options = {});

}  // namespace ebb
