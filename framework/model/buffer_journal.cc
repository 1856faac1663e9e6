// Saving and restoring buffers. A buffer has no gradient, so that memory holds its earlier values.
#include "framework/model/buffer_journal.h"

#include <utility>

#include "framework/model/model_state.h"

namespace ebb::detail {

using JournalPhase = BufferJournal::Entry::Phase;

void BufferJournal::reserve(ParameterState& buffer) {
  buffer.gradient();
  if (!buffer.journal.is_listed) buffers_.push_back(&buffer);
  buffer.journal.is_listed = true;
}

std::byte* BufferJournal::keep_earlier(ParameterState& buffer, std::uint64_t round) noexcept {
  Entry& entry = buffer.journal;
  const bool is_same_round = std::exchange(entry.round, round) == round;
  if (entry.phase == JournalPhase::in_step) return nullptr;
  if (entry.phase == JournalPhase::recorded && is_same_round) return nullptr;
  entry.phase = JournalPhase::recorded;
  return buffer.gradient();
}

void BufferJournal::note_backward(std::uint64_t round) noexcept {
  backward_round_ = round;
  for (ParameterState* buffer : buffers_) {
    Entry& entry = buffer->journal;
    if (entry.round == round && entry.phase != JournalPhase::none)
      entry.phase = JournalPhase::in_step;
  }
}

void BufferJournal::include(const std::weak_ptr<ModelState>& other) {
  std::erase_if(included_,
                [&](const auto& one) { return one.expired() || one.lock() == other.lock(); });
  included_.push_back(other);
}

void BufferJournal::accept(const Scope* scope) noexcept {
  for (ParameterState* buffer : buffers_) {
    JournalPhase& phase = buffer->journal.phase;
    if (phase != JournalPhase::in_step) continue;
    phase = scope && contains(*scope, *buffer) ? JournalPhase::none : JournalPhase::passed;
  }
  while (!included_.empty()) {
    const std::shared_ptr<ModelState> other = included_.back().lock();
    included_.pop_back();
    if (other) other->journal.accept(scope);
  }
}

void BufferJournal::refuse(const Scope& scope) {
  for (ParameterState* buffer : buffers_) {
    Entry& entry = buffer->journal;
    const bool is_own = entry.phase == JournalPhase::passed && entry.round == backward_round_ &&
                        contains(scope, *buffer);
    if (entry.phase != JournalPhase::in_step && !is_own) continue;
    buffer->backend().copy(buffer->values(), buffer->gradient(), buffer->bytes());
    buffer->model->updated(*buffer);
    entry.phase = JournalPhase::none;
  }
  while (!included_.empty()) {
    const std::shared_ptr<ModelState> other = included_.back().lock();
    included_.pop_back();
    if (!other) continue;
    other->begin_update();
    other->journal.refuse(scope);
  }
}

}  // namespace ebb::detail
