// Dividing a vector's elements among shards.
#include <ebb/sharded_vector.h>

#include <algorithm>

#include "devices/base/fail.h"

namespace ebb {

ShardDistribution ShardDistribution::blocks(std::size_t granule) {
  if (granule == 0) detail::fail("ShardDistribution::blocks: the granule must be at least 1");
  ShardDistribution distribution;
  distribution.granule_ = granule;
  return distribution;
}

ShardDistribution ShardDistribution::overlapping(std::size_t overlap) {
  ShardDistribution distribution;
  distribution.overlap_ = overlap;
  return distribution;
}

ShardDistribution ShardDistribution::offsets(std::vector<std::size_t> starts) {
  if (starts.empty() || starts[0] != 0 || !std::ranges::is_sorted(starts)) {
    detail::fail("ShardDistribution::offsets: the starts must begin with 0 and never fall");
  }
  ShardDistribution distribution;
  distribution.starts_ = std::move(starts);
  return distribution;
}

ShardDistribution ShardDistribution::replicated() {
  ShardDistribution distribution;
  distribution.replicated_ = true;
  return distribution;
}

void ShardDistribution::check_size(std::size_t size) const {
  if (starts_.empty() || starts_.back() <= size) return;
  detail::fail("ShardDistribution::offsets: a shard starts at {}, but there are only {} elements",
               starts_.back(), size);
}

std::vector<ShardExtent> ShardDistribution::extents(std::size_t size, std::size_t shards) const {
  if (shards == 0) detail::fail("ShardedVector: needs at least one device");
  if (!starts_.empty() && starts_.size() != shards) {
    detail::fail("ShardDistribution::offsets: {} starts for {} devices; give one for each",
                 starts_.size(), shards);
  }
  const std::size_t granules = size / granule_ + (size % granule_ != 0 ? 1 : 0);
  const auto start = [&](std::size_t shard) {
    if (shard == shards || (replicated_ && shard > 0)) return size;
    if (!starts_.empty()) return std::min(starts_[shard], size);
    const std::size_t before = shard * (granules / shards) + std::min(shard, granules % shards);
    return before < granules ? before * granule_ : size;
  };
  std::vector<ShardExtent> extents;
  for (std::size_t shard = 0; shard < shards; ++shard) {
    const std::size_t first = start(shard), end = start(shard + 1);
    const std::size_t overlap = replicated_ ? size : first == end ? 0 : overlap_;
    const std::size_t before = std::min(overlap, first), after = std::min(overlap, size - end);
    extents.push_back({first - before, before + (end - first) + after, first, end - first});
  }
  return extents;
}

}  // namespace ebb
