// How a graph calls a cell: finds or makes its trace, and records one node for it.
#include <algorithm>
#include <ranges>

#include "framework/graph/graph_state.h"
#include "framework/graph/tracer.h"

namespace ebb::detail {
namespace {

GraphState& graph_of(std::span<const CellArgument> arguments, Location where) {
  for (const CellArgument& argument : arguments) {
    if (argument.graph) return state_of(*argument.graph);
    if (argument.expr) return *Tape::of(handle_of(*argument.expr), "cell", where).graph();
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

}  // namespace

CellResults call_cell(const std::shared_ptr<const void>& function, CellBody body,
                      std::span<const CellArgument> arguments, CellOptions options,
                      Location where) {
  return graph_of(arguments, where).call({function, body, arguments, where, options});
}

void GraphState::gather_arguments(const CellCall& call) {
  Tape& tape = this->tape();
  cell_operands_.reserve(call.arguments.size());
  NodeId* next = cell_operands_.data();
  for (const CellArgument& argument : call.arguments) {
    if (argument.expr) {
      *next++ = tape.id_of(handle_of(*argument.expr), "cell", call.where);
    } else if (!argument.graph) {
      *next++ = handle_of(index(argument.integer, device_of(tape, call), call.where)).index;
    } else if (&state_of(*argument.graph) != this) {
      fail_at(call.where, "cell: its arguments belong to two graphs");
    }
  }
  cell_arguments_ = static_cast<std::size_t>(next - cell_operands_.data());
}

Trace& GraphState::trace_for(const CellCall& call) {
  const auto type_of = [&](NodeId id) { return (*tape_)[id].type; };
  Trace* known = traces_.find(
      call.function.get(), training,
      std::span(cell_operands_.data(), cell_arguments_) | std::views::transform(type_of));
  return known ? *known : make_trace(call);
}

[[gnu::noinline]] Trace& GraphState::make_trace(const CellCall& call) try {
  // Cells that this one calls need the list for their own arguments.
  const std::vector arguments(cell_operands_.data(), cell_operands_.data() + cell_arguments_);
  auto trace = std::make_unique<Trace>();
  trace->function = call.function;
  trace->address = call.function.get();
  trace->training = training;
  trace->recomputes = call.options.recompute;
  trace->serial = static_cast<std::int64_t>(++statistics_.cells_traced);
  for (const NodeId id : arguments) trace->argument_types.push_back((*tape_)[id].type);

  Tracer tracer(catalog_, *this, *trace, call.where);
  const auto stop = [](GraphState* graph) { graph->tracer_ = nullptr; };
  const std::unique_ptr<GraphState, decltype(stop)> tracing(this, stop);
  tracer_ = &tracer;
  // Errors in a layer's cell name the layer and its caller's line.
  const Tape::Site site(tracer.tape(), *tape_);
  tracer.finish(call_body(call, [&](std::size_t i) { return tracer.argument(i); }));
  std::ranges::copy(arguments, cell_operands_.data());
  cell_arguments_ = arguments.size();
  return traces_.add(std::move(trace));
} catch (const std::bad_alloc&) {
  throw OutOfMemory("cell");
}

/// A cell that another calls becomes part of that one's body.
[[gnu::noinline]] CellResults GraphState::call_inline(const CellCall& call) {
  Tape& tape = this->tape();
  const std::vector arguments(cell_operands_.data(), cell_operands_.data() + cell_arguments_);
  std::vector<NodeId> outputs;
  for (const Expr& output :
       call_body(call, [&](std::size_t i) { return tape.expr(arguments[i]); })) {
    outputs.push_back(tape.id_of(handle_of(output), "cell", call.where));
  }
  if (outputs.empty()) fail_at(call.where, "cell: the function must give at least one expression");
  return {handle_of(tape.expr(record_junction(tape, outputs))),
          static_cast<std::uint32_t>(outputs.size())};
}

CellResults GraphState::call(const CellCall& call) {
  gather_arguments(call);
  if (tracer_) return call_inline(call);
  Trace& trace = trace_for(call);
  for (const Trace::IndexUse& use : trace.index_uses) {
    check_indices(cell_operands_[use.argument], use.limit, use.action, use.where, use.exempt);
  }
  cell_operands_.reserve(cell_arguments_ + trace.hidden.size(), cell_arguments_);
  NodeId* end = cell_operands_.data() + cell_arguments_;
  for (const Trace::Hidden& hidden : trace.hidden) {
    *end++ = hidden.parameter ? bind(state_of(*hidden.parameter), hidden.for_lookup, call.where)
                              : handle_of(random_stream(hidden.device, call.where)).index;
  }
  const std::span<const NodeId> operands(cell_operands_.data(), end);
  const NodeId id = trace.signature
                        ? tape_->append(*trace.signature, operands, call.where)
                        : tape_->record(trace, operands, Attributes::of(trace.serial), call.where);
  trace.signature = (*tape_)[id].signature;
  for (const Trace::Lookup& lookup : trace.lookups) {
    if (lookup.row) {
      note_row({id, &state_of(lookup.parameter), *lookup.row});
    } else {
      note_rows(id, state_of(lookup.parameter), cell_operands_[lookup.argument], call.where);
    }
  }
  return {handle_of(tape_->expr(id)), static_cast<std::uint32_t>(trace.outputs.size())};
}

}  // namespace ebb::detail
