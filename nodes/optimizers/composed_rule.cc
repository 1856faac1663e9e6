// An update rule that is written with ops. Each step records it for every parameter, as one plan.
#include <ebb/arithmetic.h>
#include <ebb/logic.h>
#include <ebb/update_rules.h>

#include "devices/base/fail.h"
#include "framework/training/array_graph.h"
#include "framework/training/custom_rule.h"

namespace ebb {
namespace detail {
namespace {

class RecordedRule final : public CustomRule {
 public:
  // Without loops, which would run a rule's repeated products in f32.
  RecordedRule(const Context& context, ComposedRule rule, Location where)
      : CustomRule(rule.name, rule.state, where),
        rule_(std::move(rule)),
        where_(where),
        graph_(context, {.loops = false}) {}

  std::size_t moments_for(ParameterState& parameter) const override {
    if (!rule_.state_count) return state().size();
    const int count = rule_.state_count(parameter.model->handle(parameter));
    if (count >= 0 && count <= std::ssize(state())) return static_cast<std::size_t>(count);
    fail_at(where_, "{}: state_count gives {} for \"{}\", but the state has {} names", name(),
            count, parameter.name, state().size());
  }

 private:
  void update(std::span<const UpdatePiece> pieces, const Update& settings) override {
    graph_.clear();
    for (const UpdatePiece& piece : pieces) record(piece, settings);
    graph_.run();
  }

  void record(const UpdatePiece& piece, const Update& settings) {
    ParameterState& parameter = *piece.slot->parameter;
    const RangeArrays arrays = arrays_of(piece.range);
    const std::size_t moments = moments_for(parameter);
    Shape shape = parameter.shape;
    if (piece.range.row_count > 0) shape[0] = piece.range.row_count;
    if (shape.size() != piece.range.count)
      fail_at(where_, "{}: the rule needs all of \"{}\", but this replica has a part", name(),
              parameter.name);
    const auto input = [&](std::size_t array) {
      return graph_.input(parameter.device(), shape, parameter.dtype, arrays[array]);
    };
    ParameterUpdate p{parameter.model->handle(parameter),
                      input(0),
                      input(1),
                      std::move(spare_list_),
                      piece.slot->learning_rate(settings),
                      piece.slot->weight_decay(settings),
                      piece.range.step};
    if (settings.gradient_factor != 1) p.gradient = p.gradient * settings.gradient_factor;
    if (const double limit = settings.gradient_limit; limit != 0)
      p.gradient = clamp(p.gradient, -limit, limit);
    for (std::size_t k = 0; k < moments; ++k) p.state.push_back(input(2 + k));

    const Tape& tape = Tape::of(handle_of(p.value), name().c_str(), where_);
    rule_.update(p);
    if (p.state.size() != moments)
      fail_at(where_, "{}: the rule must leave {} arrays in the state of \"{}\"", name(), moments,
              parameter.name);
    const auto assign = [&](std::size_t array, const char* role, const Expr& value) {
      tape.id_of(handle_of(value), name().c_str(), where_);  // It must be of this graph.
      if (value.shape() != shape || value.dtype() != parameter.dtype ||
          value.device() != parameter.device()) {
        fail_at(where_, "{}: the new {} of \"{}\" must be {} {} on {}, not {} {} on {}", name(),
                role, parameter.name, parameter.dtype, shape, parameter.device().name(),
                value.dtype(), value.shape(), value.device().name());
      }
      graph_.assign(arrays[array], value, name().c_str());
    };
    assign(0, "value", p.value);
    for (std::size_t k = 0; k < moments; ++k) assign(2 + k, state()[k].c_str(), p.state[k]);
    p.state.clear();
    spare_list_ = std::move(p.state);
  }

  ComposedRule rule_;
  Location where_;  ///< of the call that made the optimizer
  ArrayGraph graph_;
  RuleState<Expr> spare_list_;  ///< empty, and kept so that a warm step does not allocate
};

}  // namespace

std::size_t state_index(const Subscript& index, std::size_t size) {
  const auto position = static_cast<std::size_t>(std::int64_t{index.value});
  if (position < size) return position;
  fail_at(index.where, "an update rule uses state[{}], but its `state` names {} arrays",
          index.value, size);
}

}  // namespace detail

Optimizer composed_optimizer(const Scope& scope, ComposedRule rule, Location where) {
  if (!rule.update) detail::fail_at(where, "{}: the rule needs an update function", rule.name);
  const detail::CustomSettings settings{rule.learning_rate, rule.weight_decay, true};
  return detail::make_optimizer(scope,
                                std::make_unique<detail::RecordedRule>(
                                    detail::state_of(scope).context(), std::move(rule), where),
                                settings);
}

}  // namespace ebb
