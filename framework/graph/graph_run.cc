// How a graph computes: reads and backward passes, from request to plan to stored values.
#include <bit>

#include "devices/base/log.h"
#include "framework/graph/graph_state.h"
#include "framework/inspection/anomalies.h"
#include "framework/ir/cast_op.h"
#include "framework/planner/report.h"

namespace ebb::detail {

template <class Select>
const Request& GraphState::select_to_run(const Select& select) {
  const Request& request = select(selector());
  return !wrapped_.empty() && wrapped_.protect(*tape_, request, *this) ? select(selector_)
                                                                       : request;
}

void GraphState::run_read(std::span<const NodeId> targets, bool keeps_all) {
  run(select_to_run([&](Selector & selector) -> auto& {
    return selector.read(*tape_, targets, keeps_all);
  }));
}

void GraphState::compute(NodeId id) {
  if (awaits_result((*tape_)[id])) {
    has_failed_ = true;
    if (anomaly_mode) find_anomaly(*this, {id});
    run_read({&id, 1}, true);
  } else {
    memory_[tape_->type(id).device]->flush();
  }
}

/// What is computed on the way is not kept, so the values that are held go in the same run: a later
/// one would have to start again.
void GraphState::compute_sparingly(NodeId id) {
  if (!awaits_result((*tape_)[id])) return compute(id);
  targets_.assign(1, id);
  compute_with_kept(false);
}

void GraphState::compute_with_kept(bool keeps_all) {
  std::erase_if(kept_, [&](NodeId id) { return !awaits_result((*tape_)[id]); });
  targets_.insert(targets_.end(), kept_.begin(), kept_.end());
  if (targets_.empty()) return;
  has_failed_ = true;
  if (anomaly_mode) find_anomaly(*this, targets_);
  run_read(targets_, keeps_all);
  kept_.clear();
}

const void* GraphState::evaluate(NodeId id, const char* action, Location where) {
  require_outside_cell(action, where);
  bindings_.check(id, Node::expired, action, where);
  compute(id);
  (*tape_)[id].set(Node::held);
  update_buffers();
  return (*tape_)[id].value;
}

void GraphState::check_differentiable(NodeId id, const char* action, Location where) {
  const Type& type = tape().type(id);
  if (type.shape.size() != 1 || !is_floating(type.dtype)) {
    fail_at(where, "{}: needs one floating element, not {} {}; take its sum or mean", action,
            type.dtype, type.shape);
  }
  if (!tracer_) bindings_.check(id, Node::tainted, action, where);
  mark_computed();
}

NodeId GraphState::master_of(NodeId id) const {
  if (tracer_ || !is_cast(*tape_, id)) return id;
  const Node& operand = (*tape_)[tape_->operands(id)[0]];
  if (!operand.has(Node::parameter)) return id;
  const ParameterBinding& binding = bindings_.all()[operand.operands];
  return binding.converted == id && binding.used_unconverted ? binding.node : id;
}

void GraphState::backward(NodeId loss, const Scope* only, Location where, RunObserver* observer) {
  require_outside_cell("backward", where);
  check_differentiable(loss, "backward", where);
  if (only) require_parameters(*only, "backward");
  // A gradient check's own pass is limited to its copies. Any other could reach real gradients.
  const auto is_copy = [&](const Parameter& parameter) {
    return std::ranges::any_of(
        substitutes, [&](const auto& pair) { return pair.second == &state_of(parameter); });
  };
  if (private_random && !(only && std::ranges::all_of(only->parameters(), is_copy))) {
    fail_at(where,
            "backward: the loss function of check_gradients must only return the loss; "
            "use grad() for a gradient that the loss depends on");
  }
  has_failed_ = true;
  if (anomaly_mode) find_backward_anomaly(*this, loss, only);
  BackwardLock lock(locked_models_, where);
  const Request& request = select_to_run([&](Selector & selector) -> auto& {
    return selector.backward(*tape_, loss, bindings_.all(), only, lock);
  });
  run(request, observer);
  for (ModelState* model : locked_models_) model->journal.note_backward(batch());
  note_touched_rows(request, only);
  (*tape_)[loss].set(Node::held);
  try {
    update_buffers();
  } catch (const Error& error) {
    // Only a kept value that the loss does not need is left to compute.
    fail_at(where,
            "backward: the gradients have been added, so do not call it again, but the running "
            "statistics wait for the next read: {}",
            error.what());
  }
}

/// The value is computed with the first request that needs it, or else just before an update.
void GraphState::keep(NodeId id, Location where) {
  require_outside_cell("keep", where);
  bindings_.check(id, Node::expired, "keep", where);
  hold(id);
}

void GraphState::hold(NodeId id) {
  Node& node = (*tape_)[id];
  if (!node.has(Node::held) && awaits_result(node)) {
    kept_.push_back(id);
    bindings_.listen();
  }
  node.set(Node::held);
}

void GraphState::before_update() {
  targets_.clear();
  compute_with_kept(true);
}

std::vector<LaunchNote> GraphState::preview(NodeId id, bool backward, Location where) {
  require_outside_cell("plan_to_dot", where);
  if (backward) check_differentiable(id, "plan_to_dot", where);
  bindings_.check(id, Node::expired, "plan_to_dot", where);
  BackwardLock lock(locked_models_, where);
  const Request& request = backward
                               ? selector().backward(*tape_, id, bindings_.all(), nullptr, lock)
                               : selector().read(*tape_, {&id, 1});
  return make_plan(*tape_, request, options_.passes, packed_weights_, true).notes;
}

PlanReport GraphState::report() const {
  PlanReport report = summary_ ? summary_->report() : PlanReport{};
  report.reused = reused_plan_;
  return report;
}

void GraphState::run(const Request& request, RunObserver* observer) try {
  const Recycler::Use recycling(recycler_);
  Timeline* timeline = state_of(context_.device()).timeline;
  if (std::exchange(profiled_, timeline != nullptr) != (timeline != nullptr)) plans_.clear();
  Executor* known = plans_.find(request);
  reused_plan_ = known != nullptr;
  if (known) {
    ++statistics_.plans_reused;
    return launch(*known, request, observer);
  }
  Passes passes = options_.passes;
  const bool is_kept = passes.plan_reuse && plans_.admits(request);
  passes.replay &= is_kept;
  Plan plan = timed_on_host(timeline, "planning", [&] {
    return make_plan(*tape_, request, passes, packed_weights_, profiled_);
  });
  ++statistics_.plans_built;
  tell(state_of(context_.device()).log(), LogLevel::debug, "planned {} kernels for {} of {} values",
       plan.launches.size(), request.is_backward() ? "a backward pass" : "a read",
       request.entries.size());
  if (is_kept) return launch(plans_.add(request, std::move(plan)), request, observer);
  Executor once(std::move(plan));
  launch(once, request, observer);
} catch (const std::bad_alloc&) {
  throw OutOfMemory(request.is_backward() ? "backward" : "read");
}

/// All memory is taken before any kernel runs, so a request that does not fit changes nothing.
void GraphState::launch(Executor& executor, const Request& request, RunObserver* observer) {
  const Plan& plan = executor.plan();

  if (const std::size_t late = late_results_.size() + plan.results.size();
      !marks_.empty() && late > late_results_.capacity()) {
    late_results_.reserve(2 * late);
  }

  // Rounded up, or each batch that is the largest so far would allocate.
  computed_.entries.reserve(std::bit_ceil(plan.computed.size()));
  bases_.reserve(std::bit_ceil(3 * memory_.size() + request.bindings.size()));

  const auto free_temporaries = [&] {
    for (const auto& memory : memory_) {
      memory->gradients.rewind(0);
      memory->scratch.rewind(0);
    }
  };
  const auto take = [&](Stack& stack, std::size_t bytes) {
    bases_.push_back(bytes > 0 ? stack.allocate(bytes) : nullptr);
  };
  for (std::size_t device = 0; device < memory_.size(); ++device) {
    memory_[device]->flush();
    positions_before_run_[device] = memory_[device]->values.position();
  }
  try {
    bases_.clear();
    for (std::size_t device = 0; device < memory_.size(); ++device) {
      GraphMemory& memory = *memory_[device];
      take(request.is_backward() ? memory.gradients : memory.scratch, plan.devices[device].frame);
      take(memory.values, plan.devices[device].results);
      take(memory.scratch, plan.devices[device].workspace);
    }
    bases_.insert(bases_.end(), request.bindings.begin(), request.bindings.end());
    if (executor.run(catalog_.devices(), bases_, options_.passes.replay, observer))
      ++statistics_.replays;
  } catch (...) {
    free_temporaries();
    for (std::size_t device = 0; device < memory_.size(); ++device) {
      memory_[device]->rewind(positions_before_run_[device]);
    }
    throw;
  }
  free_temporaries();
  note_effects(plan, request);
  has_failed_ = false;
}

void GraphState::mark_computed() noexcept {
  for (const EntryId entry : computed_.entries)
    (*tape_)[computed_.nodes[entry]].set(Node::worth_keeping | Node::has_run);
  computed_.entries.clear();
}

void GraphState::note_late_result(NodeId id) {
  if (!marks_.empty() && id < marks_.back().extent.nodes) {
    late_results_.push_back({id, memory_[tape_->type(id).device]->values.position()});
  }
}

void GraphState::note_effects(const Plan& plan, const Request& request) {
  Tape& tape = *tape_;
  for (const std::uint32_t entry : plan.gradients) {
    const ParameterBinding& binding = bindings_.all()[tape[request.nodes[entry]].operands];
    binding.parameter->has_gradient = true;
    binding.parameter->gradient_is_clear = false;
    binding.parameter->touched.all |= binding.used_whole;
  }
  computed_.entries.assign(plan.computed.begin(), plan.computed.end());
  computed_.nodes = request.nodes;
  for (const Plan::Result& result : plan.results) {
    const NodeId id = request.nodes[result.entry];
    note_late_result(id);
    tape[id].value = Executor::resolve(bases_, result.address);
    tape[id].set(Node::borrowed, false);
    tape[id].set(Node::channels_last, result.layout == Layout::channels_last);
  }
  summary_ = plan.summary;
  statistics_.nodes_evaluated += plan.computed.size();
  statistics_.nodes_differentiated += plan.differentiated;
  statistics_.kernels_run += plan.launches.size();
}

}  // namespace ebb::detail
