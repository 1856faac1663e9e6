// ShardedVector's lock, and the calls that replace its storage only once the new one is whole.
#include "devices/base/forks.h"
#include "devices/memory/device_state.h"
#include "devices/sharding/sharded_storage.h"

namespace ebb::detail {

struct ShardedBytes::State {
  explicit State(ShardedStorage first) : storage(std::move(first)) {}

  std::vector<Device> devices() const {
    std::vector<Device> all;
    for (const ShardedStorage::Part& part : storage.parts()) all.push_back(part.device);
    return all;
  }
  ShardedStorage blank(std::size_t size) const {
    return {devices(), storage.element_bytes(), size, storage.distribution()};
  }
  /// `source` is another storage, or a ShardedStorage::Source.
  void replace(ShardedStorage next, const auto& source) {
    next.take(source, transfers);
    storage = std::move(next);
  }

  ShardedStorage storage;
  TransferCounts transfers;
  ForkSafeMutex mutex;  ///< for the calls that may come at once: const ones, and opening a shard
};

ShardedBytes::ShardedBytes(const std::vector<Device>& devices, std::size_t element_bytes,
                           std::size_t size, const ShardDistribution& distribution)
    : state_(std::make_shared<State>(ShardedStorage(devices, element_bytes, size, distribution))) {
  distribution.check_size(size);
}

ShardedBytes::ShardedBytes(const ShardedBytes& other) { *this = other; }

ShardedBytes& ShardedBytes::operator=(const ShardedBytes& other) {
  if (this == &other) return *this;
  State& source = other.state();
  const std::lock_guard lock(source.mutex);
  if (!state_) state_ = std::make_shared<State>(source.blank(0));
  state_->replace(state_->blank(source.storage.size()), source.storage);
  return *this;
}

std::size_t ShardedBytes::size() const { return state().storage.size(); }
std::vector<Device> ShardedBytes::devices() const { return state().devices(); }
std::size_t ShardedBytes::shard_count() const { return state().storage.parts().size(); }
ShardDistribution ShardedBytes::distribution() const { return state().storage.distribution(); }
ShardExtent ShardedBytes::extent(std::size_t shard) const {
  return state().storage.part(shard).extent;
}

AccessRights ShardedBytes::host_rights() const {
  const std::lock_guard lock(state().mutex);
  return state_->storage.host_rights();
}

AccessRights ShardedBytes::shard_rights(std::size_t shard) const {
  const std::lock_guard lock(state().mutex);
  return state_->storage.shard_rights(shard);
}

TransferCounts ShardedBytes::transfers() const {
  const std::lock_guard lock(state().mutex);
  return state_->transfers;
}

void* ShardedBytes::open_host(AccessRights rights) const {
  const std::lock_guard lock(state().mutex);
  return state_->storage.open_host(rights, state_->transfers);
}

Shard<std::byte> ShardedBytes::open_shard(std::size_t shard, AccessRights rights) const {
  const std::lock_guard lock(state().mutex);
  ShardedStorage& storage = state_->storage;
  std::byte* data = storage.open_shard(shard, rights, state_->transfers);
  const ShardedStorage::Part& part = storage.part(shard);
  return {part.extent, shard, part.device, {data, part.extent.size * storage.element_bytes()}};
}

void lend_shard(ShardedBytes& vector, std::size_t shard, std::byte* elements) {
  const std::lock_guard lock(vector.state().mutex);
  vector.state().storage.lend(shard, elements);
}

void ShardedBytes::reshard(const std::vector<Device>& devices,
                           const ShardDistribution& distribution) {
  distribution.check_size(size());
  ShardedStorage next(devices, state_->storage.element_bytes(), size(), distribution);
  if (next.has_layout_of(state_->storage)) return state_->storage.set_distribution(distribution);
  state_->replace(std::move(next), state_->storage);
}

void ShardedBytes::resize(std::size_t size) {
  if (size != this->size()) state_->replace(state_->blank(size), state_->storage);
}

void ShardedBytes::fill(const void* value) { state().storage.fill(value); }

void ShardedBytes::assign(const void* values, std::size_t size) {
  const auto* data = static_cast<const std::byte*>(values);
  state().replace(state().blank(size), ShardedStorage::Source{nullptr, data});
}

void ShardedBytes::scatter(const Device& source, const void* from, std::size_t size) {
  const auto* data = static_cast<const std::byte*>(from);
  state().replace(state().blank(size), ShardedStorage::Source{&source, data});
}

void ShardedBytes::gather(const Device& target, void* to) const {
  const std::lock_guard lock(state().mutex);
  state_->storage.fetch(0, size(), {&target, static_cast<std::byte*>(to)}, state_->transfers);
}

void ShardedBytes::run_on(const Device& device, const std::function<void()>& work) {
  state_of(device).backend().run_selected(work);
}

}  // namespace ebb::detail
