// Updates of buffers, such as running statistics.
#include "framework/graph/buffer_updates.h"

#include <atomic>
#include <cstring>

namespace ebb::detail {

void BufferUpdates::add(const Pending& update) {
  ParameterState& buffer = state_of(update.buffer);
  if (buffer.model->buffer_updater != this) buffer.model->settle_buffers(true);
  // All memory is taken now, since a backward pass must not fail once it has added its gradients.
  if (pending_.size() == pending_.capacity()) pending_.reserve(2 * pending_.size() + 16);
  ranges_.reserve(pending_.capacity());
  buffer.model->journal.reserve(buffer);
  if (buffer.model->journal.listed_round != round())
    models_.push_back(buffer.model->weak_from_this());
  buffer.model->journal.listed_round = round();
  pending_.push_back(update);
  buffer.awaits_update = true;
  buffer.model->buffer_updater = this;
  runner_.history.has_failed = false;
}

void BufferUpdates::truncate(std::size_t count) noexcept {
  for (; pending_.size() > count; pending_.pop_back()) {
    ParameterState& buffer = state_of(pending_.back().buffer);
    buffer.awaits_update = false;
    buffer.model->buffer_updater = nullptr;
  }
  for (const Pending& update : pending_) {
    state_of(update.buffer).awaits_update = true;
    state_of(update.buffer).model->buffer_updater = this;
  }
}

std::uint64_t BufferUpdates::round() {
  static std::atomic<std::uint64_t> last;
  if (round_ == 0) round_ = ++last;
  return round_;
}

void BufferUpdates::join_step(std::span<ModelState* const> trained) {
  for (const std::weak_ptr<ModelState>& model : models_) {
    const std::shared_ptr<ModelState> updated = model.lock();
    if (!updated) continue;
    updated->journal.note_backward(round());
    if (trained.size() > 1 || (trained.size() == 1 && trained[0] != updated.get()))
      trained[0]->journal.include(model);
  }
  for (ModelState* model : trained) {
    model->journal.note_backward(round());
    if (model != trained[0] && !models_.empty()) model->journal.follow(trained[0]->journal);
  }
}

/// A second failure is not reported, so that the model can still be saved and the graph cleared.
void BufferUpdates::settle(bool for_good) {
  const bool has_failed = runner_.history.has_failed;
  try {
    apply();
  } catch (const Error&) {
    if (!has_failed || tape_.is_suspended()) throw;
    if (for_good) truncate(0);
  }
}

void BufferUpdates::apply() {
  if (pending_.empty() || is_paused) return;
  if (tape_.is_suspended()) refuse_in_cell("updating running statistics", pending_[0].where);
  // What was recorded with a buffer goes on seeing it as it was.
  for (const Pending& update : pending_) {
    if (const auto* binding = bindings_.find(state_of(update.buffer))) runner_.hold(binding->node);
  }
  runner_.compute_held();
  runner_.history.has_failed = true;
  for (const Pending& update : pending_) state_of(update.buffer).model->call_listeners();

  launch();
  truncate(0);
  runner_.history.has_failed = false;
}

/// Many updates are one kernel.
void BufferUpdates::launch() {
  const Pending* leader = nullptr;
  const auto run_gathered = [&] {
    if (ranges_.empty()) return;
    state_of(leader->buffer.device())
        .backend()
        .update({.rule = Update::Rule::track,
                 .dtype = leader->buffer.dtype(),
                 .learning_rate = leader->weight,
                 .ranges = ranges_});
    ranges_.clear();
  };
  ranges_.clear();
  for (const Pending& update : pending_) {
    ParameterState& buffer = state_of(update.buffer);
    buffer.model->updated(buffer);
    std::byte* earlier = BufferJournal::keep_earlier(buffer, round());
    if (update.value == no_node) {
      if (earlier) std::memcpy(earlier, buffer.values(), buffer.bytes());
      ++*reinterpret_cast<std::int64_t*>(buffer.values());
      continue;
    }
    const bool is_gathered = buffer.place_in_kernel < ranges_.size() &&
                             ranges_[buffer.place_in_kernel].values == buffer.values();
    if (leader && (leader->weight != update.weight || leader->buffer.dtype() != buffer.dtype ||
                   leader->buffer.device() != buffer.device() || is_gathered)) {
      run_gathered();
    }
    leader = &update;
    buffer.place_in_kernel = ranges_.size();
    ranges_.push_back({.values = buffer.values(),
                       .gradient = tape_[update.value].value,
                       .first = earlier,
                       .count = static_cast<std::int64_t>(buffer.count)});
  }
  run_gathered();
}

}  // namespace ebb::detail
