// What a plan tells the user about itself.
#pragma once

#include <ebb/graph.h>

#include <string>

#include "framework/batching/batched_graph.h"
#include "framework/ir/lowered_graph.h"

namespace ebb::detail {

/// A line of the user's, and the op or layer that it calls. It needs neither the tape nor the
/// catalog.
struct SourceLine {
  SourceLine(const Tape& tape, NodeId id) : op(tape.called(id)), where(tape.location(id)) {}
  std::basic_string<char, std::char_traits<char>, RecyclingAllocator<char>> op;
  Location where;
};

/// What a plan's steps cost, by their origins.
struct PlanCosts {
  struct Cost {
    SourceLine origin;
    std::size_t kernels = 0, bytes = 0, copied_bytes = 0;
    double seconds = 0;
  };
  struct Value {
    SourceLine origin;
    Shape shape;
    std::size_t bytes = 0;
    bool is_copy = false, is_gradient = false;
  };

  PlanCosts(const BatchedGraph& batched_graph, const LoweredGraph& lowered);
  /// For the message of a run that does not fit.
  std::string largest_values() const;

  List<Cost> costs;
  List<Value> largest;  ///< a few, in order
};

/// What a PlanReport is made from, if one is asked for.
struct PlanSummary {
  struct Note : BatchNote {
    SourceLine origin;
  };

  PlanSummary(const Tape& graph, const Request& request, const BatchedGraph& batched_graph,
              std::size_t launches, std::shared_ptr<const PlanCosts> plan_costs);
  PlanReport report() const;

  std::size_t nodes, batches, kernels;
  List<Note> notes;
  std::shared_ptr<const PlanCosts> costs;
};

}  // namespace ebb::detail
