// Records a cell's function, and turns that into a Trace.
#include "framework/graph/tracer.h"

#include "framework/graph/recorder.h"
#include "framework/ir/core_ops.h"

namespace ebb::detail {

Tracer::Tracer(Recorder& recorder, Trace& trace, Location where)
    : recorder_(recorder),
      outer_(recorder.tracer_),
      outer_tape_(recorder.tape()),
      trace_(trace),
      where_(where),
      tape_(Tape::create(outer_tape_.catalog(), &recorder)) {
  for (const TypeId type : trace.argument_types)
    leaves_.push_back(record_leaf(*tape_, type, where));
  outer_tape_.set_suspended(true);
  recorder.tracer_ = this;
  recorder.current_ = tape_.get();
}

Tracer::~Tracer() {
  outer_tape_.set_suspended(false);
  recorder_.tracer_ = outer_;
  recorder_.current_ = &outer_tape_;
}

NodeId Tracer::find_parameter(const Parameter& parameter, bool for_lookup) const {
  for (std::size_t i = 0; i < trace_.hidden.size(); ++i) {
    const Trace::Hidden& known = trace_.hidden[i];
    if (known.parameter && &state_of(*known.parameter) == &state_of(parameter) &&
        known.for_lookup == for_lookup) {
      return leaves_[trace_.argument_types.size() + i];
    }
  }
  return no_node;
}

NodeId Tracer::unconverted_twin(NodeId id) const {
  const auto leaf = std::ranges::lower_bound(leaves_, id);
  if (is_argument(id) || leaf == leaves_.end() || *leaf != id) return no_node;
  const Trace::Hidden& own = trace_.hidden[leaf - leaves_.begin() - trace_.argument_types.size()];
  return own.parameter && !own.for_lookup ? find_parameter(*own.parameter, true) : no_node;
}

Expr Tracer::hidden(const Trace::Hidden& operand, const Type& type, Location where) {
  const NodeId known =
      operand.parameter ? find_parameter(*operand.parameter, operand.for_lookup) : no_node;
  if (known != no_node) return tape_->expr(known);
  const NodeId id = record_leaf(*tape_, tape_->catalog().intern(type), where);
  (*tape_)[id].set(Node::trainable, operand.parameter && operand.parameter->trainable());
  trace_.hidden.push_back(operand);
  leaves_.push_back(id);
  return tape_->expr(id);
}

void Tracer::require_index(NodeId id, std::int64_t limit, const char* action, Location where,
                           std::optional<std::int64_t> exempt) {
  if (!is_argument(id)) {
    fail_at(where,
            "{}: inside a cell, indices must be an argument of the cell, a number, or an "
            "argmax that cannot reach {}",
            action, limit);
  }
  trace_.index_uses.push_back({id, limit, action, where, exempt});
}

std::optional<Trace::Lookup> Tracer::lookup(const Parameter& parameter, NodeId indices) const {
  if (is_argument(indices)) return Trace::Lookup{indices, parameter};
  const double row = fill_value(*tape_, indices).value_or(-1);
  if (row < 0 || row >= static_cast<double>(parameter.shape()[0])) return {};
  return Trace::Lookup{0, parameter, static_cast<std::int64_t>(row)};
}

void Tracer::add(Trace::Lookup lookup, NodeId result) {
  lookup.result = result;
  trace_.lookups.push_back(std::move(lookup));
}

void Tracer::finish(std::span<const Expr> outputs) {
  const Tape& tape = *tape_;
  if (outputs.empty()) fail_at(where_, "cell: the function must give at least one expression");
  std::vector<NodeId> results;
  for (const Expr& output : outputs) {
    results.push_back(tape.id_of(handle_of(output), "cell", where_));
    trace_.output_limits.push_back(position_limit(tape, results.back()));
  }
  define_op(trace_, tape, leaves_, results);
}

}  // namespace ebb::detail
