// A buffer has no gradient, so that memory holds its earlier values.
#include "framework/model/buffer_journal.h"

#include "framework/model/model_state.h"

namespace ebb::detail {

void BufferJournal::reserve(ParameterState& buffer, std::size_t count) {
  buffer.gradient();
  if (changed_.capacity() < changed_.size() + count)
    changed_.reserve(2 * (changed_.size() + count));
}

void BufferJournal::enter(std::uint64_t batch) noexcept {
  if (std::exchange(batch_, batch) != batch && !is_step_) accept();
}

std::byte* BufferJournal::keep_earlier(ParameterState& buffer, std::uint64_t batch) noexcept {
  enter(batch);
  if (std::exchange(buffer.is_in_journal, true)) return nullptr;
  changed_.push_back(&buffer);
  return buffer.gradient();
}

void BufferJournal::note_backward(std::uint64_t batch) noexcept {
  enter(batch);
  is_step_ = true;
}

void BufferJournal::accept() noexcept {
  for (ParameterState* buffer : changed_) buffer->is_in_journal = false;
  changed_.clear();
  is_step_ = false;
}

void BufferJournal::refuse() {
  if (!is_step_) return;
  for (ParameterState* buffer : changed_) {
    state_of(buffer->device())
        .backend()
        .copy(buffer->values(), buffer->gradient(), buffer->bytes());
    buffer->model->updated(*buffer);
  }
  accept();
}

}  // namespace ebb::detail
