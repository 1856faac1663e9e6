// How a graph calls a cell: finds or makes its trace, and records one node for it.
#include "framework/graph/cells.h"

#include <algorithm>
#include <bit>

#include "framework/graph/graph_state.h"
#include "framework/graph/tracer.h"
#include "framework/ir/differentiate.h"

namespace ebb::detail {
namespace {

using ArgumentKind = CellArgument::Kind;

const Expr& expr_in(const CellArgument& argument) {
  return *static_cast<const Expr*>(argument.object);
}
const Graph& graph_in(const CellArgument& argument) {
  return *static_cast<const Graph*>(argument.object);
}

/// The first of the arguments' expressions, or of the floating ones. Null if there is none.
const Expr* first_expression(std::span<const CellArgument> arguments, bool floating,
                             Location where) {
  struct Search final : CellPartSink {
    Search(bool needs_floats, Location place) : floating(needs_floats), where(place) {}
    void operator()(const Expr& value) override {
      if (!found && (!floating || is_floating(type_of({value, where}, "cell").dtype)))
        found = &value;
    }
    void operator()(std::int64_t /*setting*/) override {}
    bool floating;
    Location where;
    const Expr* found = nullptr;
  } search(floating, where);
  for (const CellArgument& argument : arguments) {
    if (argument.kind == ArgumentKind::expression) search(expr_in(argument));
    if (argument.kind == ArgumentKind::compound) argument.list(argument.object, search);
    if (search.found) break;
  }
  return search.found;
}

GraphState& graph_among(std::span<const CellArgument> arguments, Location where) {
  for (const CellArgument& argument : arguments) {
    if (argument.kind == ArgumentKind::graph) return state_of(graph_in(argument));
    if (argument.kind == ArgumentKind::expression)
      return graph_of(handle_of(expr_in(argument)), "cell", where);
  }
  if (const Expr* listed = first_expression(arguments, false, where))
    return graph_of(handle_of(*listed), "cell", where);
  fail_at(where, "cell: with no expression among its arguments, it needs the graph as one");
}

/// Integers go to the device of the first expression, and other numbers are like the first floating
/// one.
Expr scalar_for(Recorder& recorder, const CellCall& call, const CellArgument& number) {
  const Tape& tape = recorder.tape();
  const auto first_type = [&](bool floating) -> const Type* {
    const Expr* x = first_expression(call.arguments, floating, call.where);
    return x ? &tape.type(tape.id_of(handle_of(*x), "cell", call.where)) : nullptr;
  };
  const Type* first = first_type(false);
  const DeviceId device = first ? first->device : 0;
  if (number.kind == ArgumentKind::integer) return recorder.index(number.word, device, call.where);
  const Type* like = first_type(true);
  const Type type = like ? Type{{}, like->dtype, like->device}
                         : Type{{}, recorder.options().precision.value_or(DType::f32), device};
  return recorder.number(type, std::bit_cast<double>(number.word), call.where);
}

/// Calls the function with `value(i)` for the i-th of the arguments' `count` expressions.
template <class Value>
CellOutputs call_body(const CellCall& call, std::size_t count, const Value& value) {
  std::vector<Expr> values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = value(i);
  return call.body(call.function.get(), call.arguments.data(), values.data());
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

class Cells::Gatherer final : public CellPartSink {
 public:
  Gatherer(Cells& cells, Location where)
      : cells_(cells), tape_(cells.recorder_.tape()), where_(where) {}

  void operator()(const Expr& value) override {
    cells_.operands_.reserve(cells_.arguments_ + 1, cells_.arguments_);
    cells_.operands_[cells_.arguments_++] = tape_.id_of(handle_of(value), "cell", where_);
  }
  void operator()(std::int64_t setting) override {
    // With its place among the operands, since one function may take lists in several ways.
    cells_.settings_.push_back(static_cast<std::int64_t>(cells_.arguments_));
    cells_.settings_.push_back(setting);
  }

 private:
  Cells& cells_;
  const Tape& tape_;
  Location where_;
};

void Cells::gather_arguments(const CellCall& call) try {
  arguments_ = 0;
  settings_.clear();
  Gatherer gather(*this, call.where);
  for (const CellArgument& argument : call.arguments) {
    if (argument.kind == ArgumentKind::expression) {
      gather(expr_in(argument));
    } else if (argument.kind == ArgumentKind::compound) {
      argument.list(argument.object, gather);
    } else if (argument.kind == ArgumentKind::setting) {
      gather(argument.word);
    } else if (argument.kind != ArgumentKind::graph) {
      gather(scalar_for(recorder_, call, argument));
    } else if (&state_of(graph_in(argument)).cells != this) {
      fail_at(call.where, "cell: its arguments belong to two graphs");
    }
  }
} catch (const std::bad_alloc&) {
  throw OutOfMemory("cell");
}

Trace& Cells::trace_for(const CellCall& call) {
  const auto type_of = [&](NodeId id) { return tape_[id].type; };
  Trace* known = traces.find(call.function.get(), recorder_.training,
                             {operands_.data(), arguments_}, type_of, settings_);
  return known ? *known : make_trace(call);
}

[[gnu::noinline]] Trace& Cells::make_trace(const CellCall& call) try {
  // Cells that this one calls need the list for their own arguments.
  const std::vector arguments(operands_.data(), operands_.data() + arguments_);
  auto trace = std::make_unique<Trace>();
  trace->function = call.function;
  trace->address = call.function.get();
  trace->training = recorder_.training;
  trace->settings = settings_;
  trace->recomputes = call.options.recompute;
  trace->serial = static_cast<std::int64_t>(++traced);
  for (const NodeId id : arguments) trace->argument_types.push_back(tape_[id].type);

  Tracer tracer(recorder_, *trace, call.where);
  // Errors in a layer's cell name the layer and its caller's line.
  const Tape::Site site(tracer.tape(), tape_);
  const CellOutputs outputs =
      call_body(call, arguments.size(), [&](std::size_t i) { return tracer.argument(i); });
  tracer.finish(outputs.values);
  trace->output_form = outputs.form;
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
  const CellOutputs given = call_body(call, arguments.size(), own_node);
  inline_form_ = given.form;
  for (const Expr& output : given.values) {
    outputs.push_back(tape.id_of(handle_of(output), "cell", call.where));
  }
  if (outputs.empty()) fail_at(call.where, "cell: the function must give at least one expression");
  return {handle_of(tape.expr(record_junction(tape, outputs))),
          static_cast<std::uint32_t>(outputs.size()), inline_form_.get()};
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
  return {handle_of(tape_.expr(id)), static_cast<std::uint32_t>(trace.outputs.size()),
          trace.output_form.get()};
}

}  // namespace ebb::detail
