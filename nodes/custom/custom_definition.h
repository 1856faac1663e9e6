// What the three kinds of custom op have in common.
#pragma once

#include <ebb/custom_op.h>

#include "nodes/rules/definition.h"

namespace ebb::detail {

/// The attributes of a custom node.
struct CustomBatch {
  std::int64_t calls = 0;     ///< 0 for one call, whose values have no batch axis
  std::uint64_t batched = 0;  ///< a bit for each operand that has a batch axis

  bool has_rows(std::size_t operand) const { return (batched & operand_bit(operand)) != 0; }
};

struct CustomDefinition {
  std::string name;
  int operands = 1;
  GradientRule gradient;
  /// For a composed op. Its node has this value as an operand before the user's.
  std::function<Expr(const std::vector<Expr>&)> value = {};
  /// The shape rule, for one call.
  std::function<void(Inference&)> infer = {};
  std::function<void(Lowering&)> lower = {};
  bool broadcasts = false;
  bool can_loop = true;
  bool surrogate = false;
};

bool is_custom(const Op& op);

/// The trainable nodes that a gradient would reach from a composed op's `value`, which was recorded
/// from node `first` on, other than through the op's operands.
std::vector<Expr> stray_uses(Tape& tape, NodeId first, NodeId value,
                             std::span<const Expr> operands);
/// The composed op's result again. Asking it for the gradient of `stray` is an error.
Expr refusing_gradient(const Operand& result, const Expr& stray);

}  // namespace ebb::detail
