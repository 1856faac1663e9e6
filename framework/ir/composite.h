// Composites: ops that are written with other ops, but stay one node until they are planned.
//
// An `expand` rule runs once for each set of attributes and operand types, to be traced. The trace
// is the node's op, and gives it a shape rule, a gradient and a batch rule, as it does for a cell.
#pragma once

#include "framework/ir/batching.h"

namespace ebb::detail {

/// What an `expand` rule works with. Its result must follow from the attributes and the operands'
/// types alone: the tape that it records onto has no graph, and takes numbers as structure.
struct Expansion {
  const char* name;  ///< of the op that the user called
  Tape& tape;
  std::span<const NodeId> operands;
  Attributes attributes;
  Location where;
};

/// Adds one node to a graph's tape. On any other tape it records the parts.
Expr record_composite(const Op& op, const Expansion& call);

/// Records the parts of `rows` calls onto the planner's tape. The arguments are those of
/// Batching::apply.
BatchValue open_composite(Tape& tape, Routes* routes, SignatureId signature,
                          std::span<const BatchValue> operands, RowCount rows);

}  // namespace ebb::detail
