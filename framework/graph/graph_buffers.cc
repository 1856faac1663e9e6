// How a graph updates buffers, such as running statistics: once each, in the order of recording.
#include <atomic>
#include <cstring>

#include "framework/graph/graph_state.h"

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
  add_buffer_update({buffer, handle_of(converted).index, weight, value.where});
}

void GraphState::increment(const Parameter& counter) {
  if (!private_random && !follower_of(state_of(counter))) add_buffer_update({counter, no_node});
}

void GraphState::add_buffer_update(const BufferUpdate& update) {
  ParameterState& buffer = state_of(update.buffer);
  if (buffer.model->buffer_updater != this) buffer.model->settle_buffers();
  // All room is taken now, since a backward pass must not fail once it has added its gradients.
  if (buffer_updates_.size() == buffer_updates_.capacity())
    buffer_updates_.reserve(2 * buffer_updates_.size() + 16);
  buffer_ranges_.reserve(buffer_updates_.capacity());
  buffer.model->journal.reserve(buffer, buffer_updates_.capacity());
  buffer_updates_.push_back(update);
  buffer.awaits_update = true;
  buffer.model->buffer_updater = this;
  has_failed_ = false;
}

void GraphState::drop_buffer_updates(std::size_t count) noexcept {
  for (; buffer_updates_.size() > count; buffer_updates_.pop_back()) {
    ParameterState& buffer = state_of(buffer_updates_.back().buffer);
    buffer.awaits_update = false;
    buffer.model->buffer_updater = nullptr;
  }
  for (const BufferUpdate& update : buffer_updates_) {
    state_of(update.buffer).awaits_update = true;
    state_of(update.buffer).model->buffer_updater = this;
  }
}

std::uint64_t GraphState::batch() {
  static std::atomic<std::uint64_t> last;
  if (batch_ == 0) batch_ = ++last;
  return batch_;
}

void GraphState::finish_buffer_updates() {
  if (has_failed_) drop_buffer_updates(0);
  update_buffers();
}

void GraphState::update_buffers() {
  if (buffer_updates_.empty()) return;
  const Location where = buffer_updates_[0].where;
  require_outside_cell("updating running statistics", where);
  // What was recorded with a buffer goes on seeing it as it was.
  bindings_.for_each_current([&](const ParameterBinding& binding) {
    if (binding.parameter->awaits_update) hold(binding.node);
  });
  before_update();
  has_failed_ = true;
  for (const BufferUpdate& update : buffer_updates_)
    state_of(update.buffer).model->call_listeners();

  apply_buffer_updates();
  drop_buffer_updates(0);
  has_failed_ = false;
}

/// Many updates are one kernel.
void GraphState::apply_buffer_updates() {
  const BufferUpdate* leader = nullptr;
  const auto run_gathered = [&] {
    if (buffer_ranges_.empty()) return;
    state_of(leader->buffer.device())
        .backend()
        .update({.rule = Update::Rule::track,
                 .dtype = leader->buffer.dtype(),
                 .learning_rate = leader->weight,
                 .ranges = buffer_ranges_});
    buffer_ranges_.clear();
  };
  buffer_ranges_.clear();
  for (const BufferUpdate& update : buffer_updates_) {
    ParameterState& buffer = state_of(update.buffer);
    buffer.model->updated(buffer);
    std::byte* earlier = buffer.model->journal.keep_earlier(buffer, batch());
    if (update.value == no_node) {
      if (earlier) std::memcpy(earlier, buffer.values(), buffer.bytes());
      ++*reinterpret_cast<std::int64_t*>(buffer.values());
      continue;
    }
    const bool is_gathered = buffer.place_in_kernel < buffer_ranges_.size() &&
                             buffer_ranges_[buffer.place_in_kernel].values == buffer.values();
    if (leader && (leader->weight != update.weight || leader->buffer.dtype() != buffer.dtype ||
                   leader->buffer.device() != buffer.device() || is_gathered)) {
      run_gathered();
    }
    leader = &update;
    buffer.place_in_kernel = buffer_ranges_.size();
    buffer_ranges_.push_back({.values = buffer.values(),
                              .gradient = (*tape_)[update.value].value,
                              .first = earlier,
                              .count = static_cast<std::int64_t>(buffer.count)});
  }
  run_gathered();
}

}  // namespace ebb::detail
