// Activation functions, softmax and dropout, with PyTorch's definitions.
#pragma once

#include <ebb/expr.h>

namespace ebb {

Expr relu(Operand x);
Expr leaky_relu(Operand x, double slope = 0.01);
Expr elu(Operand x, double alpha = 1);
Expr selu(Operand x);
/// leaky_relu with learned slopes: one, or one for each position of axis 1.
Expr prelu(Operand x, Operand slopes);
Expr sigmoid(Operand x);
Expr log_sigmoid(Operand x);
/// x / (1 + |x|).
Expr softsign(Operand x);
Expr tanh(Operand x);
/// log(1 + exp(x)), without overflow.
Expr softplus(Operand x);
/// x * sigmoid(x).
Expr silu(Operand x);
/// x * tanh(softplus(x)).
Expr mish(Operand x);
/// The first half of an axis, times the sigmoid of the second.
Expr glu(Operand x, Axis axis = -1);
/// The exact form, with erf.
Expr gelu(Operand x);
/// Its approximation by a tanh, which GPT-2 was trained with.
Expr gelu_tanh(Operand x);

/// An element of -inf is masked out.
Expr softmax(Operand x, Axis axis = -1);
Expr log_softmax(Operand x, Axis axis = -1);

/// Zeroes each element with that probability and scales the rest to keep the mean. Each call draws
/// a new mask. It does nothing while the graph is not training.
Expr dropout(Operand x, double probability);

}  // namespace ebb
