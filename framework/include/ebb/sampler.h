// Batches of sample numbers, divided among replicas.
#pragma once

#include <ebb/shape.h>

#include <cstdint>
#include <vector>

namespace ebb {

struct SamplerOptions {
  /// Of all replicas together, so that their number does not change what is learnt.
  Integer batch_size = 1;
  bool shuffle = true;
  /// Leaves out a last batch that is smaller than `batch_size`.
  bool drop_last = false;
  std::uint64_t seed = 0;
};

class Sampler {
 public:
  /// For the numbers below `samples`, as one of `replicas`. Replica::sampler fills in the last two.
  explicit Sampler(Integer samples, const SamplerOptions& options = {}, Integer rank = 0,
                   Integer replicas = 1);

  /// This replica's share of each batch of an epoch. No sample is repeated. All replicas get the
  /// same number of shares, so those of a batch with fewer samples than replicas may be empty.
  std::vector<std::vector<std::size_t>> batches(Integer epoch) const;

 private:
  std::size_t samples_, rank_, replicas_;
  SamplerOptions options_;
};

}  // namespace ebb
