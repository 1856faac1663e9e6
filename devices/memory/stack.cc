// The bump allocator over a chain of reservations.
#include <utility>

#include "devices/memory/memory_pool.h"

namespace ebb::detail {

Stack::~Stack() {
  rewind(0);
  // In reverse, so that the next stack, which takes the latest first, gets the same chain.
  for (; !segments_.empty(); segments_.pop_back()) {
    pool_.give_back(std::move(segments_.back().memory));
  }
}

void* Stack::allocate(std::size_t bytes, std::size_t alignment) {
  // Pages are multiples of any alignment, so this does not pass committed_.
  const std::size_t start = (offset_ + alignment - 1) & ~(alignment - 1);
  if (bytes >= committed_ - start) [[unlikely]]
    return allocate_slowly(bytes, start);
  pool_.charge(start + bytes - offset_);
  return take(start, bytes);
}

[[gnu::noinline]] void* Stack::allocate_slowly(std::size_t bytes, std::size_t start) {
  pool_.check_request(bytes);
  if (!segments_.empty() && start + bytes <= segments_[current_].memory.capacity()) {
    pool_.grow(segments_[current_].memory, start + bytes);
    enter(current_, offset_);
    pool_.charge(start + bytes - offset_);
    return take(start, bytes);
  }
  std::size_t next = segments_.empty() ? 0 : current_ + 1;
  while (next < segments_.size() && bytes > segments_[next].memory.capacity()) ++next;
  if (next == segments_.size()) {
    const std::size_t base =
        segments_.empty() ? 0 : segments_.back().base + segments_.back().memory.capacity();
    segments_.push_back({pool_.lease(bytes, next), base});
  }
  pool_.grow(segments_[next].memory, bytes);
  pool_.charge(bytes);
  segments_[current_].filled = offset_;
  enter(next, 0);
  return take(0, bytes);
}

void* Stack::take(std::size_t start, std::size_t bytes) noexcept {
  segments_[current_].memory.set_poisoned(start, bytes, false);
  offset_ = start + bytes;
  return data_ + start;
}

void Stack::enter(std::size_t segment, std::size_t offset) noexcept {
  current_ = segment;
  data_ = segments_[segment].memory.data();
  committed_ = segments_[segment].memory.committed();
  base_ = segments_[segment].base;
  offset_ = offset;
}

void Stack::rewind(std::size_t position) noexcept {
  if (position >= this->position()) return;
  segments_[current_].filled = offset_;
  std::size_t freed = 0;
  for (std::size_t index = current_;; --index) {
    Segment& segment = segments_[index];
    // A position on the border between two segments is the end of the earlier one.
    const std::size_t kept = position > segment.base ? position - segment.base : 0;
    const std::size_t filled = std::exchange(segment.filled, 0);
    segment.memory.set_poisoned(kept, filled - kept, true);
    freed += filled - kept;
    if (kept > 0 || index == 0) {
      enter(index, kept);
      break;
    }
  }
  pool_.refund(freed);
}

}  // namespace ebb::detail
