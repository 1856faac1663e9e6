// What each launch of a plan does and costs, for the profiler and for drawings.
#pragma once

#include "devices/context/timeline.h"

namespace ebb::detail {

class Tape;
struct BatchedGraph;
struct Request;
struct LoweredGraph;

struct LaunchNote {
  Work work;
  std::vector<std::size_t> after;  ///< the earlier launches whose results it reads
};

std::vector<LaunchNote> note_launches(const Tape& graph, const Request& request,
                                      const BatchedGraph& batched_graph,
                                      const LoweredGraph& lowered);

}  // namespace ebb::detail
