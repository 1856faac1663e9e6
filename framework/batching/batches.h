// Groups a request's ops into batches, and orders them.
#pragma once

#include "devices/loop.h"
#include "framework/batching/entries.h"

namespace ebb::detail {

struct Batch {
  std::uint32_t first = 0, count = 0;  ///< among the members
  /// Set for calls of one cell that feed each other. A level needs only earlier levels.
  std::vector<Loop::Level> levels;
};

/// Ops of one kind that did not all run as one batch.
struct BatchNote {
  EntryId example = 0;
  std::uint32_t ops = 0, batches = 0;
  const char* reason = nullptr;
};

struct Batches {
  explicit Batches(std::pmr::memory_resource* memory) : members(memory), original(memory) {}

  std::vector<Batch> all;             ///< each after those that it needs
  std::pmr::vector<EntryId> members;  ///< heads
  /// By entry: itself, or an earlier one with the same value. Only originals are members.
  std::pmr::vector<EntryId> original;
  std::vector<BatchNote> notes;
};

/// Also points the entries' operands at the originals.
Batches find_batches(const Catalog& catalog, Entries& entries);
/// Each op alone, in the request's order.
Batches no_batches(const Entries& entries);

}  // namespace ebb::detail
