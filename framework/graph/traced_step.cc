// A function that is traced as a cell and planned once, on memory that stays where it is.
#include <ebb/cell.h>
#include <ebb/traced_step.h>

#include <algorithm>

#include "framework/graph/graph_state.h"

namespace ebb {
namespace detail {
namespace {

/// Each call would draw the same numbers.
class NoDraws final : public Overlay {
 public:
  ParameterState* stand_in(const ParameterState& /*parameter*/) override { return nullptr; }
  bool allows_update(const ParameterState& /*buffer*/, Location /*where*/) const override {
    return false;
  }
  std::optional<RandomStream> next_stream() override {
    fail("TracedStep: the function draws random numbers; make them a part of its input");
  }
};

struct SteppedFunction {
  const TracedStep::Function& function;
  Graph& graph;
  std::span<const Shape> state;
  Location where;
};

/// The arguments are the input and the state; the results, the output and the state.
CellOutputs trace_step(const void* erased, const CellArgument* /*given*/, const Expr* arguments) {
  const auto& [function, graph, shapes, where] = *static_cast<const SteppedFunction*>(erased);
  std::vector<Expr> values(arguments + 1, arguments + 1 + shapes.size());
  const Expr output = function(graph, arguments[0], values);
  if (!std::ranges::equal(values, shapes, {}, &Expr::shape))
    fail_at(where,
            "TracedStep: the function must leave the state with the shapes that it was given");
  values.insert(values.begin(), output);
  for (Expr& value : values)
    value = to_device(cast({value, where}, DType::f32), arguments[0].device());
  return {values};
}

}  // namespace

class TracedStepState {
 public:
  TracedStepState(const Context& context, const Shape& input, const TracedStep::Function& function,
                  const TracedStepOptions& options, Location where)
      : graph_(context), own_(state_of(graph_)) {
    if (!function) fail_at(where, "TracedStep: the function is empty");
    graph_.set_training(false);
    own_.recorder.add_overlay(std::make_unique<NoDraws>());
    std::vector<Expr> given{zeros(input)};
    for (const Shape& shape : options.state) given.push_back(zeros(shape));
    const CellArgument list = CellPassage<void, 0, std::vector<Expr>>::describe(given);
    const CellResults results = call_cell(
        std::make_shared<SteppedFunction>(SteppedFunction{function, graph_, options.state, where}),
        trace_step, {&list, 1}, {}, where);
    output_shape = results[0].shape();
    plan(results, where);
    for (std::size_t i = 0; i < given.size(); ++i) {
      const auto count = static_cast<std::size_t>(given[i].shape().size());
      given_.emplace_back(static_cast<float*>((*own_.tape)[handle_of(given[i]).index].value),
                          count);
    }
    run();  // The first run may allocate.
  }

  void step(std::span<const float> input, std::span<float> output) {
    if (input.size() != given_[0].size() || output.size() != results_[0].size()) {
      fail("TracedStep: takes {} numbers and gives {}, not {} and {}", given_[0].size(),
           results_[0].size(), input.size(), output.size());
    }
    for (auto& [model, version] : models_) {
      model->settle_buffers();
      if (model->version() == version) continue;
      require_in_place();
      version = model->version();
    }
    std::ranges::copy(input, given_[0].begin());
    run();
    std::ranges::copy(results_[0], output.begin());
    for (std::size_t i = 1; i < given_.size(); ++i)
      std::ranges::copy(results_[i], given_[i].begin());
  }

  void reset() {
    for (const std::span<float> values : given_) std::ranges::fill(values, 0.0F);
  }

  Shape output_shape;

 private:
  Expr zeros(const Shape& shape) { return graph_.input(shape, std::vector<float>(shape.size())); }

  void plan(const CellResults& results, Location where) {
    std::vector<NodeId> targets(results.count);
    for (NodeId k = 0; k < results.count; ++k) targets[k] = results.first.index + k;
    Selector selector;
    const Request& request = selector.read(*own_.tape, targets, Keep::none);
    const std::vector<Device>& devices = own_.catalog.devices();
    const auto is_on_gpu = [&](const Entry& entry) {
      return devices[own_.catalog.type(entry.type).device].is_gpu();
    };
    if (std::ranges::any_of(request.entries, is_on_gpu))
      fail_at(where, "TracedStep: runs on a CPU only; make its context and its models there");
    for (const ParameterState* parameter : request.sharded) parameter->values();  // refuses
    constexpr Passes passes{.plan_reuse = false, .replay = false};
    const Plan& plan =
        executor_
            .emplace(
                Draft(*own_.tape, request, passes).make_plan(passes, own_.runner.packed_weights))
            .plan();

    for (std::size_t device = 0; device < devices.size(); ++device) {
      const Plan::Needs& needs = plan.devices[device];
      for (const std::size_t bytes : {needs.frame, needs.results, needs.workspace})
        bases_.push_back(bytes > 0 ? own_.values.on(device).values.allocate(bytes) : nullptr);
    }
    bases_.insert(bases_.end(), request.bindings.begin(), request.bindings.end());
    results_.resize(results.count);
    for (const Plan::Result& result : plan.results) {
      const NodeId id = request.nodes[result.entry];
      if (id < results.first.index) continue;
      results_[id - results.first.index] = {
          static_cast<float*>(Executor::resolve(bases_, result.address)),
          static_cast<std::size_t>(own_.tape->type(id).shape.size())};
    }
    for (const ParameterBinding& binding : own_.bindings.all())
      models_[binding.parameter->model] = binding.parameter->model->version();
    forms_ = sum_of_forms();
  }

  void run() { executor_->run(own_.catalog.devices(), bases_, false); }

  /// Forms only ever count up, so this changes with any of them.
  std::uint64_t sum_of_forms() const {
    std::uint64_t sum = 0;
    for (const ParameterBinding& binding : own_.bindings.all()) sum += binding.parameter->form;
    return sum;
  }

  void require_in_place() const {
    const auto has_moved = [&](const ParameterBinding& binding) {
      return binding.parameter->values() != (*own_.tape)[binding.node].value;
    };
    if (sum_of_forms() != forms_ || std::ranges::any_of(own_.bindings.all(), has_moved))
      fail("TracedStep: its model has been quantized or adapted since it was made; make it again");
  }

  Graph graph_;
  std::uint64_t forms_ = 0;
  GraphState& own_;
  std::optional<Executor> executor_;
  std::vector<void*> bases_;
  std::vector<std::span<float>> given_, results_;  ///< the input or the output, and then the state
  std::map<const ModelState*, std::uint64_t> models_;  ///< with their versions at the last call
};

}  // namespace detail

TracedStep::TracedStep(const Context& context, const Shape& input, const Function& function,
                       const TracedStepOptions& options, Location where) try
    : state_(std::make_shared<detail::TracedStepState>(context, input, function, options, where)) {
} catch (const std::bad_alloc&) {
  throw detail::OutOfMemory("TracedStep");
}

void TracedStep::operator()(std::span<const float> input, std::span<float> output) {
  state_.of("TracedStep").step(input, output);
}

void TracedStep::reset() { state_.of("TracedStep").reset(); }
const Shape& TracedStep::output_shape() const { return state_.of("TracedStep").output_shape; }

}  // namespace ebb
