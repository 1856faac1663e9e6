// Decides which values outlast a run, so that later requests need not compute them again.
#pragma once

#include "framework/batching/batched_graph.h"
#include "framework/ir/lowering.h"
#include "framework/planner/plan.h"

namespace ebb::detail {

class KeptValues {
 public:
  KeptValues(const Request& request, const BatchedGraph& batched_graph, Lowering& lowering,
             LoweredGraph& lowered)
      : request_(request),
        batched_graph_(batched_graph),
        lowering_(lowering),
        lowered_(lowered),
        values_(batched_graph.tape->size()) {}

  void note_computed(NodeId id) { values_[id].computed = true; }
  /// Before the passes: keeps what is wanted, or is likely to be, so that fusion still stores it.
  void keep_needed();
  /// After the passes: keeps all that reaches memory anyway, or else the live values that do. For
  /// one that does not, it keeps the nearest values that it follows from, so that fusion loses
  /// nothing.
  void keep_written(bool all);
  /// By node.
  List<Plan::Outcome> outcomes(const Placement& placement) const;

 private:
  /// What becomes of one of the batched graph's nodes.
  struct Value {
    bool computed = false, feeds_live = false;
    std::uint32_t views = 0;  ///< the length of the chain of views from a value in memory to it
    /// If kept: where it lies, and the layout of each entry.
    BufferId buffer = View::no_buffer;
    std::size_t byte_offset = 0;
    Layout layout = Layout::row_major;
  };

  bool keep(NodeId id, const View& view);
  void keep_copy(NodeId id);
  void share_store(const View& store, const View& earlier);
  void shorten_chain(NodeId id, const View& view);

  const Request& request_;
  const BatchedGraph& batched_graph_;
  Lowering& lowering_;
  LoweredGraph& lowered_;
  List<Value> values_;  ///< by node
};

/// Fills in the plan's `computed` and `results`, from its outcomes.
void list_results(const Request& request, const BatchedGraph& batched_graph, Plan& plan);

}  // namespace ebb::detail
