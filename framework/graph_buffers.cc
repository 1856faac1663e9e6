// How a graph updates buffers, such as running statistics: once each, in the order of recording.
#include <algorithm>

#include "framework/graph_state.h"

namespace ebb::detail {

void GraphState::blend_into(const Parameter& buffer, const Operand& value, double weight) {
  require_outside_cell("updating running statistics", value.where);
  // A gradient check records its loss many times, and must leave the model as it was.
  if (private_random || state_of(buffer).count == 0) return;
  if (follower_of(state_of(buffer))) {
    fail_at(value.where,
            "a graph that follows a publisher cannot update \"{}\"; call graph.set_training(false)",
            buffer.name());
  }
  // Kept before it is converted too, since only that much lies on the way to a loss.
  keep(handle_of(value).index, value.where);
  const Expr converted = to_device(cast(value, buffer.dtype()), buffer.device());
  keep(handle_of(converted).index, value.where);
  buffer_updates_.push_back({buffer, handle_of(converted).index, weight, tape_->size()});
  // Now, since a backward pass must not fail once it has added its gradients.
  buffer_ranges_.reserve(buffer_updates_.capacity());
}

void GraphState::increment(const Parameter& counter) {
  if (follower_of(state_of(counter))) return;
  if (!private_random) buffer_updates_.push_back({counter, no_node, 0, tape_->size()});
}

void GraphState::update_buffers(Location where) {
  // What was recorded with a buffer goes on seeing it as it was.
  for (const ParameterBinding& binding : bindings_.all()) {
    const ParameterState& bound = *binding.parameter;
    const auto is_target = [&](const BufferUpdate& update) {
      return &state_of(update.buffer) == &bound;
    };
    if (bound.is_buffer() && binding.version == bound.version &&
        std::ranges::any_of(buffer_updates_, is_target)) {
      keep(binding.node, where);
    }
  }
  before_update();
  for (const BufferUpdate& update : buffer_updates_) state_of(update.buffer).model->begin_update();

  apply_buffer_updates();
  buffer_updates_.clear();
}

/// A blend is a step of SGD with a rate of -weight and a decay of -1, so many are one kernel.
void GraphState::apply_buffer_updates() {
  const BufferUpdate* leader = nullptr;
  const auto run_gathered = [&] {
    if (buffer_ranges_.empty()) return;
    Update step;
    step.dtype = leader->buffer.dtype();
    step.learning_rate = -leader->weight;
    step.weight_decay = -1;
    step.ranges = buffer_ranges_;
    state_of(leader->buffer.device()).backend().update(step);
    buffer_ranges_.clear();
  };
  buffer_ranges_.clear();
  for (const BufferUpdate& update : buffer_updates_) {
    ParameterState& buffer = state_of(update.buffer);
    buffer.model->updated(buffer);
    if (update.value == no_node) {
      ++*reinterpret_cast<std::int64_t*>(buffer.values());
      continue;
    }
    const auto is_same = [&](const Update::Range& range) {
      return range.values == buffer.values();
    };
    if (leader && (leader->weight != update.weight || leader->buffer.dtype() != buffer.dtype ||
                   leader->buffer.device() != buffer.device() ||
                   std::ranges::any_of(buffer_ranges_, is_same))) {
      run_gathered();
    }
    leader = &update;
    Update::Range& range = buffer_ranges_.emplace_back();
    range.values = buffer.values();
    range.gradient = (*tape_)[update.value].value;
    range.count = static_cast<std::int64_t>(buffer.count);
  }
  run_gathered();
}

}  // namespace ebb::detail
