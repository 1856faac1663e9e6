// Gradients as expressions of the user's graph.
#include "framework/graph/grad.h"

#include <algorithm>
#include <map>

#include "framework/graph/graph_state.h"
#include "framework/ir/core_ops.h"
#include "framework/ir/decoding.h"

namespace ebb {
namespace detail {
namespace {

using GradientSums = std::map<NodeId, NodeId>;  ///< by source, if any term arrives

/// A sum of two terms or more is in f32 at least.
GradientSums sum_gradients(Tape& tape, std::span<const Seed> seeds,
                           std::span<const NodeId> sources) {
  std::vector<NodeId> all(sources.begin(), sources.end());
  std::map<NodeId, NodeId> owners;  // of twins
  for (const NodeId source : sources) {
    const NodeId twin = tape.recorder()->twin_of(source);
    if (twin != no_node) owners[all.emplace_back(twin)] = source;
  }
  GradientSums sums;
  differentiate(tape, seeds, all, [&](NodeId source, NodeId term) {
    if (owners.contains(source)) source = owners[source];
    const auto [sum, is_first] = sums.try_emplace(source, term);
    if (is_first) return;
    const DType wide = compute_type(tape.type(source).dtype);
    const Expr earlier = cast_exactly(tape.expr(sum->second), wide);
    sum->second = handle_of(add_terms(earlier, cast_exactly(tape.expr(term), wide))).index;
  });
  for (auto& [source, sum] : sums) sum = cast_node(tape, sum, tape.type(source).dtype);
  return sums;
}

/// The floating value of which the node is a view, or no_node.
NodeId shown_by(const Tape& tape, NodeId id) {
  if (!tape.signature(id).op->has(Op::is_view)) return no_node;
  const NodeId operand = tape.operands(id)[0];
  return is_floating(tape.type(operand).dtype) ? operand : no_node;
}

/// The gradient of each of the views, as the same view of the gradient of what it shows.
GradientSums view_gradients(Tape& tape, std::span<const Seed> seeds,
                            std::span<const NodeId> views) {
  GradientSums between;
  std::vector<NodeId> wholes;
  for (NodeId id : views) {
    for (; shown_by(tape, id) != no_node; id = shown_by(tape, id)) {
      if (!between.try_emplace(id, no_node).second) break;
    }
    if (!between.contains(id)) wholes.push_back(id);
  }
  GradientSums sums = sum_gradients(tape, seeds, wholes);
  for (const auto& [id, unused] : between) {
    const auto whole = sums.find(shown_by(tape, id));
    if (whole == sums.end() || sums.contains(id)) continue;
    const NodeId head = id - tape[id].output;
    const NodeId first = tape.append(tape[id].signature, {&whole->second, 1}, tape.location(id));
    for (NodeId k = 0; first + k < tape.size(); ++k) sums[head + k] = first + k;
  }
  return sums;
}

/// Layers read a coded parameter as it is stored, so no gradient arrives at what shows it.
void refuse_coded(const Tape& tape, NodeId id, Location where) {
  if (tape[id].has(Node::varies)) return;
  while (shown_by(tape, id) != no_node) id = shown_by(tape, id);
  if (is_decoding(tape, id) && tape[id].arity == 1) id = tape.operands(id)[0];
  if (!tape[id].has(Node::parameter)) return;
  const ParameterState& parameter = *tape.recorder()->graph().bindings.of(id).parameter;
  if (parameter.is_coded())
    fail_at(where, "grad: \"{}\" is held in 16 bits or fewer, and has no gradient", parameter.name);
}

}  // namespace

std::vector<Expr> gradients_from(Tape& tape, std::span<const Seed> seeds,
                                 std::span<const NodeId> sources) {
  const auto end = [](bool* flag) { *flag = false; };
  const std::unique_ptr<bool, decltype(end)> is_differentiating(
      &tape.recorder()->graph().runner.wrapped.is_differentiating, end);
  *is_differentiating = true;
  std::vector<NodeId> masters(sources.size());
  std::ranges::transform(sources, masters.begin(),
                         [&](NodeId id) { return tape.recorder()->master_of(id); });
  GradientSums sums = sum_gradients(tape, seeds, masters);
  // Later positions read a cache's keys from the store that those show.
  std::erase_if(sums, [&](const auto& sum) {
    const NodeId whole = shown_by(tape, sum.first);
    return whole != no_node && tape[whole].has(Node::store);
  });
  std::vector<NodeId> views;
  std::ranges::copy_if(masters, std::back_inserter(views), [&](NodeId id) {
    return !sums.contains(id) && shown_by(tape, id) != no_node;
  });
  if (!views.empty()) sums.merge(view_gradients(tape, seeds, views));

  std::vector<Expr> gradients;
  gradients.reserve(sources.size());
  for (std::size_t i = 0; i < sources.size(); ++i) {
    const auto sum = sums.find(masters[i]);
    gradients.push_back(sum == sums.end()
                            ? fill(tape, tape[sources[i]].type, 0)
                            : tape.expr(cast_node(tape, sum->second, tape.type(sources[i]).dtype)));
  }
  return gradients;
}

}  // namespace detail

std::vector<Expr> grad(Operand y, const std::vector<Expr>& xs) {
  using namespace detail;
  Tape& tape = Tape::of(handle_of(y), "grad", y.where);
  tape.recorder()->check_differentiable(
      tape.recorder()->tape().id_of(handle_of(y), "grad", y.where), "grad", y.where);
  std::vector<NodeId> sources;
  for (const Expr& x : xs) {
    const NodeId id = sources.emplace_back(tape.id_of(handle_of(x), "grad", y.where));
    if (!is_floating(tape.type(id).dtype)) {
      fail_at(y.where, "grad: an expression of type {} has no gradient", tape.type(id).dtype);
    }
    refuse_coded(tape, id, y.where);
  }
  const Seed seed{handle_of(y).index,
                  handle_of(fill(tape, tape[handle_of(y).index].type, 1)).index};
  return gradients_from(tape, {&seed, 1}, sources);
}

Expr grad(Operand y, Operand x) { return grad(y, std::vector<Expr>{x})[0]; }

}  // namespace ebb
