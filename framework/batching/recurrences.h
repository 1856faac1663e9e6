// Finds runs of batches that repeat the same steps, level after level, and makes each a loop.
#pragma once

#include "framework/batching/batches.h"

namespace ebb::detail {

inline constexpr std::uint32_t no_group = ~std::uint32_t{0};

struct GroupedOps {
  const Catalog& catalog;
  const Entries& entries;
  const Classes& classes;
  std::span<const std::uint32_t> group_of;   ///< by entry; no_group for leaves and repeats
  std::span<const std::uint32_t> positions;  ///< by group: its place among the batches
};

/// Replaces the batches of each recurrence by its stages.
void join_recurrences(const GroupedOps& ops, Batches& batches);

}  // namespace ebb::detail
