// One of a device's four pools, and the two ways to take memory from it.
#pragma once

#include <ebb/device.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "devices/base/forks.h"
#include "devices/memory/block_heap.h"
#include "devices/memory/pool_sizes.h"
#include "devices/memory/reservation.h"

namespace ebb::detail {

/// What the pools of one device share.
struct DeviceMemory {
  std::string name;
  Backend& backend;
  PoolLimits limits;
  Allocator allocator = {};
  Log log = {};
  std::atomic<std::size_t> used = 0;  ///< counted only under a total limit
  std::array<std::unique_ptr<MemoryPool>, 4> pools = {};
};

/// Lends reservations to stacks and blocks, keeps those that come back, and counts what is in use.
/// Any thread may call any method.
class MemoryPool {
 public:
  MemoryPool(DeviceMemory& device, Pool kind);

  PoolUsage usage() const;
  Backend& backend() const { return device_.backend; }
  BlockHeap& blocks() { return blocks_; }
  /// Commits memory ahead of its first use.
  void prefill(std::size_t bytes);

  /// Throws if `bytes` more would pass a limit, or fit in no machine.
  void check_request(std::size_t bytes) const;
  /// Counts `bytes` as used, or throws if that would pass a limit.
  void charge(std::size_t bytes);
  bool is_limited() const { return limited_; }
  void refund(std::size_t bytes) noexcept;

  /// A reservation with at least `bytes` committed. `held` is how many the caller already has: the
  /// more, the larger this one's capacity.
  Reservation lease(std::size_t bytes, std::size_t held);
  /// Commits the first `end` bytes or more, or throws with nothing changed.
  void grow(Reservation& reservation, std::size_t end);
  void give_back(Reservation reservation) noexcept;

 private:
  static constexpr std::size_t max_idle = 16;

  Reservation take_idle(std::size_t bytes);
  Reservation take_excess() noexcept;
  Reservation reserve(std::size_t bytes, std::size_t held);
  Reservation borrow(std::size_t bytes, std::size_t held);
  void note_growth(std::size_t bytes) const noexcept;
  void release_all_idle();
  [[noreturn]] void over_limit(std::size_t bytes, bool total) const;
  [[noreturn]] void exhausted(std::size_t bytes) const;

  DeviceMemory& device_;
  Pool kind_;
  std::size_t limit_;
  bool limited_;
  std::size_t prefilled_ = 0;
  std::atomic<std::size_t> used_ = 0, peak_ = 0, reserved_ = 0;
  ForkSafeMutex idle_mutex_;       ///< never held across a call to the back end
  std::vector<Reservation> idle_;  ///< oldest first
  BlockHeap blocks_;
};

/// A bump allocator leased from a pool, for one thread at a time. What it gives never moves, and
/// it keeps its memory when it rewinds. It must not outlive its device.
class Stack {
 public:
  explicit Stack(MemoryPool& pool) : pool_(pool) {}
  ~Stack();
  Stack(const Stack&) = delete;
  Stack& operator=(const Stack&) = delete;

  /// Never null. Takes no lock and makes no system call unless the stack must grow. If that fails,
  /// or would pass a limit, it throws and nothing changes. `alignment` is a power of two up to 256.
  void* allocate(std::size_t bytes, std::size_t alignment = 256);
  /// 0 when empty, and larger after each allocation of a byte or more. The same requests from the
  /// same position give the same addresses.
  std::size_t position() const { return base_ + offset_; }
  /// Frees what was allocated after position() was `position`.
  void rewind(std::size_t position) noexcept;

 private:
  /// Segments are only ever appended, which is why a position always means the same address.
  struct Segment {
    Reservation memory;
    std::size_t base = 0;    ///< the position of its first byte
    std::size_t filled = 0;  ///< its bytes in use, while a later segment is the current one
  };

  void* allocate_slowly(std::size_t bytes, std::size_t start);
  void* take(std::size_t start, std::size_t bytes) noexcept;
  void enter(std::size_t segment, std::size_t offset) noexcept;

  MemoryPool& pool_;
  std::vector<Segment> segments_;
  std::size_t current_ = 0;
  // Of the current segment.
  std::byte* data_ = nullptr;
  std::size_t base_ = 0, offset_ = 0, committed_ = 0;
};

/// Memory that is freed on its own, at a multiple of 256. It keeps its device alive.
class Block {
 public:
  Block() = default;
  Block(const Device& device, std::size_t bytes, Pool pool = Pool::parameters);
  /// Host memory outside the pools, which stays shared with processes that are forked later.
  static Block shared(std::size_t bytes);
  Block(Block&& other) noexcept { swap(other); }
  Block& operator=(Block&& other) noexcept {
    Block(std::move(other)).swap(*this);
    return *this;
  }
  ~Block();

  /// Null only when default-constructed or moved from.
  std::byte* data() const { return data_; }
  std::size_t size() const { return size_; }

 private:
  void swap(Block& other) noexcept {
    std::swap(device_, other.device_);
    std::swap(heap_, other.heap_);
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
  }

  std::optional<Device> device_;
  BlockHeap* heap_ = nullptr;  ///< null if shared
  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace ebb::detail
