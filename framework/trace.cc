// A cell's body as an op.
#include "framework/trace.h"

#include <algorithm>

#include "framework/core_ops.h"
#include "framework/differentiate.h"
#include "framework/graph_state.h"

namespace ebb::detail {
namespace {

void infer_cell(Inference& node) {
  for (const TypeId type : static_cast<const Trace&>(node.op).output_types) {
    node.outputs.push_back(node.catalog.type(type));
  }
}

/// Only ebb::grad comes here: the planner expands cells before it differentiates.
void cell_gradient(Backward& node) {
  List<BatchValue> operands(node.inputs());
  for (std::size_t i = 0; i < operands.size(); ++i) operands[i].node = handle_of(node.x(i)).index;
  differentiate_body(node, static_cast<const Trace&>(node.op()), nullptr, operands, 1);
}

/// Works back from the outputs to what each operand must be for the whole body.
void derive_masks(Trace& trace, const Catalog& catalog) {
  const std::size_t operands = trace.argument_types.size() + trace.hidden.size();
  std::size_t end = operands;
  for (const Trace::Step& step : trace.steps)
    end += catalog.signature(step.signature).outputs.size();
  List<bool> shared(end), flows(end);
  for (const std::uint32_t output : trace.outputs) flows[output] = true;

  for (auto step = trace.steps.rbegin(); step != trace.steps.rend(); ++step) {
    const Signature& signature = catalog.signature(step->signature);
    bool is_shared = false, has_flow = false;
    for (std::size_t k = 0; k < signature.outputs.size(); ++k) {
      is_shared |= shared[--end];
      has_flow |= flows[end] && signature.differentiable;
    }
    for (std::size_t i = 0; i < step->operands.size(); ++i) {
      if (is_shared || (signature.op->shared_operands & operand_bit(i)))
        shared[step->operands[i]] = true;
      if (has_flow && !(signature.op->no_gradient & operand_bit(i)))
        flows[step->operands[i]] = true;
    }
  }
  trace.no_gradient = ~std::uint64_t{0};
  for (std::size_t i = 0; i < operands; ++i) {
    if (shared[i]) trace.shared_operands |= operand_bit(i);
    if (flows[i]) trace.no_gradient &= ~operand_bit(i);
  }
}

}  // namespace

void differentiate_body(Backward& node, const Trace& trace, Routes* routes,
                        std::span<BatchValue> operands, std::uint32_t rows) {
  Tape& tape = node.tape();
  // Each operand gets a node of its own, so that only the paths through the body count.
  List<NodeId> sources;
  const NodeId first = tape.size();
  for (std::size_t i = 0; i < operands.size(); ++i) {
    NodeId& own = operands[i].node;
    own = record_junction(tape, {&own, 1});
    if (tape.graph()) tape.graph()->share_rows(handle_of(node.y()).index, own);
    if (node.wants(i)) sources.push_back(own);
  }
  const NodeId outputs = expand(trace, tape, routes, operands, rows);
  List<Seed> seeds;
  for (NodeId k = 0; k < node.outputs(); ++k) {
    if (is_floating(tape.type(outputs + k).dtype)) {
      seeds.push_back({outputs + k, handle_of(node.dy(k)).index});
    }
  }
  differentiate(tape, seeds, sources,
                [&](NodeId source, NodeId term) { node.give(source - first, tape.expr(term)); });
}

void define_op(Trace& trace, const Catalog& catalog) {
  trace.name = "cell";
  trace.infer = infer_cell;
  trace.gradient = cell_gradient;
  trace.traits = Op::is_cell | Op::spans_devices;
  if (trace.recomputes) trace.traits |= Op::cannot_loop;
  const DeviceId device = catalog.type(trace.output_types[0]).device;
  const auto is_elsewhere = [&](TypeId type) { return catalog.type(type).device != device; };
  if (std::ranges::any_of(trace.argument_types, is_elsewhere)) trace.traits |= Op::cannot_loop;
  for (const Trace::Step& step : trace.steps) {
    const Signature& signature = catalog.signature(step.signature);
    if (signature.op->has(Op::cannot_loop) || is_elsewhere(signature.outputs[0])) {
      trace.traits |= Op::cannot_loop;
    }
    if (signature.obstacle && signature.arity > 0) trace.traits |= Op::cannot_batch;
  }
  derive_masks(trace, catalog);
}

NodeId expand(const Trace& trace, Tape& tape, Routes* routes, std::span<const BatchValue> operands,
              std::uint32_t rows) {
  List<BatchValue> values(operands.begin(), operands.end()), inputs;
  for (const Trace::Step& step : trace.steps) {
    const Tape::Site site(tape, step.where, step.part_of);
    inputs.clear();
    for (const std::uint32_t operand : step.operands) inputs.push_back(values[operand]);
    Batching::apply(tape, routes, step.signature, inputs, rows, values);
  }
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
