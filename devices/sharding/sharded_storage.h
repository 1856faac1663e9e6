// The memory of a sharded vector, and which of its copies are current.
#pragma once

#include <ebb/sharded_vector.h>

#include "devices/memory/memory_pool.h"

namespace ebb::detail {

/// For one thread at a time. Positions and sizes count elements.
///
/// The elements that a shard owns are current on the host, on its device or on both; or, while they
/// all have the fill value, perhaps on neither.
class ShardedStorage {
 public:
  struct Part {
    Device device;
    ShardExtent extent;
    Block memory = {};
    bool on_host = false, on_device = false, filled = true;
    /// By owner: whether this part's copies of that one's elements are current.
    std::vector<bool> has_copy = {};
  };
  /// Where elements are, or go. Without a device it is the host copy, or a user's array.
  template <class Byte>
  struct Located {
    const Device* device;
    Byte* data;
  };
  using Place = Located<std::byte>;
  using Source = Located<const std::byte>;

  /// All zero, with no memory yet.
  ShardedStorage(const std::vector<Device>& devices, std::size_t element_bytes, std::size_t size,
                 const ShardDistribution& distribution);

  std::size_t size() const { return size_; }
  std::size_t element_bytes() const { return fill_.size(); }
  const ShardDistribution& distribution() const { return distribution_; }
  std::span<const Part> parts() const { return parts_; }
  const Part& part(std::size_t index) const;
  AccessRights host_rights() const;
  AccessRights shard_rights(std::size_t index) const;
  /// For one of the same size. Which shard owns a replicated vector makes no difference.
  bool has_layout_of(const ShardedStorage& other) const;
  /// For one that gives the present layout at the present size.
  void set_distribution(ShardDistribution distribution) { distribution_ = std::move(distribution); }

  std::byte* open_host(AccessRights rights, TransferCounts& transfers);
  std::byte* open_shard(std::size_t index, AccessRights rights, TransferCounts& transfers);
  void fill(const void* value);
  /// Copies a range from wherever it is current and nearest. Changes no rights.
  void fetch(std::size_t start, std::size_t count, Place to, TransferCounts& transfers) const;

  // These give a storage that has just been made its elements.
  void take(const ShardedStorage& source, TransferCounts& transfers);
  void take(Source source, TransferCounts& transfers);

 private:
  std::byte* host_memory();
  std::byte* device_memory(Part& part);
  void move(Place to, Source from, std::size_t count, TransferCounts& transfers) const;
  bool fill_is_zero() const;
  void spread_fill(Place to, std::size_t count) const;
  bool needs_copy(std::size_t index, std::size_t owner) const;
  void make_owner(std::size_t index);

  std::size_t size_;
  ShardDistribution distribution_;
  std::vector<std::byte> fill_, host_;
  std::vector<Part> parts_;
};

}  // namespace ebb::detail
