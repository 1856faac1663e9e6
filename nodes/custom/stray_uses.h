// A composed op's rule gives gradients only to its operands. What else its value uses must not
// go untrained without a word.
#pragma once

#include "framework/ir/tape.h"

namespace ebb::detail {

/// The trainable nodes that a gradient would reach from `value`, which was recorded from `first`
/// on, other than through the operands.
std::vector<Expr> stray_uses(Tape& tape, NodeId first, NodeId value,
                             std::span<const Expr> operands);

/// The composed op's result again. Asking it for the gradient of `stray` is an error.
Expr refusing_gradient(const Operand& result, const Expr& stray);

}  // namespace ebb::detail
