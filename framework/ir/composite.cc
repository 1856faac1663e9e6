// Tracing composites, and opening them on the planner's tape.
#include "framework/ir/composite.h"

#include <algorithm>

#include "framework/ir/core_ops.h"
#include "framework/ir/trace.h"

namespace ebb::detail {
namespace {

[[gnu::noinline]] Trace& trace_composite(const Op& op, const Expansion& call) {
  Catalog& catalog = call.tape.catalog();
  const Recycler::Use recycling(catalog.recycler());
  const auto trace = std::make_shared<Trace>();
  trace->name = call.name;
  trace->composite = &op;
  const Tape::Owner tape = Tape::create(catalog, nullptr);
  List<NodeId> leaves;
  for (const NodeId id : call.operands) {
    leaves.push_back(
        record_leaf(*tape, trace->argument_types.emplace_back(call.tape[id].type), {}));
  }
  // Errors name the layer that calls the op, if there is one.
  const Tape::Site layer(*tape, call.tape), own(*tape, call.where, call.name);
  const NodeId result =
      handle_of(op.expand({call.name, *tape, leaves, call.attributes, call.where})).index;
  define_op(*trace, *tape, leaves, {&result, 1});

  // Both signatures are added now, so that the catalog keeps or forgets them together.
  const auto type_of = [&](std::size_t i) { return trace->argument_types[i]; };
  const SignatureId key = catalog.intern(op, call.attributes, leaves.size(), type_of);
  trace->signature = catalog.intern(*trace, call.attributes, leaves.size(), type_of);
  catalog.add_made_op(key, trace, sizeof(Trace) + 2 * sizeof(Trace::Step) * trace->steps.size());
  return *trace;
}

Trace& find_composite_trace(const Op& op, const Expansion& call) {
  const Catalog& catalog = call.tape.catalog();
  Op* known =
      catalog.made_op(catalog.find(op, call.attributes, call.operands.size(), [&](std::size_t i) {
        return call.tape[call.operands[i]].type;
      }));
  return known ? static_cast<Trace&>(*known) : trace_composite(op, call);
}

/// Whether the batch is like one call whose first operands have a further axis.
bool is_one_larger_call(const Op& op, std::span<const BatchValue> operands) {
  const std::size_t count = op.open_ended_operands;
  return count > 0 && std::ranges::all_of(operands.first(count), &BatchValue::batched) &&
         std::ranges::none_of(operands.subspan(count), &BatchValue::batched);
}

}  // namespace

Expr record_composite(const Op& op, const Expansion& call) {
  Tape& tape = call.tape;
  if (!tape.recorder()) return op.expand(call);
  const Trace& trace = find_composite_trace(op, call);
  if (trace.steps.empty()) return tape.expr(call.operands[trace.outputs[0]]);
  return tape.expr(tape.append(*trace.signature, call.operands, call.where));
}

BatchValue open_composite(Tape& tape, Routes* routes, SignatureId signature,
                          std::span<const BatchValue> operands, RowCount rows) {
  const auto* trace = static_cast<const Trace*>(tape.catalog().signature(signature).op);
  List<BatchValue> values(operands.begin(), operands.end());
  // The rows of a recurrence do not all run at once.
  const bool as_one = is_one_larger_call(*trace->composite, operands) && !routes->in_recurrence;
  if (as_one) {
    List<NodeId> nodes;
    for (BatchValue& value : values) {
      nodes.push_back(value.node);
      value.batched = false;
    }
    const Attributes attributes = tape.catalog().signature(signature).attributes;
    trace = &find_composite_trace(*trace->composite, {trace->name, tape, nodes, attributes, {}});
  }
  record_steps(*trace, tape, routes, rows, values);
  const BatchValue result = values[trace->outputs[0]];
  if (result.batched || std::ranges::none_of(operands, &BatchValue::batched)) return result;
  if (!as_one) return {routes->repeat(result.node, rows), true};
  const auto is_exposed = [&](BatchValue x) { return !x.batched && needs_gradient(tape, x.node); };
  if (std::ranges::none_of(operands, is_exposed)) return {result.node, true};
  return {handle_of(mute_padding(*routes, tape.expr(result.node), rows.real)).index, true};
}

}  // namespace ebb::detail
