// Saving and restoring buffers. A buffer has no gradient, so that memory holds its earlier values.
#include "framework/model/buffer_journal.h"

#include <algorithm>
#include <utility>

#include "framework/model/model_state.h"

namespace ebb::detail {

namespace {

using JournalPhase = BufferJournal::Entry::Phase;

/// Repeats go only when the list is full, so that adding does not have to search it.
template <class Pointer>
void add_once(std::vector<Pointer>& list, const Pointer& added) {
  if (list.size() == list.capacity()) {
    std::erase_if(list, [](const Pointer& one) { return one.use_count() == 0; });
    std::ranges::sort(list, std::owner_less<>());
    const auto is_same = [](const Pointer& a, const Pointer& b) { return !a.owner_before(b); };
    list.erase(std::unique(list.begin(), list.end(), is_same), list.end());
    list.reserve(2 * list.size());
  }
  list.push_back(added);
}

}  // namespace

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
  // Those who followed the list before a step emptied it have no part in later rounds.
  if (included_->empty() && included_.use_count() > 1) included_ = std::make_shared<Models>();
  add_once(*included_, other);
}

void BufferJournal::follow(const BufferJournal& leader) {
  if (!followed_.empty() && followed_.back()->empty()) followed_.pop_back();
  add_once(followed_, leader.included_);
}

void BufferJournal::decide(const Scope* scope, bool is_refused) {
  const auto decide_all = [&](Models& models) {
    for (; !models.empty(); models.pop_back()) {
      const std::shared_ptr<ModelState> other = models.back().lock();
      if (!other || &other->journal == this) continue;
      if (is_refused) other->begin_update();
      other->journal.decide_own(scope, is_refused);
    }
  };
  decide_own(scope, is_refused);
  decide_all(*included_);
  for (; !followed_.empty(); followed_.pop_back()) decide_all(*followed_.back());
}

void BufferJournal::decide_own(const Scope* scope, bool is_refused) {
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
}

}  // namespace ebb::detail
