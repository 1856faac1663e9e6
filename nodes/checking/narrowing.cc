// Checking one node at a time against finite differences.
#include "nodes/checking/narrowing.h"

#include <algorithm>
#include <cmath>

#include "nodes/custom/custom_definition.h"

namespace ebb::detail {
namespace {

class Narrower {
 public:
  Narrower(const FlatGraph& graph, std::span<const NodeId> suspects, bool allows_poles,
           const GradientCheckOptions& options)
      : graph_(graph), tape_(graph.tape()), options_(options), allows_poles_(allows_poles) {
    options_.projections = std::max(options.projections, 1);
    for (const NodeId id : suspects) gradients_[id] = no_node;
    for (NodeId id = 0; id <= graph.loss(); ++id) {
      if (tape_[id].output > 0 || !graph.is_reached(id) || moving_operands(id).empty()) continue;
      ops_.push_back(id);
      for (NodeId k = 0; k < tape_.signature(id).outputs.size(); ++k) {
        if (tape_.type(id + k).dtype == DType::f64) gradients_[id + k] = no_node;
      }
    }
  }

  Narrowing run(bool only_custom) {
    if (only_custom)
      std::erase_if(ops_, [&](NodeId id) { return !is_custom(*tape_.signature(id).op); });
    if (ops_.empty()) return result_;
    std::vector<NodeId> nodes;
    for (const auto& [id, gradient] : gradients_) nodes.push_back(id);
    const Seed seed{graph_.loss(), handle_of(fill(tape_, tape_[graph_.loss()].type, 1)).index};
    const std::vector<Expr> gradients = gradients_from(tape_, {&seed, 1}, nodes);
    for (std::size_t i = 0; i < nodes.size(); ++i)
      gradients_[nodes[i]] = handle_of(gradients[i]).index;
    for (auto op = ops_.rbegin(); op != ops_.rend() && !result_.culprit; ++op) check(*op);
    return result_;
  }

 private:
  /// Those through which the gradient goes on to a suspect, each once.
  std::vector<NodeId> moving_operands(NodeId op) const {
    const std::span<const NodeId> operands = tape_.operands(op);
    std::vector<NodeId> moving;
    std::set<NodeId> listed;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const NodeId id = operands[i];
      if (!graph_.passes_gradient(op, i) || !gradients_.contains(id)) continue;
      if (tape_.type(id).shape.size() > 0 && listed.insert(id).second) moving.push_back(id);
    }
    return moving;
  }

  /// As the user wrote them.
  std::vector<NodeId> visible_operands(NodeId op) const {
    const std::span<const NodeId> operands = tape_.operands(op);
    return {operands.begin() + (is_composed(*tape_.signature(op).op) ? 1 : 0), operands.end()};
  }

  void check(NodeId op) {
    const std::vector<NodeId> leaves = moving_operands(op), operands = visible_operands(op);
    std::vector<Seed> seeds;
    for (NodeId id = op; id < op + tape_.signature(op).outputs.size(); ++id) {
      if (gradients_.contains(id)) seeds.push_back({id, gradients_[id]});
    }
    if (seeds.empty()) return;
    Differences node(graph_, leaves, graph_.between(leaves, op, {operands.begin(), operands.end()}),
                     seeds, options_);
    const std::vector<double> gradient = node.gradient_by_rules();
    for (std::size_t i = 0; i < leaves.size(); ++i) {
      if (!node.examine(gradient, node.range_of(i), 0).doubtful) continue;
      constexpr std::size_t samples = 32;
      const Finding finding = node.examine(gradient, node.range_of(i), samples);
      if (!finding.wrong || (allows_poles_ && !std::isfinite(finding.worst.analytic))) {
        result_.met_kinks = true;
        continue;
      }
      GradientReport::Culprit culprit{tape_.signature(op).op->name, tape_.location(op)};
      culprit.operand = static_cast<int>(std::ranges::find(operands, leaves[i]) - operands.begin());
      for (const NodeId id : operands) culprit.operand_shapes.push_back(tape_.type(id).shape);
      culprit.result_shape = tape_.type(op).shape;
      culprit.worst = finding.worst;
      result_.culprit = std::move(culprit);
      return;
    }
  }

  const FlatGraph& graph_;
  Tape& tape_;
  GradientCheckOptions options_;
  bool allows_poles_;
  std::vector<NodeId> ops_;
  /// For each node on a path from a suspect to the loss.
  std::map<NodeId, NodeId> gradients_;
  Narrowing result_;
};

}  // namespace

Narrowing narrow_down(const FlatGraph& graph, std::span<const NodeId> suspects, bool allows_poles,
                      const GradientCheckOptions& options) {
  return Narrower(graph, suspects, allows_poles, options).run(false);
}

std::optional<GradientReport::Culprit> check_custom_ops(const FlatGraph& graph,
                                                        std::span<const NodeId> leaves,
                                                        const GradientCheckOptions& options) {
  return Narrower(graph, leaves, true, options).run(true).culprit;
}

}  // namespace ebb::detail
