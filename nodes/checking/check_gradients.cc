// Checks a whole model's gradients in f64, and narrows down if they do not agree.
//
// The loss is recorded once. Finite differences record those same nodes again on other values, so
// dropout's masks and the user's control flow stay as they were. So does each cut: a value, such as
// that of detach(), which passes no gradient on.
#include <ebb/check_gradients.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "nodes/checking/checked_graph.h"
#include "nodes/checking/narrowing.h"
#include "nodes/rules/definition.h"

namespace ebb {
namespace detail {
namespace {

bool are_alike(std::span<const double> a, std::span<const double> b, double tolerance) {
  double largest = 0, gap = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    largest = std::max(largest, std::abs(a[i]));
    gap = std::max(gap, std::abs(a[i] - b[i]));
  }
  return gap <= tolerance * (1 + largest);
}

class GradientChecker {
 public:
  GradientChecker(const Scope& scope, const GradientCheckOptions& options)
      : scope_(scope),
        options_(options),
        checked_(scope, DType::f64, DType::f64, options.seed),
        tape_(recorder_of(graph_).tape()) {
    for (const Parameter& copy : copies_.parameters()) {
      sources_.push_back({copy.name(), {handle_of(graph_.parameter(copy)).index}});
    }
  }

  GradientReport run(const std::function<Expr(Graph&)>& function) {
    const Expr loss = function(graph_);
    const NodeId id = tape_.id_of(handle_of(loss), "check_gradients", {});
    recorder_of(graph_).check_differentiable(id, "check_gradients", tape_.location(id));
    const NodeId flat = flatten_loss(tape_, id), held_end = options_.hold_cuts ? tape_.size() : 0;
    const FlatGraph first(graph_, flat, held_end);
    if (options_.inputs) add_inputs(first);
    if (sources_.empty())
      fail("check_gradients: there is no trainable parameter or input to check");

    const std::vector<double> gradient = analytic_gradient(loss, 1);
    check(first, loss, gradient, 1);
    if (options_.order == 2 && report_.passed()) {
      const Expr slope = weighted_gradients(tape_.expr(flat));
      const FlatGraph second(graph_, handle_of(slope).index, held_end);
      check(second, slope, analytic_gradient(slope, 2), 2);
    }
    if (options_.own_type && report_.passed()) {
      // Training uses the gradients of inputs only if there are no parameters.
      if (!sources_[0].is_input()) std::erase_if(sources_, std::mem_fn(&GradientSource::is_input));
      compare_own_type(scope_, function, options_, loss.item(), sources_, report_);
    }
    return std::move(report_);
  }

 private:
  void add_inputs(const FlatGraph& graph) {
    std::map<std::string, std::size_t> places;
    const std::vector<NodeId> inputs = floating_inputs(tape_);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const NodeId id = inputs[i];
      if (!graph.is_reached(id) || tape_.type(id).dtype != DType::f64) continue;
      const std::string name = "input" + suffix(tape_.location(id));
      const auto [place, is_new] = places.try_emplace(name, sources_.size());
      if (is_new) sources_.push_back({name});
      sources_[place->second].nodes.push_back(id);
      sources_[place->second].inputs.push_back(i);
    }
  }

  std::vector<Expr> expressions(bool only_inputs) const {
    std::vector<Expr> all;
    for (const GradientSource& source : sources_) {
      if (only_inputs && !source.is_input()) continue;
      for (const NodeId id : source.nodes) all.push_back(tape_.expr(id));
    }
    return all;
  }

  /// A random weighted sum of the gradients. Its own gradient is the Hessian times that vector.
  Expr weighted_gradients(const Expr& loss) {
    std::vector<Expr> terms;
    for (const Expr& gradient : grad(loss, expressions(false))) {
      std::vector<double> weights(static_cast<std::size_t>(gradient.shape().size()));
      for (std::size_t i = 0; i < weights.size(); ++i) {
        weights[i] = 2 * check_draw(~options_.seed, terms.size(), i) - 1;
      }
      const Expr vector = graph_.input(gradient.shape(), weights, {.device = gradient.device()});
      terms.push_back(to_device(sum(gradient * vector), loss.device()));
    }
    return sum(terms);
  }

  /// The gradients of all sources, end to end. Parameters get theirs batched and fused, as in
  /// training.
  std::vector<double> analytic_gradient(const Expr& loss, int order) {
    std::vector<double> all;
    for (const Parameter& copy : copies_.parameters()) state_of(copy).drop_gradient();
    graph_.backward(loss, {.only = copies_});
    for (const Parameter& copy : copies_.parameters()) {
      const std::vector<double> gradient = copy.gradient().to_vector<double>();
      all.insert(all.end(), gradient.begin(), gradient.end());
      if (order == 1 && std::ranges::count(gradient, 0.0) == std::ssize(gradient)) {
        report_.without_gradient.push_back(copy.name());
      }
    }
    for (const Expr& gradient : input_gradients(loss)) append_elements(all, gradient);
    return all;
  }

  /// Training does not need these, so an op that only prepares data may well have no rule.
  std::vector<Expr> input_gradients(const Expr& loss) {
    const std::vector<Expr> inputs = expressions(true);
    try {
      return inputs.empty() ? inputs : grad(loss, inputs);
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      if (copies_.parameters().empty()) throw;
      report_.notes.push_back(fmt::format("the inputs are not checked: {}", error.what()));
      std::erase_if(sources_, std::mem_fn(&GradientSource::is_input));
      return {};
    }
  }

  void check(const FlatGraph& graph, const Expr& loss, const std::vector<double>& gradient,
             int order) {
    std::vector<NodeId> leaves, suspects;
    for (const Expr& leaf : expressions(false)) leaves.push_back(handle_of(leaf).index);
    const Seed seed{graph.loss(), handle_of(fill(tape_, tape_[graph.loss()].type, 1)).index};
    Differences whole(graph, leaves, graph.between(leaves, graph.head(graph.loss())), {seed},
                      options_);
    const bool has_value = std::isfinite(loss.item());
    if (!has_value) report_.notes.push_back(fmt::format("the loss is {}", loss.item()));

    std::vector<std::pair<std::size_t, ElementRange>> doubtful;  // by entry
    bool has_pole = false;
    std::size_t next = 0;
    for (GradientSource& source : sources_) {
      const ElementRange range{whole.range_of(next).first,
                               whole.range_of(next + source.nodes.size() - 1).end};
      next += source.nodes.size();
      const Examination finding =
          whole.examine(gradient, range, static_cast<std::size_t>(options_.max_elements));
      const std::span<const double> own = range.of(gradient);
      if (order == 1) source.gradient.assign(own.begin(), own.end());
      // An input's gradient may be infinite, but a parameter's would ruin training.
      const bool is_pole = !source.is_input() &&
                           !std::ranges::all_of(own, [](double x) { return std::isfinite(x); });
      has_pole |= is_pole;
      if (finding.doubtful) {
        doubtful.emplace_back(report_.entries.size(), range);
        suspects.insert(suspects.end(), source.nodes.begin(), source.nodes.end());
      }
      report_.entries.push_back({source.name, static_cast<std::int64_t>(range.size()), order,
                                 has_value && !finding.wrong && !is_pole, finding.checks,
                                 finding.kinks, finding.worst});
    }
    if (!has_value) return;
    if (!suspects.empty())
      report_.culprit = narrow_down(graph, suspects, options_, {.allows_poles = !has_pole}).culprit;
    // Custom ops are always checked alone too, as an error in one may be too small to show in the
    // loss.
    if (!report_.culprit)
      report_.culprit = narrow_down(graph, leaves, options_, {.only_custom = true}).culprit;
    if (report_.culprit) {
      report_.culprit->order = order;
    } else if (!suspects.empty() && !has_pole) {
      judge_without_culprit(graph, doubtful, gradient, whole.gradient_by_rules());
    }
  }

  /// Kinks can add up to something smooth, as in relu(x) - relu(-x) at 0, which the rules then get
  /// wrong. So an entry with a kink on its path passes if it agrees with the rules applied plainly.
  void judge_without_culprit(const FlatGraph& graph,
                             std::span<const std::pair<std::size_t, ElementRange>> doubtful,
                             std::span<const double> gradient, std::span<const double> by_rules) {
    for (const auto& [place, range] : doubtful) {
      GradientReport::Entry& entry = report_.entries[place];
      const auto& nodes = std::ranges::find(sources_, entry.name, &GradientSource::name)->nodes;
      if (!are_alike(range.of(gradient), range.of(by_rules), options_.absolute_tolerance)) {
        entry.passed = false;
      } else if (!entry.passed && narrow_down(graph, nodes, options_).met_kinks) {
        report_.notes.push_back(entry.name +
                                " disagrees with its differences, but a kink on its path "
                                "excuses it; check again at other values");
        entry.passed = true;
        ++entry.kinks;
      }
    }
    if (report_.passed()) return;
    report_.notes.emplace_back(
        "no gradient rule is wrong on its own; look for a cut, or a kernel that mishandles "
        "batches");
  }

  const Scope& scope_;
  const GradientCheckOptions& options_;
  CheckedGraph checked_;
  Model& copies_ = checked_.copies;
  Graph& graph_ = checked_.graph;
  Tape& tape_;
  std::vector<GradientSource> sources_;  ///< parameters first
  GradientReport report_;
};

}  // namespace
}  // namespace detail

GradientReport check_gradients(const Scope& scope, const std::function<Expr(Graph&)>& loss,
                               const GradientCheckOptions& options) {
  const auto require = [](bool holds, const char* what) {
    if (!holds) detail::fail("check_gradients: {}", what);
  };
  require(static_cast<bool>(loss), "the loss function is empty");
  require(options.step > 0 && std::isfinite(options.step), "the step must be positive");
  require(options.relative_tolerance >= 0 && options.absolute_tolerance >= 0,
          "the tolerances must be at least 0");
  require(options.max_elements >= 0 && options.projections >= 0 &&
              (options.max_elements > 0 || options.projections > 0),
          "max_elements and projections must be at least 0, and one of them positive");
  require(options.order == 1 || options.order == 2, "the order must be 1 or 2");
  require(is_floating(options.precision.value_or(DType::f32)), "the precision must be floating");
  detail::require_parameters(scope, "check_gradients");
  return detail::GradientChecker(scope, options).run(loss);
}

}  // namespace ebb
