// The memory of a sharded vector. It tracks which copies are current, and refreshes stale ones.
#pragma once

#include <ebb/sharded_vector.h>

#include <algorithm>
#include <cstring>

#include "devices/base/fail.h"
#include "devices/memory/device_state.h"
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
    std::byte* data = nullptr;  ///< that block's, or memory that has been lent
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
                 const ShardDistribution& distribution)
      : size_(size), distribution_(distribution), fill_(element_bytes) {
    if (size > host_.max_size() / element_bytes) {
      fail("ShardedVector: {} elements of {} bytes are more than memory can hold", size,
           element_bytes);
    }
    for (const ShardExtent& extent : distribution.extents(size, devices.size())) {
      parts_.push_back({devices[parts_.size()], extent});
      parts_.back().has_copy.resize(devices.size());
    }
  }

  std::size_t size() const { return size_; }
  std::size_t element_bytes() const { return fill_.size(); }
  const ShardDistribution& distribution() const { return distribution_; }
  std::span<const Part> parts() const { return parts_; }
  const Part& part(std::size_t index) const {
    if (index >= parts_.size()) {
      fail("ShardedVector: there is no shard {}, only {} of them", index, parts_.size());
    }
    return parts_[index];
  }

  AccessRights host_rights() const {
    bool alone = size_ > 0;
    for (const Part& part : parts_) {
      if (part.extent.owned_size > 0 && !part.on_host) return AccessRights::none;
      alone &= !(part.extent.owned_size > 0 && (part.on_device || part.filled)) &&
               std::find(part.has_copy.begin(), part.has_copy.end(), true) == part.has_copy.end();
    }
    return alone ? AccessRights::write : AccessRights::read;
  }

  AccessRights shard_rights(std::size_t index) const {
    const Part& own = part(index);
    if (own.extent.owned_size > 0 && !own.on_device) return AccessRights::none;
    if (own.extent.owned_size > 0 && !own.on_host && !own.filled) return AccessRights::write;
    for (std::size_t owner = 0; owner < parts_.size(); ++owner) {
      if (needs_copy(index, owner)) return AccessRights::none;
    }
    return AccessRights::read;
  }

  /// `other` must have the same size. Which shard owns a replicated vector makes no difference.
  bool has_layout_of(const ShardedStorage& other) const {
    const bool replicated = distribution_.is_replicated() && other.distribution_.is_replicated();
    return std::ranges::equal(parts_, other.parts_, [&](const Part& a, const Part& b) {
      return a.device == b.device && (replicated || a.extent == b.extent);
    });
  }

  /// `distribution` must give the present layout at the present size.
  void set_distribution(ShardDistribution distribution) { distribution_ = std::move(distribution); }

  std::byte* open_host(AccessRights rights, TransferCounts& transfers) {
    std::byte* data = host_memory();
    for (Part& part : parts_) {
      const ShardExtent& extent = part.extent;
      if (part.on_host) continue;
      fetch(extent.owned_start, extent.owned_size,
            {nullptr, data + extent.owned_start * element_bytes()}, transfers);
      part.on_host = true;
    }
    if (rights != AccessRights::write) return data;
    for (Part& part : parts_) {
      part.on_device = part.filled = false;
      part.has_copy.assign(parts_.size(), false);
    }
    return data;
  }

  std::byte* open_shard(std::size_t index, AccessRights rights, TransferCounts& transfers) {
    const ShardExtent extent = part(index).extent;
    if (extent.size == 0) return nullptr;
    Part& own = parts_[index];
    std::byte* data = device_memory(own);
    const auto load = [&](ElementRun run) {
      fetch(run.start, run.size, {&own.device, data + (run.start - extent.start) * element_bytes()},
            transfers);
    };
    if (!own.on_device && extent.owned_size > 0) {
      load({extent.start, extent.size});
      own.on_device = true;
    } else {
      for (std::size_t owner = 0; owner < parts_.size(); ++owner) {
        if (needs_copy(index, owner))
          load(owned_within(parts_[owner].extent, extent.start, extent.size));
      }
    }
    // The caller's own work, on a queue of its own, must find the elements there.
    own.device.synchronize();

    // A writer may also scribble on its copies, or hold the owners' spans and write to them later.
    own.has_copy.assign(parts_.size(), rights != AccessRights::write);
    own.has_copy[index] = false;
    if (rights != AccessRights::write) return data;
    if (distribution_.is_replicated()) make_owner(index);
    own.on_host = own.filled = false;
    for (Part& other : parts_) other.has_copy[index] = false;
    return data;
  }

  void lend(std::size_t index, std::byte* elements) {
    Part& own = parts_[index];
    own.data = elements;
    own.on_device = true;
    own.on_host = own.filled = false;
  }

  void fill(const void* value) {
    std::memcpy(fill_.data(), value, fill_.size());
    for (Part& part : parts_) {
      part.on_host = part.on_device = false;
      part.filled = true;
      part.has_copy.assign(parts_.size(), false);
    }
  }

  /// Copies a range from wherever it is current and nearest. Changes no rights.
  void fetch(std::size_t start, std::size_t count, Place to, TransferCounts& transfers) const {
    // Neighbours that both come from the host travel as one piece.
    ElementRun pending{start, 0};
    const auto target = [&](std::size_t first) {
      return Place{to.device, to.data + (first - start) * element_bytes()};
    };
    const auto flush = [&] {
      if (pending.size == 0) return;
      const std::byte* from = host_.data() + pending.start * element_bytes();
      move(target(pending.start), {nullptr, from}, std::exchange(pending.size, 0), transfers);
    };
    for (const Part& owner : parts_) {
      const ElementRun run = owned_within(owner.extent, start, count);
      if (run.size == 0) continue;
      if (!owner.filled && owner.on_host &&
          !(owner.on_device && to.device && *to.device == owner.device)) {
        if (pending.size == 0) pending.start = run.start;
        pending.size += run.size;
        continue;
      }
      flush();
      if (!owner.filled) {
        std::byte* from = owner.data + (run.start - owner.extent.start) * element_bytes();
        move(target(run.start), {&owner.device, from}, run.size, transfers);
      } else {
        spread_fill(target(run.start), run.size);
      }
    }
    flush();
  }

  // These two copy the elements into a newly made storage.
  void take(const ShardedStorage& source, TransferCounts& transfers) {
    const std::size_t kept = std::min(size_, source.size_);
    bool on_host = false, device_only = false;
    for (const Part& part : source.parts_) {
      if (owned_within(part.extent, 0, kept).size == 0 || part.filled) continue;
      on_host |= part.on_host;
      device_only |= part.on_device && !part.on_host;
    }
    if (kept == 0) return;
    if (!on_host && !device_only && (kept == size_ || source.fill_is_zero()))
      return fill(source.fill_.data());
    if (!device_only) {
      source.fetch(0, kept, {nullptr, host_memory()}, transfers);
      for (Part& part : parts_) {
        part.on_host = true;
        part.filled = false;
      }
      return;
    }
    for (Part& part : parts_) {
      const ShardExtent& extent = part.extent;
      const std::size_t count = owned_within(extent, 0, kept).size;
      if (count == 0) continue;
      std::byte* owned =
          device_memory(part) + (extent.owned_start - extent.start) * element_bytes();
      source.fetch(extent.owned_start, count, {&part.device, owned}, transfers);
      zero_bytes(part.device, owned + count * element_bytes(),
                 (extent.owned_size - count) * element_bytes());
      part.on_device = true;
      part.filled = false;
    }
  }

  void take(Source source, TransferCounts& transfers) {
    if (!source.device) move({nullptr, host_memory()}, source, size_, transfers);
    for (Part& part : parts_) {
      const ShardExtent& extent = part.extent;
      (source.device ? part.on_device : part.on_host) = true;
      part.filled = false;
      if (!source.device || extent.owned_size == 0) continue;
      move({&part.device,
            device_memory(part) + (extent.owned_start - extent.start) * element_bytes()},
           {source.device, source.data + extent.owned_start * element_bytes()}, extent.owned_size,
           transfers);
    }
  }

 private:
  struct ElementRun {
    std::size_t start, size;
  };

  /// Those elements of a range that a shard owns.
  static ElementRun owned_within(const ShardExtent& owner, std::size_t start, std::size_t size) {
    const std::size_t first = std::max(start, owner.owned_start);
    const std::size_t end = std::min(start + size, owner.owned_start + owner.owned_size);
    return {first, end > first ? end - first : 0};
  }

  std::byte* host_memory() {
    try {
      host_.resize(size_ * element_bytes());
    } catch (const std::bad_alloc&) {
      fail("ShardedVector: the host has no room for {}", format_bytes(size_ * element_bytes()));
    }
    return host_.data();
  }

  std::byte* device_memory(Part& part) {
    if (part.data || part.extent.size == 0) return part.data;
    part.memory = Block(part.device, part.extent.size * element_bytes());
    return part.data = part.memory.data();
  }

  void move(Place to, Source from, std::size_t count, TransferCounts& transfers) const {
    const std::size_t bytes = count * element_bytes();
    if (bytes == 0) return;
    if (!to.device && !from.device) {
      std::memcpy(to.data, from.data, bytes);
      return;
    }
    // The caller's kernels on a span may still be in a GPU's default stream.
    for (const Device* device : {from.device, to.device}) {
      if (device) state_of(*device).backend().run_selected([] {});
    }
    if (!to.device) {
      download_bytes(*from.device, to.data, from.data, bytes);
      ++transfers.downloads;
    } else if (!from.device) {
      upload_bytes(*to.device, to.data, from.data, bytes);
      ++transfers.uploads;
    } else {
      copy_bytes(*to.device, to.data, *from.device, from.data, bytes);
      ++transfers.copies;
    }
    transfers.bytes += bytes;
  }

  bool fill_is_zero() const { return std::ranges::count(fill_, std::byte{}) == std::ssize(fill_); }

  /// Writes the fill value once, and then doubles what is written until there are `count`.
  void spread_fill(Place to, std::size_t count) const {
    const std::size_t bytes = count * element_bytes();
    if (to.device && fill_is_zero()) return zero_bytes(*to.device, to.data, bytes);
    TransferCounts uncounted;
    move(to, {nullptr, fill_.data()}, 1, uncounted);
    for (std::size_t done = 1; done < count; done *= 2) {
      move({to.device, to.data + done * element_bytes()}, {to.device, to.data},
           std::min(done, count - done), uncounted);
    }
  }

  bool needs_copy(std::size_t index, std::size_t owner) const {
    const Part& part = parts_[index];
    return owner != index && !part.has_copy[owner] &&
           owned_within(parts_[owner].extent, part.extent.start, part.extent.size).size > 0;
  }

  void make_owner(std::size_t index) {
    for (Part& part : parts_) {
      const bool owns = &part == &parts_[index];
      part.extent.owned_start = owns ? 0 : size_;
      part.extent.owned_size = owns ? size_ : 0;
      part.on_device = owns;
      part.has_copy.assign(parts_.size(), false);
    }
  }

  std::size_t size_;
  ShardDistribution distribution_;
  std::vector<std::byte> fill_, host_;
  std::vector<Part> parts_;
};

}  // namespace ebb::detail
