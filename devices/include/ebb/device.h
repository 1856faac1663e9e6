// A handle to one processor and its memory pools.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

namespace ebb {
namespace detail {
class DeviceState;
struct PrivateAccess;
}  // namespace detail

enum class Pool : std::uint8_t { values, gradients, parameters, scratch };

/// In bytes.
struct PoolUsage {
  std::size_t used = 0;      ///< handed out now
  std::size_t peak = 0;      ///< the most that `used` has been
  std::size_t reserved = 0;  ///< taken from the device, in use or not
};

/// Copies refer to the same device, and keep it alive. Get one from a Context.
class Device {
 public:
  // A move makes a copy, so that no handle is ever empty.
  Device(const Device&) = default;
  Device& operator=(const Device&) = default;

  /// "cpu" or "gpu:N"; for a logical device, "cpu:K" or "gpu:N.K".
  const std::string& name() const;
  bool is_gpu() const;
  PoolUsage usage(Pool pool) const;
  /// Waits until all work given to the device is done.
  void synchronize() const;
  /// Restarts the device's random numbers: those of initialisers, random nodes and random tensors.
  void reseed(std::uint64_t seed) const;

  bool operator==(const Device&) const = default;

 private:
  friend struct detail::PrivateAccess;
  explicit Device(std::shared_ptr<detail::DeviceState> state) : state_(std::move(state)) {}
  detail::DeviceState& state() const { return *state_; }

  std::shared_ptr<detail::DeviceState> state_;
};

}  // namespace ebb
