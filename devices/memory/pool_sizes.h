// Amounts of memory, as users write and read them.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace ebb::detail {

using PoolSizes = std::array<std::size_t, 4>;  ///< bytes, in the order of Pool

struct PoolLimits {
  std::optional<std::size_t> total = {};
  std::optional<PoolSizes> each = {};
};

/// Reads ContextOptions::memory. A total is split evenly.
PoolSizes parse_pool_sizes(std::string_view text);
/// Reads ContextOptions::memory_limit.
PoolLimits parse_pool_limits(std::string_view text);

/// "300 bytes", "512 MB", "1.2 GB", in powers of 1024.
std::string format_bytes(std::size_t bytes);

}  // namespace ebb::detail
