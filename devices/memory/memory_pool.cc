// A pool's accounts, its growth, and the idle memory that it keeps for the next lease.
#include "devices/memory/memory_pool.h"

#include <sys/resource.h>

#include <algorithm>
#include <limits>

#include "devices/base/fail.h"
#include "devices/base/host_memory.h"
#include "devices/base/log.h"

namespace ebb::detail {
namespace {

constexpr std::size_t megabyte = std::size_t{1} << 20;
constexpr std::size_t unlimited = std::numeric_limits<std::size_t>::max();
/// More than any machine has, and little enough that sums and multiples of it do not overflow.
constexpr std::size_t largest_request = std::size_t{1} << 56;
constexpr std::array pool_names{"values", "gradients", "parameters", "scratch"};

const char* name_of(Pool pool) { return pool_names.at(static_cast<std::size_t>(pool)); }

/// Only where that could free as much as is asked for.
const char* advice_for(Pool pool, std::size_t used, std::size_t bytes) {
  if (used < bytes) return nullptr;
  if (pool == Pool::parameters) return "free the parameters and tensors that are no longer needed";
  return pool == Pool::values ? "call graph.clear() between steps" : nullptr;
}

/// Adds to a counter unless that would take it past `limit`.
bool add_within(std::atomic<std::size_t>& counter, std::size_t bytes, std::size_t limit,
                std::size_t& sum) {
  std::size_t old = counter.load();
  do {
    if (bytes > limit - old) return false;
    sum = old + bytes;
  } while (!counter.compare_exchange_weak(old, sum));
  return true;
}

bool address_space_is_limited() {
  rlimit limit{};
  return getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

}  // namespace

MemoryPool::MemoryPool(DeviceMemory& device, Pool kind)
    : device_(device),
      kind_(kind),
      limit_(device.limits.each ? device.limits.each->at(static_cast<std::size_t>(kind))
                                : unlimited),
      limited_(device.limits.each || device.limits.total),
      blocks_(*this) {
  idle_.reserve(max_idle);
}

PoolUsage MemoryPool::usage() const {
  const std::size_t used = used_;
  // Another thread may have raised used_ but not yet peak_.
  return {used, std::max(used, peak_.load()), reserved_};
}

void MemoryPool::prefill(std::size_t bytes) {
  prefilled_ = bytes;
  if (bytes > 0) give_back(lease(bytes, 0));
}

void MemoryPool::check_request(std::size_t bytes) const {
  if (limit_ != unlimited && bytes > limit_ - used_) over_limit(bytes, false);
  if (device_.limits.total && bytes > *device_.limits.total - device_.used) over_limit(bytes, true);
  if (bytes > largest_request) exhausted(bytes);
}

void MemoryPool::charge(std::size_t bytes) {
  std::size_t used = 0;
  if (limited_) {
    const std::optional<std::size_t>& total = device_.limits.total;
    if (total && !add_within(device_.used, bytes, *total, used)) over_limit(bytes, true);
    if (!add_within(used_, bytes, limit_, used)) {
      if (total) device_.used -= bytes;
      over_limit(bytes, false);
    }
  } else {
    used = used_.fetch_add(bytes, std::memory_order_relaxed) + bytes;
  }
  std::size_t peak = peak_.load(std::memory_order_relaxed);
  while (peak < used && !peak_.compare_exchange_weak(peak, used, std::memory_order_relaxed)) {
  }
}

void MemoryPool::refund(std::size_t bytes) noexcept {
  if (bytes == 0) return;
  used_ -= bytes;
  if (device_.limits.total) device_.used -= bytes;
}

Reservation MemoryPool::lease(std::size_t bytes, std::size_t held) {
  bytes = std::max<std::size_t>(bytes, 1);
  Reservation reservation = take_idle(bytes);
  if (!reservation)
    reservation = device_.allocator.allocate ? borrow(bytes, held) : reserve(bytes, held);
  grow(reservation, bytes);
  return reservation;
}

/// The newest idle reservation that has `bytes` committed, or else the newest that can grow to it.
Reservation MemoryPool::take_idle(std::size_t bytes) {
  const std::lock_guard lock(idle_mutex_);
  for (const auto size : {&Reservation::committed, &Reservation::capacity}) {
    for (auto index = std::ssize(idle_) - 1; index >= 0; --index) {
      if ((idle_[index].*size)() < bytes) continue;
      Reservation found = std::move(idle_[index]);
      idle_.erase(idle_.begin() + index);
      return found;
    }
  }
  return {};
}

Reservation MemoryPool::reserve(std::size_t bytes, std::size_t held) {
  // Address space is free unless the process has a limit on it. Spare capacity lets a request that
  // is a little larger next time stay in the same pages.
  const std::size_t doubling = std::size_t{1} << std::min<std::size_t>(held, 8);
  const std::size_t wanted = address_space_is_limited()
                                 ? std::max(bytes, megabyte * doubling)
                                 : std::max(4 * bytes, 256 * megabyte * doubling);
  for (std::size_t capacity = wanted; capacity > bytes; capacity /= 2) {
    if (Reservation reservation{backend(), capacity, reserved_}) return reservation;
  }
  if (Reservation reservation{backend(), bytes, reserved_}) return reservation;
  release_all_idle();
  if (Reservation reservation{backend(), bytes, reserved_}) return reservation;
  exhausted(bytes);
}

/// A block from the host program's allocator. It cannot grow, so a stack's later blocks are made
/// larger than asked, which keeps their number low when requests creep up.
Reservation MemoryPool::borrow(std::size_t bytes, std::size_t held) {
  const std::size_t spare = held > 0 && kind_ != Pool::parameters ? bytes / 2 : 0;
  const std::size_t wanted =
      std::max(bytes + spare, megabyte / 4 << std::min<std::size_t>(held, 7));
  Reservation block(backend(), device_.allocator, wanted, reserved_);
  if (!block) {
    release_all_idle();
    block = Reservation(backend(), device_.allocator, bytes, reserved_);
  }
  if (!block) exhausted(bytes);
  if (reinterpret_cast<std::uintptr_t>(block.data()) % 256 != 0) {
    fail("{}: the allocator gave an address that is not a multiple of 256", device_.name);
  }
  note_growth(block.committed());
  return block;
}

void MemoryPool::note_growth(std::size_t bytes) const noexcept {
  tell(device_.log, LogLevel::debug, "{}: the {} pool grew by {} bytes", device_.name,
       name_of(kind_), bytes);
}

void MemoryPool::grow(Reservation& reservation, std::size_t end) {
  const std::size_t committed = reservation.committed();
  if (end <= committed) return;
  // Steps grow with the reservation to keep system calls few, and are capped to keep waste small.
  const std::size_t step = std::clamp(committed / 2, megabyte / 4, 32 * megabyte);
  std::size_t wanted = std::max(end, committed + step);
  if (committed >= huge_page_bytes) {
    // A huge page that is only partly committed when first touched is split into small ones.
    const auto start = reinterpret_cast<std::uintptr_t>(reservation.data());
    wanted = round_up(start + wanted, huge_page_bytes) - start;
  }
  if (!reservation.commit(wanted) && !reservation.commit(end)) {
    release_all_idle();
    if (!reservation.commit(end)) exhausted(end - committed);
  }
  note_growth(reservation.committed() - committed);
}

void MemoryPool::give_back(Reservation reservation) noexcept {
  {
    const std::lock_guard lock(idle_mutex_);
    if (idle_.size() < max_idle) {
      idle_.emplace_back();
    } else {
      std::rotate(idle_.begin(), idle_.begin() + 1, idle_.end());
    }
    // `reservation` becomes the oldest idle one, or empty, and is released outside the lock.
    std::swap(idle_.back(), reservation);
  }
  while (take_excess()) {
  }
}

/// The oldest idle reservation, if idle memory far exceeds the pool's peak and its starting size.
Reservation MemoryPool::take_excess() noexcept {
  const std::lock_guard lock(idle_mutex_);
  std::size_t idle_bytes = 0;
  for (const Reservation& idle : idle_) idle_bytes += idle.committed();
  if (idle_bytes <= std::max(prefilled_, 2 * peak_.load()) + 64 * megabyte) return {};
  Reservation oldest = std::move(idle_.front());
  idle_.erase(idle_.begin());
  return oldest;
}

void MemoryPool::release_all_idle() {
  for (const auto& pool : device_.pools) {
    while (pool->take_idle(0)) {
    }
  }
}

void MemoryPool::over_limit(std::size_t bytes, bool total) const {
  const char* advice = advice_for(kind_, used_, bytes);
  fail("{}: the {} pool needs {} more but {} limited to {}, with {} in use; {}{}raise the limit",
       device_.name, name_of(kind_), format_bytes(bytes), total ? "the four pools are" : "is",
       format_bytes(total ? *device_.limits.total : limit_),
       format_bytes(total ? device_.used : used_), advice ? advice : "", advice ? " or " : "");
}

void MemoryPool::exhausted(std::size_t bytes) const {
  std::size_t held = 0;
  for (const auto& pool : device_.pools) held += pool->reserved_;
  const char* advice = prefilled_ > 0 && peak_ == 0 ? "ask for less starting memory"
                                                    : advice_for(kind_, used_, bytes);
  fail("{}: the {} pool needs {} more but the {} is out of memory, with {} in its pools{}{}",
       device_.name, name_of(kind_), format_bytes(bytes),
       device_.allocator.allocate ? "allocator" : "device", format_bytes(held), advice ? "; " : "",
       advice ? advice : "");
}

}  // namespace ebb::detail
