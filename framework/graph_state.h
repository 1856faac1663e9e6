// What a Graph refers to.
#pragma once

#include <ebb/graph.h>

#include <map>

#include "framework/bindings.h"
#include "framework/graph_memory.h"
#include "framework/plan_cache.h"

namespace ebb::detail {

class GraphState final : private UpdateListener {
 public:
  GraphState(const Context& context, const GraphOptions& options);

  const GraphOptions& options() const { return options_; }
  Tape& tape() { return *tape_; }
  GraphStatistics statistics() const;

  // Recording (graph_record.cc).
  Expr input(const Type& type, const Values& values, Location where);
  Expr input(const Tensor& tensor, Location where);
  Expr parameter(ParameterState& parameter, Location where);
  /// An input that holds a new RandomStream.
  Expr random_stream(DeviceId device, Location where);
  /// An error unless all of an integer node's elements lie in [0, limit). An input's are known
  /// already; any other node is evaluated now.
  void check_indices(NodeId id, std::int64_t limit, const char* action, Location where);
  std::uint64_t mark();
  /// False if there is no such mark.
  bool revert(std::uint64_t serial);
  void clear();

  // Running (graph_run.cc).
  /// The node's elements on its device, in row-major order.
  const void* evaluate(NodeId id, const char* action, Location where);
  void backward(NodeId loss, const Scope* only, Location where);
  void keep(NodeId id, Location where);
  /// An error unless the node has one floating element and no update has outdated its gradient.
  void check_differentiable(NodeId id, const char* action, Location where);

  bool training = true;
  /// For gradient checks: parameters that stand in for others, and a source of random streams
  /// that leaves the devices' own alone.
  std::map<const ParameterState*, ParameterState*> substitutes;
  std::optional<RandomStream> private_random;

 private:
  struct MarkState {
    std::uint64_t serial;
    Tape::Extent extent;
    std::size_t bindings, late_results;
  };
  /// The value of a node that is older than a mark but was stored after it.
  struct LateResult {
    NodeId node;
    std::size_t end;  ///< a position in its device's values
  };

  Expr add_input(const Type& type, void* value, std::uint32_t index_bound, Location where);
  void before_update() override;
  void run(const Request& request);
  void launch(Executor& executor, const Request& request);
  void note_effects(const Plan& plan, const Request& request);

  Context context_;
  GraphOptions options_;
  Catalog catalog_;
  Tape::Owner tape_;
  std::vector<std::unique_ptr<GraphMemory>> memory_;  ///< by device
  Selector selector_;
  std::vector<ModelState*> locked_models_;
  PlanCache plans_;
  std::vector<void*> bases_;
  std::vector<std::size_t> positions_before_run_;
  std::vector<NodeId> kept_;  ///< held, and perhaps not stored yet
  std::vector<MarkState> marks_;
  std::vector<std::size_t> mark_positions_;  ///< by mark and device
  std::vector<LateResult> late_results_;
  std::uint64_t last_serial_ = 0;
  GraphStatistics statistics_;
  Bindings bindings_;  ///< last, so that it stops listening before the rest is gone
};

}  // namespace ebb::detail
