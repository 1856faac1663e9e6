// What a Graph refers to.
#pragma once

#include <ebb/cell.h>
#include <ebb/graph.h>
#include <list>

#include <map>

#include "framework/graph/bindings.h"
#include "framework/graph/graph_memory.h"
#include "framework/graph/known_numbers.h"
#include "framework/graph/packed_weights.h"
#include "framework/graph/trace_cache.h"
#include "framework/graph/wrapped_inputs.h"
#include "framework/model/snapshots.h"
#include "framework/runtime/plan_cache.h"

namespace ebb::detail {

class Tracer;

struct CellCall {
  const std::shared_ptr<const void>& function;
  CellBody body;
  std::span<const CellArgument> arguments;
  Location where;
  CellOptions options = {};
};

/// What the elements of an argmax stay below, even as a cell's result. Empty for other nodes.
std::optional<std::int64_t> position_limit(const Tape& tape, NodeId id);

class GraphState final : UpdateListener, BufferUpdater, WrappedInputs::Keeper {
 public:
  GraphState(const Context& context, const GraphOptions& options);
  ~GraphState();

  const GraphOptions& options() const { return options_; }
  /// While a cell is being traced, the tape of its body.
  Tape& tape();
  bool is_tracing() const { return tracer_ != nullptr; }
  GraphStatistics statistics() const;
  PlanReport report() const;

  // Recording (graph_record.cc).
  Expr input(const Type& type, const Values& values, Location where);
  Expr input(const Tensor& tensor, Location where);
  /// A scalar written in an expression. One that was written lately is the same node.
  Expr number(const Type& type, double value, Location where);
  Expr parameter(ParameterState& parameter, Location where) {
    return tape().expr(bind(parameter, false, where));
  }
  /// The same, but not rounded to 16 bits, whatever the graph's precision.
  Expr master(ParameterState& parameter, Location where);
  /// An input that holds a new RandomStream.
  Expr random_stream(DeviceId device, Location where);
  std::uint64_t mark();
  /// False if there is no such mark.
  bool revert(std::uint64_t serial);
  void clear();
  void follow(const std::shared_ptr<Snapshots>& snapshots);

  // The host program's memory (graph_host_memory.cc).
  /// With no device, on the CPU.
  Expr wrap(const Device* device, const Shape& shape, DType dtype, const void* data,
            Location where);
  /// With a `host_type`, `to` is host memory of that type; otherwise it is like the node's own.
  void evaluate_into(NodeId id, void* to, std::optional<DType> host_type, Location where);

  // Indices (graph_indices.cc).
  Expr index(std::int64_t value, DeviceId device, Location where);
  /// An error unless all of an integer node's elements lie in [0, limit). Those of an input or an
  /// argmax are known to; any other node is evaluated now.
  void check_indices(NodeId id, std::int64_t limit, const char* action, Location where,
                     std::optional<std::int64_t> exempt = {});
  /// Likewise, an error unless `dtype`, which is i32 or u8, holds them all.
  void check_narrowing(NodeId id, DType dtype, Location where);
  /// Whether checked indices hold `value`. False for positions and in a cell, where none is known.
  bool is_known_among(NodeId id, std::int64_t value, const char* action, Location where);
  /// Records `rows(table, indices)`, and notes the rows that a sparse update must visit.
  Expr look_up(const Parameter& table, const Operand& indices, Expr (*rows)(Operand, Operand));
  /// The same for one row, which is in range, outside any cell. `rows` need check nothing.
  Expr look_up(ParameterState& table, std::int64_t row, Expr (*rows)(Operand, Operand),
               Location where);
  /// `stand_in` has the value of one of a cell's operands. If that is a sparse parameter, a
  /// gradient through `stand_in` touches the rows that the cell uses.
  void share_rows(NodeId cell, NodeId stand_in);

  // Buffers (graph_buffers.cc). Their updates take effect in order, when the graph next computes,
  // shrinks or ends, or when anything else uses the buffers.
  /// buffer += weight * (value - buffer), for the finite ones of as many elements of `value`.
  void blend_into(const Parameter& buffer, const Operand& value, double weight);
  /// Adds 1 to an i64 buffer on the CPU.
  void increment(const Parameter& counter);
  /// If `record()` throws, none of the updates that it has recorded remains.
  template <class Record>
  void update_together(const Record& record) {
    const std::size_t count = buffer_updates_.size();
    try {
      record();
    } catch (...) {
      drop_buffer_updates(count);
      throw;
    }
  }

  // Cells (graph_cells.cc).
  CellResults call(const CellCall& call);

  /// Fills in a trace that has its argument types, even while another is being made (tracer.cc).
  void trace_apart(Trace& trace, const std::function<std::vector<Expr>(Tracer&)>& body,
                   Location where);

  // Running (graph_run.cc).
  /// The node's elements on its device, in row-major order.
  const void* evaluate(NodeId id, const char* action, Location where);
  void backward(NodeId loss, const Scope* only, Location where, RunObserver* observer = nullptr);
  void keep(NodeId id, Location where);
  /// An error unless the node has one floating element and no update has outdated its gradient.
  void check_differentiable(NodeId id, const char* action, Location where);
  /// The node whose gradient is the whole of this one's. For a parameter in the graph's precision,
  /// that is the parameter itself once a lookup or a norm has used it unconverted.
  NodeId master_of(NodeId id) const;

  // Looking inside (inspection/).
  /// Of a node that has the flag Node::parameter.
  const ParameterState& parameter_of(NodeId id) const {
    return *bindings_.all()[(*tape_)[id].operands].parameter;
  }
  /// The kernels that a read of the node, or a backward pass from it, would run now.
  std::vector<LaunchNote> preview(NodeId id, bool backward, Location where);

  bool training = true;
  bool anomaly_mode = false;
  /// For gradient checks: parameters that stand in for others, and a source of random streams
  /// that leaves the devices' own alone.
  std::map<const ParameterState*, ParameterState*> substitutes;
  std::optional<RandomStream> private_random;

 private:
  friend class Probe;

  struct CacheExtent {
    Catalog::Extent catalog;
    std::size_t traces;
  };
  struct MarkState {
    std::uint64_t serial;
    Tape::Extent extent;
    std::size_t bindings, late_results;
    CacheExtent caches;
  };
  /// The value of a node that is older than a mark but was stored after it.
  struct LateResult {
    NodeId node;
    std::size_t end;  ///< a position in its device's values
  };

  /// An input of several indices, whose values start at `first` in `host_indices_`.
  struct IndexInput {
    NodeId node;
    std::size_t first;
  };
  /// A row of a sparse parameter that gets a gradient if `user` does.
  struct RowUse {
    NodeId user;
    ParameterState* parameter;
    std::int64_t row;
  };

  struct BufferUpdate {
    Parameter buffer;
    NodeId value;  ///< no_node for a counter
    double weight = 0;
    Location where = {};
  };

  /// An error while a cell is being traced.
  void require_outside_cell(const char* action, Location where) const {
    if (tracer_) [[unlikely]]
      refuse_in_cell(action, where);
  }
  [[noreturn]] static void refuse_in_cell(const char* action, Location where);
  /// For a lookup, the parameter keeps its own type, so that only the chosen rows are converted.
  NodeId bind(ParameterState& parameter, bool for_lookup, Location where) {
    // A parameter with a substitute is never bound itself, so it is not found.
    const bool is_plain = !tracer_ && !parameter.awaits_update;
    ParameterBinding* known = is_plain ? bindings_.find_recent(parameter) : nullptr;
    return known ? known->use(for_lookup) : bind_anew(parameter, for_lookup, where);
  }
  NodeId bind_anew(ParameterState& parameter, bool for_lookup, Location where);
  ParameterState& stand_in_for(ParameterState& parameter);
  void truncate(Tape::Extent extent) noexcept;
  void trim_caches(const CacheExtent& kept) noexcept;

  void remember_indices(NodeId id, const Values& values);
  template <class Visit>
  void for_each_index(NodeId id, const char* action, Location where, const Visit& visit);
  /// `near` is a use that is likely to be next to them.
  std::span<const RowUse> rows_used_by(NodeId user, const RowUse* near = nullptr) const;
  void note_rows(NodeId user, ParameterState& parameter, NodeId indices, Location where);
  void note_row(const RowUse& use);
  void note_touched_rows(const Request& request, const Scope* only);
  void truncate_indices() noexcept;

  void add_buffer_update(const BufferUpdate& update);
  /// Leaves the first `count`.
  void drop_buffer_updates(std::size_t count) noexcept;
  void update_buffers() override;
  /// The same, but those that have failed before are dropped, so that a graph can be cleared.
  void finish_buffer_updates();
  void apply_buffer_updates();
  /// The number, for a BufferJournal, of what has been recorded since the graph last shrank.
  std::uint64_t batch();

  void keep_result(NodeId reader) override;
  void* room_for_copy(NodeId input) override;

  void gather_arguments(const CellCall& call);

  Trace& trace_for(const CellCall& call);
  Trace& make_trace(const CellCall& call);
  CellResults call_inline(const CellCall& call);

  Expr add_input(TypeId type, void* value, std::uint32_t index_bound, Location where);
  void before_update() override;
  void compute(NodeId id);
  void compute_sparingly(NodeId id);
  /// Computes `targets_` and `kept_`.
  void compute_with_kept(bool keeps_all);
  void hold(NodeId id);
  template <class Select>
  const Request& select_to_run(const Select& select);
  void run_read(std::span<const NodeId> targets, bool keeps_all);
  /// Null unless the graph follows the parameter's model.
  Follower* follower_of(const ParameterState& parameter);
  void run(const Request& request, RunObserver* observer = nullptr);
  void launch(Executor& executor, const Request& request, RunObserver* observer);
  void note_late_result(NodeId id);
  void note_effects(const Plan& plan, const Request& request);
  void mark_computed() noexcept;
  Selector& selector() {
    mark_computed();
    return selector_;
  }

  Context context_;
  GraphOptions options_;
  Recycler recycler_;
  Catalog catalog_;
  Tape::Owner tape_;
  std::vector<std::unique_ptr<GraphMemory>> memory_;  ///< by device
  Selector selector_;
  /// What the last run computed. It is marked only when the graph is next used, since most graphs
  /// are cleared instead.
  struct {
    std::vector<EntryId> entries;
    std::span<const NodeId> nodes;  ///< the request's
  } computed_;
  std::vector<ModelState*> locked_models_;
  PackedWeights packed_weights_{bindings_};
  PlanCache plans_;
  std::vector<void*> bases_;
  std::vector<std::size_t> positions_before_run_;
  std::vector<NodeId> kept_;     ///< held, and perhaps not stored yet
  std::vector<NodeId> targets_;  ///< only so that its storage serves again
  std::vector<BufferUpdate> buffer_updates_;
  std::vector<Update::Range> buffer_ranges_;
  std::uint64_t batch_ = 0;  ///< 0 until it is asked for
  /// Set while it computes. So it stays set after a failure, until an update is next recorded.
  bool has_failed_ = false;
  WrappedInputs wrapped_;
  std::vector<MarkState> marks_;
  std::vector<std::size_t> mark_positions_;  ///< by mark and device
  std::vector<LateResult> late_results_;
  std::uint64_t last_serial_ = 0;
  KnownNumbers numbers_;
  std::vector<IndexInput> index_inputs_;
  std::vector<std::int64_t> host_indices_;
  std::vector<RowUse> row_uses_;  ///< in the order of their users
  TraceCache traces_;
  CacheExtent empty_caches_;
  Tracer* tracer_ = nullptr;
  RawArray<NodeId> cell_operands_;
  std::size_t cell_arguments_ = 0;  ///< how many of them there are before the hidden ones
  GraphStatistics statistics_;
  std::shared_ptr<const PlanSummary> summary_;
  std::list<Follower> followers_;  ///< one for each followed model
  bool reused_plan_ = false;
  bool profiled_ = false;  ///< the cached plans have notes
  Bindings bindings_;      ///< last, so that it stops listening before the rest is gone
};

}  // namespace ebb::detail
