// Saving and restoring buffers. A buffer has no gradient, so that memory holds its earlier values.
#include "framework/model/buffer_journal.h"

#include <algorithm>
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
    if (entry.round == round && entry.phase != JournalPhase::none &&
        entry.phase != JournalPhase::undone)
      entry.phase = JournalPhase::in_step;
  }
}

void BufferJournal::include(const std::weak_ptr<ModelState>& other) {
  // Repeats go only when the list is full, so that adding does not have to search it.
  if (included_.size() == included_.capacity()) {
    std::erase_if(included_, [](const auto& one) { return one.expired(); });
    std::ranges::sort(included_, std::owner_less<>());
    const auto is_same = [](const auto& a, const auto& b) { return !a.owner_before(b); };
    included_.erase(std::unique(included_.begin(), included_.end(), is_same), included_.end());
    included_.reserve(2 * included_.size());
  }
  included_.push_back(other);
}

void BufferJournal::decide(const Scope* scope, bool is_refused) {
  const JournalPhase verdict = is_refused ? JournalPhase::undone : JournalPhase::passed;
  for (ParameterState* buffer : buffers_) {
    Entry& entry = buffer->journal;
    const bool is_own = scope && contains(*scope, *buffer);
    const bool is_open = entry.round == backward_round_ && (entry.phase == JournalPhase::passed ||
                                                            entry.phase == JournalPhase::undone);
    if (entry.phase != JournalPhase::in_step && !(is_own && is_open)) continue;
    if (is_refused && !is_own) {
      if (!entry.updated.data()) entry.updated = Block(buffer->device(), buffer->bytes());
      buffer->backend().copy(entry.updated.data(), buffer->values(), buffer->bytes());
    }
    if (is_refused != (entry.phase == JournalPhase::undone)) {
      buffer->backend().copy(buffer->values(),
                             is_refused ? buffer->gradient() : entry.updated.data(),
                             buffer->bytes());
      buffer->model->updated(*buffer);
    }
    entry.phase = is_own ? JournalPhase::none : verdict;
    entry.round = backward_round_;
  }
  while (!included_.empty()) {
    const std::shared_ptr<ModelState> other = included_.back().lock();
    included_.pop_back();
    if (!other) continue;
    if (is_refused) other->begin_update();
    other->journal.decide(scope, is_refused);
  }
}

}  // namespace ebb::detail
