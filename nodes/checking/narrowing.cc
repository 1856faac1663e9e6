// Checking one node at a time against finite differences.
#include "nodes/checking/narrowing.h"

#include <algorithm>
#include <cmath>

#include "nodes/custom/custom_definition.h"

namespace ebb::detail {
namespace {

/// From each node on a path between a suspect and the loss, to the node of its gradient.
using GradientNodes = std::map<NodeId, NodeId>;

/// The operands through which the gradient goes on to a suspect, each once.
std::vector<NodeId> moving_operands(const FlatGraph& graph, NodeId op,
                                    const GradientNodes& gradients) {
  const std::span<const NodeId> operands = graph.tape().operands(op);
  std::vector<NodeId> moving;
  std::set<NodeId> listed;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const NodeId id = operands[i];
    if (!graph.passes_gradient(op, i) || !gradients.contains(id)) continue;
    if (graph.tape().type(id).shape.size() > 0 && listed.insert(id).second) moving.push_back(id);
  }
  return moving;
}

void check_node(const FlatGraph& graph, NodeId op, const GradientNodes& gradients,
                const GradientCheckOptions& options, bool allows_poles, Narrowing& result) {
  const Tape& tape = graph.tape();
  const std::vector<NodeId> leaves = moving_operands(graph, op, gradients);
  // The report numbers the operands as the user wrote them.
  const std::vector<NodeId> operands(tape.operands(op).begin() + (graph.is_hidden(op, 0) ? 1 : 0),
                                     tape.operands(op).end());
  std::vector<Seed> seeds;
  for (NodeId id = op; id < op + tape.signature(op).outputs.size(); ++id) {
    if (gradients.contains(id)) seeds.push_back({id, gradients.at(id)});
  }
  if (seeds.empty()) return;
  Differences node(graph, leaves, graph.between(leaves, op, {operands.begin(), operands.end()}),
                   seeds, options);
  const std::vector<double> gradient = node.gradient_by_rules();
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    if (!node.examine(gradient, node.range_of(i), 0).doubtful) continue;
    constexpr std::size_t samples = 32;
    const Examination finding = node.examine(gradient, node.range_of(i), samples);
    if (!finding.wrong || (allows_poles && !std::isfinite(finding.worst.analytic))) {
      result.met_kinks = true;
      continue;
    }
    GradientReport::Culprit culprit{tape.signature(op).op->name, tape.location(op)};
    culprit.operand = static_cast<int>(std::ranges::find(operands, leaves[i]) - operands.begin());
    for (const NodeId id : operands) culprit.operand_shapes.push_back(tape.type(id).shape);
    culprit.result_shape = tape.type(op).shape;
    culprit.worst = finding.worst;
    result.culprit = std::move(culprit);
    return;
  }
}

}  // namespace

Narrowing narrow_down(const FlatGraph& graph, std::span<const NodeId> suspects,
                      GradientCheckOptions options, NarrowingOptions narrowing) {
  options.projections = std::max(options.projections, 1);
  Tape& tape = graph.tape();
  GradientNodes gradients;
  for (const NodeId id : suspects) gradients[id] = no_node;
  std::vector<NodeId> ops;
  for (NodeId id = 0; id <= graph.loss(); ++id) {
    if (tape[id].output > 0 || !graph.is_reached(id)) continue;
    if (moving_operands(graph, id, gradients).empty()) continue;
    if (!narrowing.only_custom || is_custom(*tape.signature(id).op)) ops.push_back(id);
    for (NodeId k = 0; k < tape.signature(id).outputs.size(); ++k) {
      if (tape.type(id + k).dtype == DType::f64) gradients[id + k] = no_node;
    }
  }
  if (ops.empty()) return {};

  std::vector<NodeId> nodes;
  for (const auto& [id, gradient] : gradients) nodes.push_back(id);
  const Seed seed{graph.loss(), handle_of(fill(tape, tape[graph.loss()].type, 1)).index};
  const std::vector<Expr> found = gradients_from(tape, {&seed, 1}, nodes);
  for (std::size_t i = 0; i < nodes.size(); ++i) gradients[nodes[i]] = handle_of(found[i]).index;
  Narrowing result;
  for (auto op = ops.rbegin(); op != ops.rend() && !result.culprit; ++op) {
    check_node(graph, *op, gradients, options, narrowing.allows_poles, result);
  }
  return result;
}

}  // namespace ebb::detail
