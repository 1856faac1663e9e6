// A device's state, its public handle, and copies between devices.
#include <ebb/device.h>

#include <algorithm>

#include "devices/memory/device_state.h"

namespace ebb {
namespace detail {

DeviceState::DeviceState(std::string name, std::unique_ptr<Backend> backend, std::uint64_t seed,
                         const PoolSizes& start, const PoolLimits& limits, std::uint64_t ordinal,
                         Allocator allocator, Log log)
    : backend_(std::move(backend)),
      memory_{std::move(name), *backend_, limits, std::move(allocator), std::move(log)},
      ordinal_(ordinal) {
  for (std::size_t i = 0; i < start.size(); ++i) {
    memory_.pools[i] = std::make_unique<MemoryPool>(memory_, static_cast<Pool>(i));
  }
  for (std::size_t i = 0; i < start.size(); ++i) memory_.pools[i]->prefill(start[i]);
  reseed(seed);
}

// Each device has one Philox key for its random streams, and another for each fill, which would
// otherwise repeat the streams' numbers. Large odd steps keep the keys of neighbouring seeds apart.
constexpr std::uint64_t key_spacing = 0x9E3779B97F4A7C15, fill_spacing = 0xA0761D6478BD642F;

RandomStream DeviceState::next_random_stream() { return {key_, sequence_++}; }

void DeviceState::fill_random(RandomFill fill, void* to) {
  // Each fill has its own key, so a checkpoint needs only their count to resume any generator.
  fill.seed = key_ + key_spacing + fills_++ * fill_spacing;
  backend_->fill_random(fill, to);
}

void DeviceState::resume_random(const RandomState& state) {
  seed_ = state.seed;
  key_ = state.seed + 2 * ordinal_ * key_spacing;
  sequence_ = state.streams;
  fills_ = state.fills;
}

bool share_memory(const DeviceState& a, const DeviceState& b) {
  if (a.backend().is_host() || b.backend().is_host())
    return a.backend().is_host() && b.backend().is_host();
  const auto card = [](std::string_view name) { return name.substr(0, name.find('.')); };
  return card(a.name()) == card(b.name());
}

void transfer(DeviceState& target, void* to, DeviceState& source, const void* from,
              std::size_t bytes) {
  if (bytes == 0) return;
  if (&target == &source) return target.backend().copy(to, from, bytes);
  if (source.backend().is_host()) return target.backend().upload(to, from, bytes);
  if (target.backend().is_host()) return source.backend().download(to, from, bytes);
  std::vector<std::byte> staging(std::min(bytes, std::size_t{16} << 20));
  for (std::size_t done = 0; done < bytes; done += staging.size()) {
    const std::size_t piece = std::min(staging.size(), bytes - done);
    source.backend().download(staging.data(), static_cast<const std::byte*>(from) + done, piece);
    target.backend().upload(static_cast<std::byte*>(to) + done, staging.data(), piece);
  }
}

}  // namespace detail

const std::string& Device::name() const { return state_->name(); }

bool Device::is_gpu() const { return !state_->backend().is_host(); }

PoolUsage Device::usage(Pool pool) const { return state_->pool(pool).usage(); }

void Device::synchronize() const { state_->backend().synchronize(); }

void Device::reseed(std::uint64_t seed) const { state_->reseed(seed); }

}  // namespace ebb
