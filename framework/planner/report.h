// What a plan tells the user about itself.
#pragma once

#include <ebb/graph.h>

#include <string>

#include "framework/batching/batched_graph.h"

namespace ebb::detail {

/// What a PlanReport is made from, if one is asked for. It needs neither the tape nor the catalog.
struct PlanSummary {
  struct Note : BatchNote {
    std::basic_string<char, std::char_traits<char>, RecyclingAllocator<char>> op;
    Location where;
  };

  PlanSummary(const Tape& graph, const Request& request, const BatchedGraph& batched_graph,
              std::size_t launches);
  PlanReport report() const;

  std::size_t nodes, batches, kernels;
  List<Note> notes;
};

}  // namespace ebb::detail
