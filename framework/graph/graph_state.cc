// Reads, backward passes, marks and clearing.
#include "framework/graph/graph_state.h"

#include "devices/base/log.h"

namespace ebb::detail {

GraphState::GraphState(const Context& given_context, const GraphOptions& given_options)
    : context(given_context), options(given_options) {
  if (options.precision && !is_floating(*options.precision)) {
    fail("Graph: the precision must be a floating type, not {}", *options.precision);
  }
}

GraphState::~GraphState() {
  try {
    if (std::uncaught_exceptions() == 0) buffer_updates.settle(true);
  } catch (const std::exception& error) {
    tell(state_of(context.device()).log(), LogLevel::warning,
         "a graph was destroyed before it could update running statistics: {}", error.what());
  }
  bindings.clear();  // They would go on calling the runner.
}

void GraphState::check_readable(NodeId id, const char* action, Location where) {
  recorder.require_outside_cell(action, where);
  bindings.check(id, Node::expired, action, where);
}

const void* GraphState::evaluate(NodeId id, const char* action, Location where) {
  check_readable(id, action, where);
  runner.compute(id);
  (*tape)[id].set(Node::held);
  buffer_updates.apply();
  return (*tape)[id].value;
}

const void* GraphState::read(NodeId id, Location where) {
  recorder.require_outside_cell("read", where);
  recorder.note_read(id, where);
  samples.await(id);
  return evaluate(id, "read", where);
}

void GraphState::backward(NodeId loss, const Scope* only, Location where, RunObserver* observer) {
  recorder.require_outside_cell("backward", where);
  recorder.check_differentiable(loss, "backward", where);
  if (only) require_parameters(*only, "backward");
  for (const auto& overlay : recorder.overlays()) overlay->check_backward(only, where);
  BackwardLock lock(locked_models_, where);
  runner.backward(loss, only, lock, observer);
  (*tape)[loss].set(Node::held);
  try {
    buffer_updates.apply();
    buffer_updates.join_step(locked_models_);
  } catch (const Error& error) {
    // Only a kept value that the loss does not need is left to compute.
    fail_at(where,
            "backward: the gradients have been added, so do not call it again, but the running "
            "statistics wait for the next read: {}",
            error.what());
  }
}

std::vector<LaunchNote> GraphState::preview(NodeId id, bool backward, const char* action,
                                            Location where, std::string* stages) {
  recorder.require_outside_cell(action, where);
  if (backward) recorder.check_differentiable(id, action, where);
  check_readable(id, action, where);
  BackwardLock lock(locked_models_, where);
  return runner.preview(id, backward, lock, stages);
}

std::uint64_t GraphState::mark() {
  recorder.require_outside_cell("mark", {});
  if (!marks_.empty() && marks_.back().tape.nodes == tape->size()) return marks_.back().serial;
  values.mark(marks_.size());
  marks_.push_back(
      {++last_serial_, tape->mark(), bindings.all().size(), cells.traces.size(), catalog.extent()});
  return last_serial_;
}

bool GraphState::revert(std::uint64_t serial) {
  recorder.require_outside_cell("revert", {});
  samples.require_outside("revert", {});
  const auto mark = std::ranges::lower_bound(marks_, serial, {}, &Extent::serial);
  if (mark == marks_.end() || mark->serial != serial) return false;
  buffer_updates.settle(true);
  values.revert(static_cast<std::size_t>(mark - marks_.begin()));
  shrink_to(*mark);
  marks_.erase(mark + 1, marks_.end());
  return true;
}

void GraphState::keep_marks(std::size_t count) noexcept {
  marks_.resize(count);
  values.keep_marks(count);
}

void GraphState::clear() {
  recorder.require_outside_cell("clear", {});
  samples.require_outside("clear", {});
  buffer_updates.settle(true);
  values.clear();
  shrink_to(empty_);
  marks_.clear();
  bindings.clear();
  for (const auto& overlay : recorder.overlays()) overlay->end_step();
}

void GraphState::shrink_to(const Extent& extent) noexcept {
  const auto nodes = static_cast<NodeId>(extent.tape.nodes);
  runner.truncate(nodes);
  recorder.truncate(nodes);
  rows.truncate(nodes);
  tape->truncate(extent.tape);
  bindings.truncate(extent.bindings);
  buffer_updates.end_round();

  // What the caches have gained since then serves no node that is left.
  const bool is_full = catalog.overgrown(nodes);
  cells.traces.trim(extent.traces, is_full);
  if (!is_full || catalog.extent() == extent.catalog) return;
  runner.forget_plans();
  catalog.truncate(extent.catalog);
}

}  // namespace ebb::detail
