// All that ops and layers may ask of a graph while they record.
#pragma once

#include <ebb/graph.h>

#include "framework/graph/bindings.h"
#include "framework/graph/known_numbers.h"
#include "framework/graph/overlay.h"
#include "framework/graph/row_uses.h"

namespace ebb::detail {

class Tracer;

/// What the elements of an argmax stay below, even as a cell's result. Empty for other nodes.
std::optional<std::int64_t> position_limit(const Tape& tape, NodeId id);

/// What a listing of a function's ops needs beyond the tape.
struct Witness {
  /// A layer's call as one op, which stands for the nodes that lead to its results.
  struct Layer {
    const char* name;
    std::vector<Expr> operands, results;
    std::vector<std::int64_t> settings;
    Location where;
    NodeId end;  ///< of the tape, after the call
  };
  std::vector<Layer> layers;
  std::vector<std::pair<Expr, Location>> reads;
  /// By node, as far as it is filled: whether it depends on the function's arguments.
  std::vector<bool> varies;
};

class Recorder {
 public:
  /// The graph's other parts have been made already.
  explicit Recorder(GraphState& graph);

  GraphState& graph() const { return graph_; }
  const GraphOptions& options() const { return options_; }
  /// While a cell is being traced, the tape of its body.
  Tape& tape() const { return *current_; }
  bool is_tracing() const { return tracer_ != nullptr; }
  /// An error while a cell is being traced.
  void require_outside_cell(const char* action, Location where) const {
    if (tracer_) [[unlikely]]
      refuse_in_cell(action, where);
  }

  bool training = true;

  /// Null unless a function's ops are being listed.
  Witness* witness() const { return witness_; }
  /// Sets the witness while it lives.
  class Watch {
   public:
    Watch(Recorder& recorder, Witness* witness)
        : recorder_(recorder), outer_(std::exchange(recorder.witness_, witness)) {}
    ~Watch() { recorder_.witness_ = outer_; }
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;

   private:
    Recorder& recorder_;
    Witness* outer_;
  };
  /// Whether a layer should tell the witness of its call.
  bool lists_layers() const { return witness_ && !tracer_ && !training; }
  void note_read(NodeId id, Location where) {
    if (witness_) witness_->reads.emplace_back(tape_.expr(id), where);
  }

  Expr input(const Type& type, const Values& values, Location where);
  Expr input(const Tensor& tensor, Location where);
  /// An input whose elements are in place already.
  Expr stored_input(TypeId type, void* value, std::uint32_t index_bound, Location where);
  /// A scalar written in an expression. One that was written lately is the same node.
  Expr number(const Type& type, double value, Location where);
  /// An input that holds a new RandomStream.
  Expr random_stream(DeviceId device, Location where);
  /// A floating value in the graph's precision, if that has one; any other as it is.
  Expr in_precision(Expr x, Location where) const;
  /// The type that a cast gives, which an overlay may change.
  DType cast_type(DType asked) const;

  /// For a lookup, the parameter keeps its own type, so that only the chosen rows are converted.
  NodeId bind(ParameterState& parameter, bool for_lookup, Location where) {
    // A parameter with a stand-in is never bound itself, so it is not found.
    const bool is_plain = !tracer_ && !parameter.awaits_update;
    ParameterBinding* known = is_plain ? bindings_.find_recent(parameter) : nullptr;
    return known ? known->use(for_lookup) : bind_anew(parameter, for_lookup, where);
  }
  Expr parameter(ParameterState& parameter, Location where) {
    return tape().expr(bind(parameter, false, where));
  }
  /// The same for a parameter that is_coded(), as it is stored.
  Expr stored(ParameterState& parameter, Location where) {
    return tape().expr(bind(parameter, true, where));
  }
  /// Of a node that has the flag Node::parameter.
  Parameter parameter_at(NodeId id) const {
    ParameterState& parameter = *bindings_.of(id).parameter;
    return parameter.model->handle(parameter);
  }
  /// The type in which the graph shows a parameter.
  DType shown_type(const ParameterState& parameter) const;
  /// The same as parameter(), but not rounded to 16 bits, whatever the graph's precision.
  Expr master(ParameterState& parameter, Location where);
  /// The node whose gradient is the whole of this one's. For a parameter in the graph's precision,
  /// that is the parameter itself once a lookup or a norm has used it unconverted. For a wrapped
  /// input it is the memory, once later ops convert that anew.
  NodeId master_of(NodeId id) const;
  /// In a cell, where those two are operands of their own: the unconverted one, or no_node.
  NodeId twin_of(NodeId id) const;

  /// Keeps the value readable after updates.
  void keep(NodeId id, Location where);
  /// False if another has, or if an update has outdated it.
  bool may_continue(NodeId store);
  /// Makes the node a store. Its first operand is zeros, or a store that it may continue, of
  /// whose elements it changes none that any other op depends on.
  void add_store(NodeId id);
  /// An error unless the node has one floating element and no update has outdated its gradient.
  void check_differentiable(NodeId id, const char* action, Location where);

  /// buffer += weight * (value - buffer), for the finite ones of as many elements of `value`.
  struct Blend {
    const Parameter& buffer;
    Expr value;
  };
  /// Records the blends, and adds 1 to an i64 buffer on the CPU: all of that, or none if it throws.
  void update_statistics(std::initializer_list<Blend> blends, double weight,
                         const Parameter& counter, Location where);

  // Indices (indices.cc).
  Expr index(std::int64_t value, DeviceId device, Location where);
  /// An error unless all of an integer node's elements lie in [0, limit). Those of an input or an
  /// argmax are known to; any other node is evaluated now.
  void check_indices(NodeId id, std::int64_t limit, const char* action, Location where,
                     std::optional<std::int64_t> exempt = {});
  /// Likewise, an error unless `dtype`, an integer type, holds them all.
  void check_narrowing(NodeId id, DType dtype, Location where);
  /// Whether checked indices hold `value`. False for positions, in a cell and in a listing, where
  /// none is known.
  bool is_known_among(NodeId id, std::int64_t value, const char* action, Location where);
  /// Records `rows(table, indices)`, and notes the rows that a sparse update must visit.
  Expr look_up(const Parameter& table, const Operand& indices, Expr (*rows)(Operand, Operand));
  /// The same for one row, which is in range, outside any cell. `rows` need check nothing.
  Expr look_up(ParameterState& table, std::int64_t row, Expr (*rows)(Operand, Operand),
               Location where);
  /// Notes a use for each of the rows that an integer node names, or for one row.
  void note_rows(RowUses::Use use, NodeId indices, Location where);
  void note_row(const RowUses::Use& use) {
    if (overlays_.empty() || &stand_in_for(*use.parameter) == use.parameter) rows_.add(use);
  }

  void add_overlay(std::unique_ptr<Overlay> overlay);
  std::span<const std::unique_ptr<Overlay>> overlays() const { return overlays_; }
  /// Forgets what it knows of all but the first `nodes` nodes.
  void truncate(NodeId nodes) noexcept;

 private:
  friend class Tracer;

  /// An input of several indices, whose values start at `first` in `host_indices_`.
  struct IndexInput {
    NodeId node;
    std::size_t first;
  };

  NodeId bind_anew(ParameterState& parameter, bool for_lookup, Location where);
  ParameterState& stand_in_for(ParameterState& parameter);
  template <class Visit>
  void for_each_index(NodeId id, const char* action, Location where, const Visit& visit);

  GraphState& graph_;
  const GraphOptions& options_;
  Tape& tape_;
  Bindings& bindings_;
  RowUses& rows_;
  Tape* current_;
  Tracer* tracer_ = nullptr;
  Witness* witness_ = nullptr;
  std::vector<std::unique_ptr<Overlay>> overlays_;
  KnownNumbers numbers_;
  std::vector<std::pair<NodeId, NodeId>> stores_;  ///< each with its first operand
  std::vector<IndexInput> index_inputs_;
  std::vector<std::int64_t> host_indices_;
};

Recorder& recorder_of(const Graph& graph);
inline Recorder& recorder_of(const Operand& x, const char* action) {
  return *Tape::of(handle_of(x), action, x.where).recorder();
}

/// A scalar of the type and device of `like`. In a user's graph it is data, so that a number that
/// changes from step to step does not defeat plan reuse. An integer type drops a fraction, and a
/// number beyond its range is an error.
Expr scalar_like(const Operand& like, long double value, const char* action);

}  // namespace ebb::detail
