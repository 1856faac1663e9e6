// What a graph knows on the host about indices: that they are in range, and which rows of sparse
// parameters they choose. Knowing it there spares a GPU step any wait.
#include <algorithm>

#include "devices/base/convert.h"
#include "framework/graph/graph_state.h"
#include "framework/graph/tracer.h"
#include "framework/ir/core_ops.h"
#include "framework/model/tensor_state.h"

namespace ebb::detail {
namespace {

void check_index(std::int64_t index, std::int64_t limit, const char* action, Location where,
                 std::optional<std::int64_t> exempt) {
  if ((index < 0 || index >= limit) && index != exempt) {
    fail_at(where, "{}: the index {} is outside the range [0, {})", action, index, limit);
  }
}

}  // namespace

std::optional<std::int64_t> position_limit(const Tape& tape, NodeId id) {
  const NodeId source = tape.origin(id);
  const Op& op = *tape.signature(source).op;
  if (op.has(Op::is_cell)) return static_cast<const Trace&>(op).output_limits[tape[source].output];
  if (op.has(Op::gives_indices)) return tape.signature(source).attributes[0];
  const std::int64_t count = tape.type(source).shape.size();
  if (!op.has(Op::gives_positions) || count == 0) return {};
  return tape.type(tape.operands(source)[0]).shape.size() / count;
}

Expr Recorder::index(std::int64_t value, DeviceId device, Location where) {
  const TypeId type = Catalog::index_type(device);
  if (tracer_) return fill_integer(tape(), type, value);
  const bool is_small = value >= 0 && value < no_index_bound - 1;
  return stored_input(type, graph_.values.on(device).store_index(value),
                      is_small ? static_cast<std::uint32_t>(value) + 1 : no_index_bound, where);
}

template <class Visit>
void Recorder::for_each_index(NodeId id, const char* action, Location where, const Visit& visit) {
  // An op on a sealed node is given another, which has the values that count.
  if (tape_[id].has(Node::sealed)) {
    id = tape_.operands(handle_of(detach({tape_.expr(id), where})).index)[0];
  }
  const NodeId source = tape_.origin(id);
  const Node& node = tape_[source];
  const auto count = static_cast<std::size_t>(tape_.type(source).shape.size());
  if (node.has(Node::input) && node.operands != no_index_bound && count == 1) {
    return visit(std::int64_t{node.operands} - 1);
  }
  const auto known = std::ranges::lower_bound(index_inputs_, source, {}, &IndexInput::node);
  if (known != index_inputs_.end() && known->node == source) {
    for (const std::int64_t index : std::span(host_indices_).subspan(known->first, count))
      visit(index);
    return;
  }
  const Type& type = tape_.type(source);
  if (node.has(Node::wrapped) && size_of(type.dtype) > 1 &&
      !graph_.catalog.devices()[type.device].is_gpu()) {
    for (std::size_t i = 0; i < count; ++i) {
      visit(type.dtype == DType::i64 ? static_cast<const std::int64_t*>(node.value)[i]
                                     : static_cast<const std::int32_t*>(node.value)[i]);
    }
    return;
  }
  if (witness_) {
    std::vector<bool>& varies = witness_->varies;
    for (auto next = static_cast<NodeId>(varies.size()); next <= id; ++next)
      varies.push_back(
          std::ranges::any_of(tape_.operands(next), [&](NodeId x) { return bool(varies[x]); }));
    if (varies[id]) return;  // The arguments' values are only stand-ins.
  }
  const Watch unseen(*this, nullptr);  // A check changes no value.
  graph_.evaluate(id, action, where);
  for (const std::int64_t index : tape_.expr(id).to_vector<std::int64_t>()) visit(index);
}

void Recorder::check_indices(NodeId id, std::int64_t limit, const char* action, Location where,
                             std::optional<std::int64_t> exempt) {
  const Tape& tape = this->tape();
  const NodeId source = tape.origin(id);
  const Node& node = tape[source];
  if (node.has(Node::input) && node.operands != no_index_bound && node.operands <= limit) return;
  if (tape.type(source).shape.size() == 0) return;
  if (const auto known = position_limit(tape, source); known && *known <= limit) return;
  if (const std::optional<double> value = fill_value(tape, source)) {
    return check_index(static_cast<std::int64_t>(std::clamp(*value, -0x1p62, 0x1p62)), limit,
                       action, where, exempt);
  }
  if (tracer_) return tracer_->require_index(source, limit, action, where, exempt);
  for_each_index(id, action, where,
                 [&](std::int64_t index) { check_index(index, limit, action, where, exempt); });
}

void Recorder::check_narrowing(NodeId id, DType dtype, Location where) {
  const auto limit = static_cast<std::int64_t>(traits_of(dtype).highest) + 1;
  if (tracer_ || position_limit(tape_, id)) return check_indices(id, limit, "cast", where);
  for_each_index(id, "cast", where, [&](std::int64_t number) {
    if (!holds(dtype, number)) fail_at(where, "cast: {} cannot hold the number {}", dtype, number);
  });
}

bool Recorder::is_known_among(NodeId id, std::int64_t value, const char* action, Location where) {
  if (tracer_ || witness_ || position_limit(tape_, id)) return false;
  bool found = false;
  for_each_index(id, action, where, [&](std::int64_t index) { found |= index == value; });
  return found;
}

Expr Recorder::look_up(const Parameter& table, const Operand& indices,
                       Expr (*rows)(Operand, Operand)) {
  ParameterState& parameter = state_of(table);
  Tape& tape = this->tape();
  const NodeId chooser = tape.id_of(handle_of(indices), "embedding", indices.where);
  // Inside a cell, rows that no argument or number names cannot be listed, so all count as touched.
  const bool is_traced = parameter.sparse && tracer_;
  const auto lookup = is_traced ? tracer_->lookup(table, tape.origin(chooser)) : std::nullopt;
  const NodeId weights = bind(parameter, !is_traced || lookup, indices.where);
  const Expr result = rows({tape.expr(weights), indices.where}, indices);
  if (lookup) tracer_->add(*lookup, handle_of(result).index);
  if (parameter.sparse && !tracer_)
    note_rows({handle_of(result).index, &parameter}, chooser, indices.where);
  return in_precision(result, indices.where);
}

Expr Recorder::look_up(ParameterState& table, std::int64_t row, Expr (*rows)(Operand, Operand),
                       Location where) {
  const Expr weights = tape_.expr(bind(table, true, where));
  const Expr result =
      rows({weights, where}, index(row, tape_.type(handle_of(weights).index).device, where));
  if (table.sparse) note_row({handle_of(result).index, &table, row});
  return in_precision(result, where);
}

void Recorder::note_rows(RowUses::Use use, NodeId indices, Location where) {
  for_each_index(indices, "embedding", where, [&](std::int64_t row) {
    use.row = row;
    note_row(use);
  });
}

}  // namespace ebb::detail
