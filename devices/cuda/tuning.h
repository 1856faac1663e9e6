// Choosing among implementations of a primitive by timing them, and remembering the choice.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "devices/cuda/recent_cache.h"
#include "devices/cuda/stream.h"

namespace ebb::detail::gpu {

struct Candidate {
  /// Kernels share whatever was costly to build, and keep it alive.
  std::function<std::unique_ptr<Kernel>()> make;
  bool deterministic = true;
};

struct Contest {
  /// At least one, the likeliest first. A lone candidate is not timed.
  std::vector<Candidate> candidates;
  DType dtype = DType::f32;
  std::vector<std::int64_t> operand_counts;  ///< in elements
};

class Tuner {
 public:
  /// Every field of a primitive.
  using Key = std::vector<std::int64_t>;

  explicit Tuner(Stream& stream) : stream_(stream) {}

  /// A kernel of the winner for `key`. If none is remembered, `propose` is called under the
  /// stream's lock. `scratch` is not, since a pool has a lock of its own.
  std::unique_ptr<Kernel> choose(const Key& key, const Scratch& scratch,
                                 const std::function<Contest()>& propose);

 private:
  std::size_t judge(const Contest& contest, const Scratch& scratch);

  Stream& stream_;
  RecentCache<Key, Candidate> winners_{1024};
};

/// Seconds for one run inside a CUDA graph, where the host's share of a launch does not count.
/// Infinite if the kernel cannot run or be recorded. Needs the stream's lock.
double time_kernel(Stream& stream, Kernel& kernel, void* const* operands, void* workspace);

}  // namespace ebb::detail::gpu
