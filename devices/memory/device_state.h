// What a Device handle refers to.
#pragma once

#include <ebb/device.h>

#include <atomic>
#include <memory>
#include <string>

#include "devices/base/philox.h"
#include "devices/base/private_access.h"
#include "devices/memory/memory_pool.h"
#include "devices/primitives/backend.h"

namespace ebb::detail {

class Timeline;

/// All that decides which random numbers a device draws next.
struct RandomState {
  std::uint64_t ordinal = 0, seed = 0;
  std::uint64_t streams = 0, fills = 0;  ///< drawn since it was seeded
};

class DeviceState {
 public:
  /// Devices with one seed draw the same random numbers only if they have the same `ordinal`.
  DeviceState(std::string name, std::unique_ptr<Backend> backend, std::uint64_t seed,
              const PoolSizes& start = {}, const PoolLimits& limits = {}, std::uint64_t ordinal = 0,
              Allocator allocator = {}, Log log = {});

  const std::string& name() const { return memory_.name; }
  const Log& log() const { return memory_.log; }
  Backend& backend() const { return *backend_; }
  MemoryPool& pool(Pool pool) const { return *memory_.pools[static_cast<std::size_t>(pool)]; }

  /// A stream that nothing has drawn from since the last reseed().
  RandomStream next_random_stream();
  /// Draws from the back end's generator, with the device's next seed in place of the fill's.
  void fill_random(RandomFill fill, void* to);
  void reseed(std::uint64_t seed) { resume_random({.seed = seed}); }
  RandomState random_state() const { return {ordinal_, seed_, sequence_, fills_}; }
  /// Keeps the device's own ordinal.
  void resume_random(const RandomState& state);
  /// Takes effect with the next reseed().
  void set_ordinal(std::uint64_t ordinal) { ordinal_ = ordinal; }

  /// Set while a profiler watches the device.
  Timeline* timeline = nullptr;
  /// Whether it is one of several replicas' devices, on which a model may never be whole.
  bool is_replica = false;

 private:
  std::unique_ptr<Backend> backend_;
  DeviceMemory memory_;
  std::uint64_t ordinal_;
  std::atomic<std::uint64_t> seed_ = 0, key_ = 0, sequence_ = 0, fills_ = 0;
};

/// Whether each can use the other's addresses: both are the CPU, or parts of one GPU.
bool share_memory(const DeviceState& a, const DeviceState& b);

/// Copies between any two devices, or within one.
void transfer(DeviceState& target, void* to, DeviceState& source, const void* from,
              std::size_t bytes);

}  // namespace ebb::detail
