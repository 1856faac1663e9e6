// A vector with a copy on the host and a shard on each of several devices.
#pragma once

#include <ebb/buffer.h>
#include <ebb/owned.h>

#include <functional>
#include <span>

namespace ebb {
namespace detail {
class ShardedBytes;
}

/// The elements that a shard holds, and those among them that it owns. Each element has one owner.
struct ShardExtent {
  std::size_t start = 0, size = 0;
  std::size_t owned_start = 0, owned_size = 0;
  bool operator==(const ShardExtent&) const = default;
};

/// How a vector of any size is divided among its devices, in their order.
class ShardDistribution {
 public:
  /// Blocks whose sizes differ by at most 1, the larger first.
  static ShardDistribution even() { return blocks(1); }
  /// As even as blocks can be that start at multiples of `granule`.
  static ShardDistribution blocks(std::size_t granule);
  /// Even blocks, each with copies of up to `overlap` elements before and after it.
  static ShardDistribution overlapping(std::size_t overlap);
  /// One start for each device, from 0 and never falling. The last shard takes the rest.
  static ShardDistribution offsets(std::vector<std::size_t> starts);
  /// Every device holds all. The owner is the one that was last written, at first the first.
  static ShardDistribution replicated();

  /// Offsets beyond `size` count as `size`.
  std::vector<ShardExtent> extents(std::size_t size, std::size_t shards) const;
  bool is_replicated() const { return replicated_; }

 private:
  friend class detail::ShardedBytes;
  ShardDistribution() = default;
  /// An error if an offset lies beyond `size`.
  void check_size(std::size_t size) const;

  std::size_t granule_ = 1, overlap_ = 0;
  std::vector<std::size_t> starts_;
  bool replicated_ = false;
};

/// What a side may do with no transfer: nothing (it is stale), read, or write (the other is stale).
/// A shard that has been opened to write still fetches its overlap anew, as that may be spoilt.
enum class AccessRights : std::uint8_t { none, read, write };

/// Counts of the contiguous pieces that have been moved.
struct TransferCounts {
  std::size_t uploads = 0, downloads = 0;
  std::size_t copies = 0;  ///< from a device to itself or another
  std::size_t bytes = 0;
  bool operator==(const TransferCounts&) const = default;
};

/// One device's part of a vector. `span` is in that device's memory.
template <class T>
struct Shard : ShardExtent {
  std::size_t index;
  Device device;
  std::span<T> span;
};

namespace detail {

/// The part of ShardedVector that does not depend on the element type. Sizes count elements.
class ShardedBytes {
 public:
  std::size_t size() const;
  std::vector<Device> devices() const;
  std::size_t shard_count() const;
  ShardDistribution distribution() const;
  /// Moves no data.
  ShardExtent extent(std::size_t shard) const;
  AccessRights host_rights() const;
  AccessRights shard_rights(std::size_t shard) const;
  TransferCounts transfers() const;
  void reshard(const ShardDistribution& distribution) { reshard(devices(), distribution); }
  void reshard(const std::vector<Device>& devices, const ShardDistribution& distribution);
  /// Keeps the elements that still fit and zeroes the new ones.
  void resize(std::size_t size);

 protected:
  ShardedBytes(const std::vector<Device>& devices, std::size_t element_bytes, std::size_t size,
               const ShardDistribution& distribution);
  ShardedBytes(const ShardedBytes& other);
  ShardedBytes(ShardedBytes&& other) noexcept = default;
  ShardedBytes& operator=(const ShardedBytes& other);
  ShardedBytes& operator=(ShardedBytes&& other) noexcept = default;

  void* open_host(AccessRights rights) const;
  Shard<std::byte> open_shard(std::size_t shard, AccessRights rights) const;
  void fill(const void* value);
  void assign(const void* values, std::size_t size);
  void scatter(const Device& source, const void* from, std::size_t size);
  void gather(const Device& target, void* to) const;

  static void run_on(const Device& device, const std::function<void()>& work);

 private:
  /// The shard's elements are those at that address on its device, which outlives the vector.
  friend void lend_shard(ShardedBytes& vector, std::size_t shard, std::byte* elements);
  struct State;
  State& state() const { return state_.of("ShardedVector"); }

  Owned<State> state_;
};

}  // namespace detail

/// Data moves only when a stale side is asked for, and memory is taken only then too. Non-const
/// access makes the other copies stale, and const access never does: use std::as_const to read.
///
/// Finish writing through a span before the next call that reads those elements elsewhere. Any
/// threads may use const methods at once, or write different shards if those do not overlap.
/// A call that throws leaves the elements as they were.
template <class T>
class ShardedVector : public detail::ShardedBytes {
  static_assert(std::is_trivially_copyable_v<T>, "a device copies elements as bytes");
  static_assert(!std::is_same_v<T, bool>, "std::vector<bool> is not an array; use std::uint8_t");
  static_assert(alignof(T) <= alignof(std::max_align_t));

 public:
  /// `size` elements whose bytes are zero.
  explicit ShardedVector(const std::vector<Device>& devices, std::size_t size = 0,
                         const ShardDistribution& distribution = ShardDistribution::even())
      : ShardedBytes(devices, sizeof(T), size, distribution) {}
  ShardedVector(const std::vector<Device>& devices, const std::vector<T>& values,
                const ShardDistribution& distribution = ShardDistribution::even())
      : ShardedVector(devices, values.size(), distribution) {
    *this = values;
  }
  ShardedVector(const std::vector<Device>& devices, std::initializer_list<T> values,
                const ShardDistribution& distribution = ShardDistribution::even())
      : ShardedVector(devices, std::vector<T>(values), distribution) {}

  // Copy assignment, from a vector of any distribution too, keeps this one's devices and
  // distribution. Moving takes the other's, after which that one can only be assigned to.
  ShardedVector& operator=(const std::vector<T>& values) {
    assign(values.data(), values.size());
    return *this;
  }
  ShardedVector& operator=(std::initializer_list<T> values) {
    assign(values.begin(), values.size());
    return *this;
  }

  bool empty() const { return size() == 0; }

  // Addresses stay the same until the vector is resharded, resized or assigned to.
  std::span<const T> host() const { return open_host<const T>(AccessRights::read); }
  std::span<T> host() { return open_host<T>(AccessRights::write); }
  /// What is written to elements that the shard does not own is lost.
  Shard<T> shard(std::size_t index) { return open_shard<T>(index, AccessRights::write); }
  Shard<const T> shard(std::size_t index) const {
    return open_shard<const T>(index, AccessRights::read);
  }

  /// Calls work(shard) for each shard that is not empty, with its device selected, and selects the
  /// caller's again. On a GPU it waits for the default stream, but for no other. Every shard holds
  /// the elements as they were before the call. Writing makes a replicated vector's last the owner.
  template <class Work>
  void for_each_shard(const Work& work) {
    visit_shards(*this, work);
  }
  template <class Work>
  void for_each_shard(const Work& work) const {
    visit_shards(*this, work);
  }

  /// Moves no data: each side is filled when it is next asked for.
  void fill(const T& value) { ShardedBytes::fill(&value); }

  /// Takes the size and the elements of a buffer on any device.
  template <class Allocator>
  void scatter(const Buffer<T, Allocator>& from) {
    ShardedBytes::scatter(from.device(), from.data(), from.size());
  }
  /// Gives a buffer on any device this size and these elements.
  template <class Allocator>
  void gather(Buffer<T, Allocator>& to) const {
    to.resize(size());
    ShardedBytes::gather(to.device(), to.data());
  }
  std::vector<T> to_vector() const {
    const std::span<const T> values = host();
    return {values.begin(), values.end()};
  }

 private:
  template <class Element>
  std::span<Element> open_host(AccessRights rights) const {
    return {static_cast<Element*>(ShardedBytes::open_host(rights)), size()};
  }
  template <class Element>
  Shard<Element> open_shard(std::size_t index, AccessRights rights) const {
    const Shard<std::byte> raw = ShardedBytes::open_shard(index, rights);
    return {raw, index, raw.device, {reinterpret_cast<Element*>(raw.span.data()), raw.size}};
  }
  static void visit_shards(auto& vector, const auto& work) {
    // All are opened first, or one would copy what the work has written to another.
    std::vector<decltype(vector.shard(0))> shards;
    for (std::size_t index = 0; index < vector.shard_count(); ++index) {
      if (vector.extent(index).size > 0) shards.push_back(vector.shard(index));
    }
    // Opening a replicated shard to write takes ownership from those before it.
    for (auto& shard : shards) static_cast<ShardExtent&>(shard) = vector.extent(shard.index);
    for (const auto& shard : shards) run_on(shard.device, [&] { work(shard); });
  }
};

}  // namespace ebb
