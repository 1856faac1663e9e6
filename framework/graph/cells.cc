// How a graph calls a cell: finds or makes its trace, and records one node for it.
#include "framework/graph/cells.h"

#include <algorithm>

#include "framework/graph/graph_state.h"
#include "framework/graph/tracer.h"
#include "framework/ir/differentiate.h"

namespace ebb::detail {
namespace {

GraphState& graph_among(std::span<const CellArgument> arguments, Location where) {
  for (const CellArgument& argument : arguments) {
    if (argument.graph) return state_of(*argument.graph);
    if (argument.expr) return graph_of(handle_of(*argument.expr), "cell", where);
  }
  fail_at(where, "cell: with no expression among its arguments, it needs the graph as one");
}

/// Integers go to the device of the first expression.
DeviceId device_of(const Tape& tape, const CellCall& call) {
  for (const CellArgument& argument : call.arguments) {
    if (argument.expr)
      return tape.type(tape.id_of(handle_of(*argument.expr), "cell", call.where)).device;
  }
  return 0;
}

/// Calls the function with `value(i)` for the i-th argument that is not the graph.
template <class Value>
std::vector<Expr> call_body(const CellCall& call, const Value& value) {
  std::vector<Expr> values(call.arguments.size());
  Graph* graph = nullptr;
  for (std::size_t i = 0, next = 0; i < values.size(); ++i) {
    if (call.arguments[i].graph) {
      graph = call.arguments[i].graph;
    } else {
      values[i] = value(next++);
    }
  }
  return call.body(call.function.get(), graph, values.data());
}

/// The body that the gradient records reads each operand through a new node. Where that is a sparse
/// parameter, a later gradient through the new node touches the rows that the cell uses.
void gradient_with_rows(Backward& node) {
  Tape& tape = node.tape();
  const NodeId first = tape.size();
  trace_gradient(node);
  GraphState& graph = tape.recorder()->graph();
  for (NodeId i = 0; i < node.inputs(); ++i) {
    const NodeId operand = handle_of(node.x(i)).index;
    if (!tape[operand].has(Node::parameter)) continue;
    graph.rows.share(handle_of(node.y()).index, first + i, *graph.bindings.of(operand).parameter);
  }
}

}  // namespace

CellResults call_cell(const std::shared_ptr<const void>& function, CellBody body,
                      std::span<const CellArgument> arguments, CellOptions options,
                      Location where) {
  return graph_among(arguments, where).cells.call({function, body, arguments, where, options});
}

void Cells::gather_arguments(const CellCall& call) {
  Tape& tape = recorder_.tape();
  operands_.reserve(call.arguments.size());
  NodeId* next = operands_.data();
  for (const CellArgument& argument : call.arguments) {
    if (argument.expr) {
      *next++ = tape.id_of(handle_of(*argument.expr), "cell", call.where);
    } else if (!argument.graph) {
      *next++ =
          handle_of(recorder_.index(argument.integer, device_of(tape, call), call.where)).index;
    } else if (&state_of(*argument.graph).cells != this) {
      fail_at(call.where, "cell: its arguments belong to two graphs");
    }
  }
  arguments_ = static_cast<std::size_t>(next - operands_.data());
}

Trace& Cells::trace_for(const CellCall& call) {
  const auto type_of = [&](NodeId id) { return tape_[id].type; };
  Trace* known =
      traces.find(call.function.get(), recorder_.training, {operands_.data(), arguments_}, type_of);
  return known ? *known : make_trace(call);
}

[[gnu::noinline]] Trace& Cells::make_trace(const CellCall& call) try {
  // Cells that this one calls need the list for their own arguments.
  const std::vector arguments(operands_.data(), operands_.data() + arguments_);
  auto trace = std::make_unique<Trace>();
  trace->function = call.function;
  trace->address = call.function.get();
  trace->training = recorder_.training;
  trace->recomputes = call.options.recompute;
  trace->serial = static_cast<std::int64_t>(++traced);
  for (const NodeId id : arguments) trace->argument_types.push_back(tape_[id].type);

  Tracer tracer(recorder_, *trace, call.where);
  // Errors in a layer's cell name the layer and its caller's line.
  const Tape::Site site(tracer.tape(), tape_);
  tracer.finish(call_body(call, [&](std::size_t i) { return tracer.argument(i); }));
  trace->gradient = gradient_with_rows;
  std::ranges::copy(arguments, operands_.data());
  arguments_ = arguments.size();
  return traces.add(std::move(trace));
} catch (const std::bad_alloc&) {
  throw OutOfMemory("cell");
}

/// A cell that another calls becomes part of that one's body. Each argument gets a node of its own,
/// so that `grad` takes them to be independent here too.
[[gnu::noinline]] CellResults Cells::call_inline(const CellCall& call) {
  Tape& tape = recorder_.tape();
  const std::vector arguments(operands_.data(), operands_.data() + arguments_);
  std::vector<NodeId> outputs;
  const auto own_node = [&](std::size_t i) {
    const bool has_gradient = is_floating(tape.type(arguments[i]).dtype);
    return tape.expr(has_gradient ? record_junction(tape, {&arguments[i], 1}) : arguments[i]);
  };
  for (const Expr& output : call_body(call, own_node)) {
    outputs.push_back(tape.id_of(handle_of(output), "cell", call.where));
  }
  if (outputs.empty()) fail_at(call.where, "cell: the function must give at least one expression");
  return {handle_of(tape.expr(record_junction(tape, outputs))),
          static_cast<std::uint32_t>(outputs.size())};
}

CellResults Cells::call(const CellCall& call) {
  gather_arguments(call);
  if (recorder_.is_tracing()) return call_inline(call);
  Trace& trace = trace_for(call);
  for (const Trace::IndexUse& use : trace.index_uses) {
    recorder_.check_indices(operands_[use.argument], use.limit, use.action, use.where, use.exempt);
  }
  operands_.reserve(arguments_ + trace.hidden.size(), arguments_);
  NodeId* end = operands_.data() + arguments_;
  for (const Trace::Hidden& hidden : trace.hidden) {
    if (hidden.parameter && state_of(*hidden.parameter).form != hidden.form) [[unlikely]] {
      trace.function.reset();  // So it is not found again.
      return this->call(call);
    }
    *end++ = hidden.parameter
                 ? recorder_.bind(state_of(*hidden.parameter), hidden.for_lookup, call.where)
                 : handle_of(recorder_.random_stream(hidden.device, call.where)).index;
  }
  const std::span<const NodeId> operands(operands_.data(), end);
  const NodeId id = trace.signature
                        ? tape_.append(*trace.signature, operands, call.where)
                        : tape_.record(trace, operands, Attributes::of(trace.serial), call.where);
  trace.signature = tape_[id].signature;
  for (std::uint32_t number = 0; const Trace::Lookup& lookup : trace.lookups) {
    const RowUses::Use use{id, &state_of(lookup.parameter), lookup.row.value_or(0), number++};
    lookup.row ? recorder_.note_row(use)
               : recorder_.note_rows(use, operands_[lookup.argument], call.where);
  }
  return {handle_of(tape_.expr(id)), static_cast<std::uint32_t>(trace.outputs.size())};
}

}  // namespace ebb::detail
