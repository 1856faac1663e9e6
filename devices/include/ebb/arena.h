// Device memory that is taken piece by piece and given back all at once.
#pragma once

#include <ebb/device.h>
#include <ebb/owned.h>

#include <cstddef>
#include <cstdint>

namespace ebb {

/// A lease of one of a device's pools, for one thread at a time. What it gives never moves.
/// Reverting keeps the memory for the next allocations; destruction returns it to the pool.
/// When an arena is moved, its marks follow the memory.
class Arena {
  struct State;

 public:
  /// A point to come back to, any number of times, until the arena is cleared or reverted to an
  /// earlier point.
  class Mark {
    friend Arena;
    std::weak_ptr<const State> arena_;
    std::size_t depth_ = 0;
    std::uint64_t serial_ = 0;
  };

  explicit Arena(const Device& device, Pool pool = Pool::scratch);

  const Device& device() const;

  /// Uninitialised device memory, never null. `alignment` is a power of two up to 256.
  void* allocate(std::size_t bytes, std::size_t alignment = 256);
  Mark mark();
  /// Frees what was allocated after the mark. A mark that is no longer valid is an error.
  void revert(const Mark& mark);
  /// Frees everything and ends all marks.
  void clear();

 private:
  State& state() const { return state_.of("Arena"); }

  detail::Owned<State> state_;
};

}  // namespace ebb
