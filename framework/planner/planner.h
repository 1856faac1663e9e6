// The planner: takes a request through every stage.
#pragma once

#include "framework/planner/outline.h"
#include "framework/planner/plan.h"

namespace ebb::detail {

/// A request that is batched and differentiated. `graph` serves only for its catalog and for the
/// user's lines.
class Draft {
 public:
  Draft(const Tape& graph, const Request& request, const Passes& passes);

  /// Empty unless the request's sizes are likely to change.
  const List<std::uint32_t>& outline() const { return outline_.words; }
  const BatchedGraph& batched_graph() const { return *batched_graph_; }
  /// Lowers, fuses and places the request, and prepares its kernels. That may clear the outline.
  Plan make_plan(const Passes& passes, WeightCache& weights, const Inquiry& inquiry = {});
  /// Makes a plan with the same outline serve this request.
  void refit(Plan& plan, WeightCache& weights) const;

 private:
  const Tape& graph_;
  const Request& request_;
  std::optional<BatchedGraph> batched_graph_;
  Outline outline_;
};

}  // namespace ebb::detail
