// The few ops that the framework itself records. All others are in nodes/.
#pragma once

#include <optional>

#include "framework/ir/tape.h"
#include "framework/ir/view.h"

namespace ebb::detail {

/// The shape rule of an op whose first attribute is the TypeId of its result.
void infer_given_type(Inference& node);

/// A value that is there from the start: an input, a parameter, or an operand of a cell.
NodeId record_leaf(Tape& tape, TypeId type, Location where);

/// `value` in every element. It is part of the structure, so another value needs another plan.
Expr fill(Tape& tape, TypeId type, double value);

/// The same for i64, and any number of that type.
Expr fill_integer(Tape& tape, TypeId type, std::int64_t value);

/// Nothing unless the node was made by fill().
std::optional<double> fill_value(const Tape& tape, NodeId id);

bool is_cast(const Tape& tape, NodeId id);
/// cast() with no check of integers' range, and no say for the graph's overlays.
Expr cast_exactly(const Operand& x, DType dtype);
inline NodeId cast_node(Tape& tape, NodeId id, DType dtype) {
  return handle_of(cast_exactly(tape.expr(id), dtype)).index;
}

/// The same elements with the shape of `type`.
Expr reshape_to(Operand x, TypeId type);

/// Axis i of the result is axis order[i] of x.
Expr reorder(const Operand& x, const Permutation& order);

/// The sum of two terms of one gradient.
Expr add_terms(Operand a, Operand b);

}  // namespace ebb::detail
