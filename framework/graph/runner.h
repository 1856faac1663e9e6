// How a graph computes: from targets to a request, to a plan, to stored values.
#pragma once

#include "framework/graph/packed_weights.h"
#include "framework/graph/row_uses.h"
#include "framework/graph/selector.h"
#include "framework/graph/wrapped_inputs.h"
#include "framework/runtime/plan_cache.h"
#include "framework/runtime/staging.h"

namespace ebb::detail {

class Runner final : UpdateListener {
 public:
  /// What the runs so far have left, besides values and plans.
  struct History {
    GraphStatistics statistics;
    std::shared_ptr<const PlanSummary> summary;
    bool reused_plan = false;
    bool has_failed = false;  ///< set during a run, so that it stays set if that throws
  };
  /// Sees each run before it starts, and may throw. A backward pass has one target.
  using Inspector = void (*)(const Tape& tape, std::span<const NodeId> targets, bool is_backward,
                             const Scope* only);

  Runner(Tape& tape, StoredValues& values, Bindings& bindings, const RowUses& rows,
         const Passes& passes);

  /// Stores the node's value, and those on the way that are likely to be needed.
  void compute(NodeId id);
  /// The same for several nodes, as one request.
  void compute(std::span<const NodeId> ids);
  /// Stores only the node's value and the held ones.
  void compute_sparingly(NodeId id);
  /// Has the value computed with the first request that needs it, or else just before an update.
  void hold(NodeId id);
  void compute_held();
  /// Adds to the gradients. `only` and `observer` may be null.
  void backward(NodeId loss, const Scope* only, BackwardLock& lock, RunObserver* observer);
  /// The kernels that a read of the node, or a backward pass from it, would run now. `stages` may
  /// be null, or gets the text of the planner's stages.
  std::vector<LaunchNote> preview(NodeId id, bool backward, BackwardLock& lock,
                                  std::string* stages);

  /// Brings the flags of the nodes that the last run computed up to date. That waits until they are
  /// needed, since most graphs are cleared instead.
  void mark_computed() noexcept;
  /// Call it before the tape is cut down to that many nodes.
  void truncate(NodeId nodes) noexcept;
  void forget_plans() {
    plans_.clear();
    motifs_.forget();
  }

  History history;
  Inspector inspector = nullptr;
  WrappedInputs wrapped;
  PackedWeights packed_weights;

 private:
  Inquiry inquiry(std::string* stages) const;
  void before_update(ModelState& model) override {
    compute_held();
    bindings_.note_call(model);
  }
  /// Computes `targets_` and `held_`.
  void compute_with_held(Keep keep);
  void run_read(std::span<const NodeId> targets, Keep keep);
  /// A gradient is likely to follow a read once one has been taken in the graph's present mode.
  Keep usual_keep() const;
  template <class Select>
  const Request& select_to_run(const Select& select);
  /// `select_again` is given if the request has been selected with the motifs, and renews it.
  void run(const Request& request, RunObserver* observer = nullptr,
           const std::function<void()>& select_again = {});
  /// Refits a plan or makes one. `once` holds it if the cache does not.
  Executor& plan(const Request& request, const std::function<void()>& select_again,
                 std::optional<Executor>& once);
  void add_bindings(const Plan::Refitting& refitting, const Request& request);
  void launch(Executor& executor, const Request& request, RunObserver* observer);
  void note_effects(const Plan& plan, const Request& request);

  Tape& tape_;
  StoredValues& values_;
  Bindings& bindings_;
  const RowUses& rows_;
  Passes passes_;
  Motifs motifs_;
  Selector selector_;
  PlanCache plans_;
  Staging staging_;
  bool profiled_ = false;     ///< the cached plans have notes
  std::vector<NodeId> held_;  ///< perhaps not stored yet; a heap, so that the latest go quickly
  /// What mark_computed() has yet to mark: entries of the last request, and that one's nodes.
  std::vector<EntryId> computed_;
  std::span<const NodeId> request_nodes_;
  Node::Flag computed_flag_ = Node::worth_keeping;
  std::array<bool, 2> has_differentiated_{};  ///< in evaluation mode, and in training
  // Members only so that their storage serves again.
  std::vector<NodeId> targets_;
  std::vector<void*> bases_;
  std::vector<std::size_t> positions_before_run_;
};

}  // namespace ebb::detail
