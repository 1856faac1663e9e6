// Anomaly mode: finding the op that makes the first NaN or unintended infinity.
#pragma once

#include <ebb/model.h>

#include "framework/ir/tape.h"

namespace ebb::detail {

/// A bit of Op::traits, beyond those of Op::Trait: the user did not write the op's first operand,
/// so messages leave it out and count from the next.
inline constexpr unsigned hides_first_operand = 1U << 16;

// Each throws an Error that describes the first anomaly, and changes nothing in the graph.

/// Of all that a read of the targets must compute.
void find_anomaly(GraphState& graph, const std::vector<NodeId>& targets);
/// Of a backward pass. `only` may be null.
void find_backward_anomaly(GraphState& graph, NodeId loss, const Scope* only);

}  // namespace ebb::detail
