// Keeps a batched backward pass from taking much more memory than it would without batching.
#pragma once

#include "framework/batching/batched_graph.h"
#include "framework/passes/passes.h"

namespace ebb::detail {

/// The shifts (batching/shifts.h) that the pass needs, from its plan with one.
std::uint32_t shifts_for(const Request& request, const BatchedGraph& batched_graph,
                         const LoweredGraph& lowered, const Placement& placement);

/// Has the gradient gather batches of inputs anew, so that they are not held twice meanwhile.
void gather_inputs_again(const BatchedGraph& batched_graph, LoweredGraph& lowered);

}  // namespace ebb::detail
