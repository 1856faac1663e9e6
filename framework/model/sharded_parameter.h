// What a fully sharded parameter has in place of memory of its own.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "devices/base/philox.h"

namespace ebb::detail {

class ShardGatherer;
class ReplicaState;

/// The elements of an array with a parameter's shape that this replica holds, on its device.
struct Share {
  std::byte* data = nullptr;
  std::size_t first = 0, count = 0;

  /// Those of them that lie in a range.
  Share within(std::size_t start, std::size_t size, std::size_t element_bytes) const {
    const std::size_t low = std::max(first, start), end = std::min(first + count, start + size);
    return low < end ? Share{data + (low - first) * element_bytes, low, end - low} : Share{};
  }
};

class ShardedParameter {
 public:
  /// What a plan may use of it. The last two are its values, rounded.
  enum class Form : std::uint8_t { values, gradient, bf16, f16 };
  static constexpr std::size_t form_count = 4;

  virtual ~ShardedParameter() = default;

  /// Of the values, whatever they hold, or of the sum of the replicas' gradients.
  virtual Share own(Form form) = 0;
  /// Gathers a range of the values, or of the mean gradient, into the device's memory.
  virtual void gather(Form form, std::size_t first, std::size_t count, std::byte* to) = 0;
  /// Call it before changing a share. It waits until every replica is about to make a change with
  /// that digest, so that none is still reading, and gives the first one's `stream`.
  virtual RandomStream begin_change(std::uint64_t digest, const RandomStream& stream = {}) = 0;
  virtual void drop_gradient() = 0;
  /// Call it before writing the mean of the replicas' gradients to own().
  virtual void expect_mean_gradient() = 0;
  virtual ShardGatherer& gatherer() = 0;
  virtual ReplicaState& replica() = 0;

  /// The address that a request has for it. The gatherer replaces that before the run.
  void* stand_in(Form form) { return &stand_ins_[static_cast<std::size_t>(form)]; }

 private:
  struct alignas(16) StandIn {};
  std::array<StandIn, form_count> stand_ins_;
};

}  // namespace ebb::detail
