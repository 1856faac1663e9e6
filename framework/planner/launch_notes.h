// What each launch of a plan does and costs, for the profiler and for drawings.
#pragma once

#include "devices/context/timeline.h"
#include "framework/ir/lowered_graph.h"

namespace ebb::detail {

struct BatchedGraph;

struct LaunchNote {
  Work work;
  std::vector<std::size_t> after;  ///< the earlier launches whose results it reads
};

/// Only the `op`, `where` and `backward` of the work that a node of the batched graph asks for.
Work origin_of(const BatchedGraph& batched_graph, std::uint32_t node);

/// `parameters` names the buffers of parameters and of their gradients.
std::vector<LaunchNote> note_launches(const BatchedGraph& batched_graph,
                                      const LoweredGraph& lowered,
                                      const std::map<BufferId, std::string>& parameters);

}  // namespace ebb::detail
