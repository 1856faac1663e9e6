// What a Device handle refers to.
#pragma once

#include <ebb/device.h>

#include <array>
#include <atomic>
#include <memory>
#include <string>

#include "devices/backend.h"
#include "devices/memory_pool.h"
#include "devices/philox.h"

namespace ebb::detail {

class DeviceState {
 public:
  DeviceState(std::string name, std::unique_ptr<Backend> backend, std::uint64_t seed,
              const PoolSizes& start = {}, const PoolLimits& limits = {});
  ~DeviceState();

  const std::string& name() const { return name_; }
  Backend& backend() const { return *backend_; }
  MemoryPool& pool(Pool pool) const { return *pools_[static_cast<std::size_t>(pool)]; }

  /// A stream that nothing has drawn from since the last reseed().
  RandomStream next_random_stream();
  void reseed(std::uint64_t seed);

 private:
  std::string name_;
  std::unique_ptr<Backend> backend_;
  std::array<std::unique_ptr<MemoryPool>, 4> pools_;
  std::atomic<std::uint64_t> seed_, sequence_;
};

/// Copies between any two devices, or within one.
void transfer(DeviceState& target, void* to, DeviceState& source, const void* from,
              std::size_t bytes);

}  // namespace ebb::detail
