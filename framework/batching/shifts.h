// Cuts a request into *shifts*: runs of its samples, which are batched apart. The gradients of only
// one shift are then alive at a time.
#pragma once

#include "framework/batching/classes.h"

namespace ebb::detail {

/// For each of up to `count` shifts of about equal bytes: where it ends among the members.
List<std::size_t> find_shift_ends(const Catalog& catalog, const Entries& entries,
                                  const Classes& classes, std::uint32_t count);

}  // namespace ebb::detail
