// Jacobians, Hessians and their products with vectors. Like grad(), each records expressions that
// can be differentiated again, and gives zeros where `y` ignores `x`.
#pragma once

#include <ebb/expr.h>
#include <ebb/model.h>

namespace ebb {

/// The gradient of `x`, if that of `y` is `v`. `v` has the shape of `y`.
Expr vector_jacobian_product(Operand y, Operand x, Operand v);
/// How `y` changes as `x` moves along `v`, which has the shape of `x`. The ops between them must be
/// twice differentiable.
Expr jacobian_vector_product(Operand y, Operand x, Operand v);
/// The same as several expressions move at once, such as all of a model's parameters.
Expr jacobian_vector_product(Operand y, const std::vector<Expr>& xs, const std::vector<Expr>& vs);
/// Its shape is that of `y` and then that of `x`. It records one gradient for each element of `y`.
Expr jacobian(Operand y, Operand x);

/// The Hessian of `y`, which has one element, times `v`, at the cost of two gradients.
Expr hessian_vector_product(Operand y, Operand x, Operand v);
/// The same for several expressions as one vector, such as all of a model's parameters.
std::vector<Expr> hessian_vector_product(Operand y, const std::vector<Expr>& xs,
                                         const std::vector<Expr>& vs);
/// Its shape is that of `x`, twice.
Expr hessian(Operand y, Operand x);

/// For each x, the gradients of all the losses as [losses, shape of x]. They run as one batch if
/// each loss is recorded from its own sample. One that is a row of a batch costs as much as all.
std::vector<Expr> per_sample_gradients(Operands losses, const std::vector<Expr>& xs);
/// The same for each of scope.parameters() that is trainable.
std::vector<Expr> per_sample_gradients(Operands losses, const Scope& scope);

}  // namespace ebb
