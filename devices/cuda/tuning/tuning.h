// Choosing among implementations of a primitive by timing them, and remembering the choice.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "devices/cuda/runtime/disk_cache.h"
#include "devices/cuda/runtime/recent_cache.h"
#include "devices/cuda/runtime/stream.h"

namespace ebb::detail::gpu {

struct Candidate {
  /// Kernels share whatever was costly to build, and keep it alive.
  std::function<std::unique_ptr<Kernel>()> make;
  /// If not, it wins only where it is 1.25 times as fast as every candidate that is.
  bool preferred = true;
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

  /// Gives the candidates, always in one order. It may leave out those after the first `needed`.
  using Proposer = std::function<Contest(std::size_t needed)>;

  /// `subject` names what else the candidates depend on besides the GPU and the key, such as a
  /// library's version. Timed choices are kept on disk under it, unless it is empty.
  explicit Tuner(Stream& stream, std::string subject = {})
      : stream_(stream), subject_(std::move(subject)) {}

  /// A kernel of the winner for `key`. If none is remembered, `propose` is called under the
  /// stream's lock. `scratch` is not, since a pool has a lock of its own.
  std::unique_ptr<Kernel> choose(const Key& key, const Scratch& scratch, const Proposer& propose);

 private:
  /// The index of the fastest candidate, or nothing if they could not be timed.
  std::optional<std::size_t> judge(const Contest& contest, const Scratch& scratch);
  std::string name_on_disk(const Key& key) const;

  Stream& stream_;
  std::string subject_;
  DiskCache disk_{subject_.empty() ? std::filesystem::path() : DiskCache::default_folder()};
  RecentCache<Key, Candidate> winners_{1024};
};

}  // namespace ebb::detail::gpu
