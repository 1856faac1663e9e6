// The second key of a plan: its batched graph, without what the tables hold.
#pragma once

#include "framework/batching/batched_graph.h"

namespace ebb::detail {

/// All that planning decides by once a request is batched. With padding, requests of the same
/// structure and of nearly the same sizes have the same words.
struct Outline {
  List<std::uint32_t> words;
  List<std::uint32_t> slots;  ///< the bindings that are not read through a table
};

/// Empty if the batched graph has no padding, or cannot share a plan.
Outline outline_of(const Request& request, const BatchedGraph& batched_graph);

}  // namespace ebb::detail
