// The part of a pool whose allocations are freed one by one.
#pragma once

#include <cstddef>
#include <vector>

#include "devices/base/forks.h"
#include "devices/memory/reservation.h"

namespace ebb::detail {

class MemoryPool;

/// First fit, with neighbouring gaps merged. Any thread may call any method.
class BlockHeap {
 public:
  explicit BlockHeap(MemoryPool& pool) : pool_(pool) {}

  /// Never null, and a multiple of 256. If it throws, nothing changes.
  std::byte* allocate(std::size_t bytes);
  /// `bytes` is what was asked for.
  void free(std::byte* data, std::size_t bytes) noexcept;

 private:
  struct Gap {
    std::size_t start, end;
  };
  struct Chunk {
    Reservation memory;
    std::vector<Gap> gaps;  ///< in order; the capacity exceeds `blocks`
    std::size_t blocks = 0;
  };

  std::byte* first_fit(std::size_t bytes, bool may_grow);
  /// Takes a block from the start of the gap at `index`.
  std::byte* carve(Chunk& chunk, std::size_t index, std::size_t bytes);

  MemoryPool& pool_;
  ForkSafeMutex mutex_;
  std::vector<Chunk> chunks_;
};

}  // namespace ebb::detail
