// A stack with checked marks.
#include <ebb/arena.h>

#include <bit>

#include "devices/base/fail.h"
#include "devices/memory/device_state.h"

namespace ebb {

struct Arena::State {
  State(const Device& owner, Pool pool)
      : device(owner), stack(detail::state_of(owner).pool(pool)) {}

  struct Level {
    std::size_t position;
    std::uint64_t serial;
  };

  Device device;
  detail::Stack stack;
  std::vector<Level> marks;  ///< the valid ones, outermost first
  std::uint64_t serials = 0;
};

Arena::Arena(const Device& device, Pool pool) : state_(std::make_shared<State>(device, pool)) {}

const Device& Arena::device() const { return state().device; }

void* Arena::allocate(std::size_t bytes, std::size_t alignment) {
  if (!std::has_single_bit(alignment) || alignment > 256) {
    detail::fail("Arena::allocate: the alignment {} is not a power of two up to 256", alignment);
  }
  return state().stack.allocate(bytes, alignment);
}

Arena::Mark Arena::mark() {
  auto& [device, stack, marks, serials] = state();
  // Marks at one position are one mark, so that a loop of mark and revert takes no memory.
  if (marks.empty() || marks.back().position != stack.position()) {
    marks.push_back({stack.position(), ++serials});
  }
  Mark mark;
  mark.arena_ = state_;
  mark.depth_ = marks.size() - 1;
  mark.serial_ = marks.back().serial;
  return mark;
}

void Arena::revert(const Mark& mark) {
  auto& [device, stack, marks, serials] = state();
  if (mark.arena_.owner_before(state_) || state_.owner_before(mark.arena_)) {
    detail::fail("Arena::revert: the mark is not from this arena");
  }
  if (mark.depth_ >= marks.size() || marks[mark.depth_].serial != mark.serial_) {
    detail::fail(
        "Arena::revert: the mark is no longer valid, since the arena was cleared or reverted to an "
        "earlier mark; take a new one");
  }
  marks.resize(mark.depth_ + 1);
  stack.rewind(marks.back().position);
}

void Arena::clear() {
  state().marks.clear();
  state().stack.rewind(0);
}

}  // namespace ebb
