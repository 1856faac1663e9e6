// Making a trace from a tape, and recording it again: alone, for a batch, or with its gradient.
#include "framework/ir/trace.h"

#include <algorithm>

#include "framework/ir/core_ops.h"
#include "framework/ir/differentiate.h"

namespace ebb::detail {
namespace {

void infer_trace(Inference& node) {
  for (const TypeId type : static_cast<const Trace&>(node.op).output_types) {
    node.outputs.push_back(node.catalog.type(type));
  }
}

std::size_t value_count(const Trace& trace, const Catalog& catalog) {
  std::size_t count = trace.argument_types.size() + trace.hidden.size();
  for (const Trace::Step& step : trace.steps)
    count += catalog.signature(step.signature).outputs.size();
  return count;
}

/// Works back through the body, and marks operand `i` of an op if `marks(signature, i, is_marked)`,
/// which is told whether any of the op's outputs is.
template <class Marks>
void mark_backwards(const Trace& trace, const Catalog& catalog, List<bool>& marked,
                    const Marks& marks) {
  std::size_t end = marked.size();
  for (auto step = trace.steps.rbegin(); step != trace.steps.rend(); ++step) {
    const Signature& signature = catalog.signature(step->signature);
    bool is_marked = false;
    for (std::size_t k = 0; k < signature.outputs.size(); ++k) is_marked |= marked[--end];
    for (std::size_t i = 0; i < step->operands.size(); ++i) {
      if (marks(signature, i, is_marked)) marked[step->operands[i]] = true;
    }
  }
}

/// Finds what each operand must be for the whole body.
void derive_masks(Trace& trace, const Catalog& catalog) {
  const List<bool> flows =
      values_with_gradient(trace, catalog, List<bool>(trace.outputs.size(), true));
  List<bool> shared(flows.size());
  mark_backwards(trace, catalog, shared, [](const Signature& step, std::size_t i, bool is_shared) {
    return is_shared || (step.op->shared_operands & operand_bit(i));
  });
  std::erase_if(trace.lookups, [&](const Trace::Lookup& lookup) {
    return lookup.result == no_node || !flows[lookup.result];
  });
  trace.no_gradient = ~std::uint64_t{0};
  for (std::size_t i = 0; i < trace.argument_types.size() + trace.hidden.size(); ++i) {
    if (shared[i]) trace.shared_operands |= operand_bit(i);
    if (flows[i]) trace.no_gradient &= ~operand_bit(i);
  }
}

void list_steps(Trace& trace, const Tape& tape, std::span<const NodeId> operands,
                std::span<const NodeId> outputs) {
  // The junction of an inner cell is left out, so that each of its results stands alone.
  List<NodeId> source(tape.size());
  for (NodeId id = 0; id < tape.size(); ++id) {
    source[id] = is_junction(tape, id) ? source[tape.operands(id)[tape[id].output]] : id;
  }
  List<bool> live(tape.size());
  const auto need = [&](NodeId id) { live[source[id] - tape[source[id]].output] = true; };
  std::ranges::for_each(outputs, need);
  for (NodeId id = tape.size(); id-- > 0;) {
    if (live[id]) std::ranges::for_each(tape.operands(id), need);
  }

  List<std::uint32_t> number(tape.size(), no_node);
  std::uint32_t values = 0;
  for (const NodeId leaf : operands) number[leaf] = values++;
  trace.steps.reserve(tape.size() - values);
  for (NodeId id = 0; id < tape.size(); ++id) {
    if (number[id] != no_node || !live[id - tape[id].output]) continue;
    number[id] = values++;
    if (tape[id].output > 0) continue;
    Trace::Step& step = trace.steps.emplace_back(Trace::Step{tape[id].signature, {}, {}});
    step.operands.reserve(tape[id].arity);
    for (const NodeId operand : tape.operands(id)) step.operands.push_back(number[source[operand]]);
    // A composite's trace serves every line that calls it, so its steps take the caller's place.
    if (trace.composite) continue;
    step.where = tape.location(id);
    step.part_of = tape.part_of(id);
  }
  for (Trace::Lookup& lookup : trace.lookups) lookup.result = number[lookup.result];
  for (const NodeId output : outputs) {
    trace.outputs.push_back(number[source[output]]);
    trace.output_types.push_back(tape[output].type);
  }
}

}  // namespace

List<bool> values_with_gradient(const Trace& trace, const Catalog& catalog,
                                const List<bool>& outputs) {
  List<bool> flows(value_count(trace, catalog));
  for (std::size_t k = 0; k < outputs.size(); ++k) {
    if (outputs[k]) flows[trace.outputs[k]] = true;
  }
  mark_backwards(trace, catalog, flows, [&](const Signature& step, std::size_t i, bool has_flow) {
    return has_flow && step.differentiable && !(step.op->no_gradient & operand_bit(i)) &&
           is_floating(catalog.type(step.operand_type(i)).dtype);
  });
  return flows;
}

void differentiate_body(Backward& node, const Trace& trace, Routes* routes,
                        std::span<BatchValue> operands, RowCount rows) {
  Tape& tape = node.tape();
  // Each operand gets a node of its own, so that only the paths through the body count.
  List<NodeId> sources;
  const NodeId first = tape.size();
  for (std::size_t i = 0; i < operands.size(); ++i) {
    NodeId& own = operands[i].node;
    own = record_junction(tape, {&own, 1});
    if (node.wants(i)) sources.push_back(own);
  }
  const NodeId outputs = expand(trace, tape, routes, operands, rows);
  List<Seed> seeds;
  for (NodeId k = 0; k < node.outputs(); ++k) {
    if (node.has_dy(k)) seeds.push_back({outputs + k, handle_of(node.dy(k)).index});
  }
  differentiate(tape, seeds, sources,
                [&](NodeId source, NodeId term) { node.give(source - first, tape.expr(term)); });
}

void trace_gradient(Backward& node) {
  List<BatchValue> operands(node.inputs());
  for (std::size_t i = 0; i < operands.size(); ++i) operands[i].node = handle_of(node.x(i)).index;
  differentiate_body(node, static_cast<const Trace&>(node.op()), nullptr, operands, 1);
}

void define_op(Trace& trace, const Tape& tape, std::span<const NodeId> operands,
               std::span<const NodeId> outputs) {
  const Catalog& catalog = tape.catalog();
  list_steps(trace, tape, operands, outputs);
  if (!trace.composite) trace.name = "cell";
  trace.infer = infer_trace;
  trace.gradient = trace_gradient;
  trace.traits = (trace.composite ? Op::is_composite : Op::is_cell) | Op::spans_devices;
  trace.family = trace.composite ? trace.composite : trace.address;
  trace.pack = trace.composite ? trace.composite->pack : nullptr;
  // A composite's first attribute is its name, and its steps show whether the others matter.
  trace.size_attributes = trace.composite ? ~operand_bit(0) : ~std::uint64_t{0};
  if (trace.recomputes) trace.traits |= Op::cannot_loop;
  const DeviceId device = catalog.type(trace.output_types[0]).device;
  const auto is_elsewhere = [&](TypeId type) { return catalog.type(type).device != device; };
  if (std::ranges::any_of(trace.argument_types, is_elsewhere)) trace.traits |= Op::cannot_loop;
  for (const Trace::Step& step : trace.steps) {
    const Signature& signature = catalog.signature(step.signature);
    if (signature.op->has(Op::cannot_loop) || is_elsewhere(signature.outputs[0])) {
      trace.traits |= Op::cannot_loop;
    }
    trace.traits |= signature.op->traits & Op::is_opaque;
    if (signature.obstacle && signature.arity > 0) trace.traits |= Op::cannot_batch;
  }
  derive_masks(trace, catalog);
}

void record_steps(const Trace& trace, Tape& tape, Routes* routes, RowCount rows,
                  List<BatchValue>& values) {
  List<BatchValue> inputs;
  const auto is_constant = [&](const BatchValue& x) { return tape[x.node].has(Node::constant); };
  for (const Trace::Step& step : trace.steps) {
    const Tape::Site site(tape, step.where, step.part_of);
    inputs.clear();
    for (const std::uint32_t operand : step.operands) inputs.push_back(values[operand]);
    if (trace.composite && routes && std::ranges::all_of(inputs, is_constant)) {
      List<NodeId>& nodes = tape.scratch_list();
      for (const BatchValue& input : inputs) nodes.push_back(input.node);
      const NodeId head = routes->constant(step.signature, nodes);
      for (NodeId k = 0; k < tape.signature(head).outputs.size(); ++k) values.push_back({head + k});
    } else {
      Batching::apply(tape, routes, step.signature, inputs, rows, values);
    }
  }
}

NodeId expand(const Trace& trace, Tape& tape, Routes* routes, std::span<const BatchValue> operands,
              RowCount rows) {
  List<BatchValue> values(operands.begin(), operands.end());
  record_steps(trace, tape, routes, rows, values);
  const bool batched = std::ranges::any_of(operands, &BatchValue::batched);
  List<NodeId> outputs;
  for (const std::uint32_t output : trace.outputs) {
    const BatchValue& value = values[output];
    const bool repeats = routes && batched && !value.batched;
    outputs.push_back(repeats ? routes->repeat(value.node, rows) : value.node);
  }
  return record_junction(tape, outputs);
}

}  // namespace ebb::detail
