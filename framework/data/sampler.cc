// Shuffling sample numbers in the same way on every replica, and dealing out each batch.
#include <ebb/sampler.h>
#include <ebb/sharded_vector.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "devices/base/fail.h"

namespace ebb {

Sampler::Sampler(Integer samples, const SamplerOptions& options, Integer rank, Integer replicas)
    : samples_(samples), rank_(rank), replicas_(replicas), options_(options) {
  if (samples < 0 || options.batch_size < 1) {
    detail::fail("Sampler: cannot divide {} samples into batches of {}", std::int64_t{samples},
                 std::int64_t{options.batch_size});
  }
  if (rank < 0 || rank >= replicas) {
    detail::fail("Sampler: there is no rank {} among {} replicas", std::int64_t{rank},
                 std::int64_t{replicas});
  }
}

std::vector<std::vector<std::size_t>> Sampler::batches(Integer epoch) const {
  std::vector<std::size_t> order(samples_);
  std::iota(order.begin(), order.end(), 0);
  if (options_.shuffle) {
    std::seed_seq seeds{options_.seed, options_.seed >> 32, static_cast<std::uint64_t>(epoch)};
    std::mt19937_64 random(seeds);
    // Not std::shuffle, whose order may differ between hosts with different libraries.
    for (std::size_t left = samples_; left > 1; --left)
      std::swap(order[left - 1], order[random() % left]);
  }
  std::vector<std::vector<std::size_t>> shares;
  const auto batch_size = static_cast<std::size_t>(options_.batch_size);
  if (options_.drop_last) order.resize(samples_ - samples_ % batch_size);
  for (std::span<const std::size_t> rest = order; !rest.empty();) {
    const std::size_t size = std::min(batch_size, rest.size());
    const ShardExtent own = ShardDistribution::even().extents(size, replicas_)[rank_];
    const auto share = rest.subspan(own.start, own.size);
    shares.emplace_back(share.begin(), share.end());
    rest = rest.subspan(size);
  }
  return shares;
}

}  // namespace ebb
