// A range of a device's address space, with memory behind its first part.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <utility>

#include "devices/base/poison.h"
#include "devices/base/rounding.h"
#include "devices/primitives/backend.h"

namespace ebb::detail {

class Reservation {
 public:
  Reservation() = default;

  /// Empty if the address space cannot be had. `counter` rises and falls with the committed bytes.
  Reservation(Backend& backend, std::size_t capacity, std::atomic<std::size_t>& counter) {
    capacity = round_up(capacity, backend.page_size());
    auto* data = static_cast<std::byte*>(backend.reserve(capacity));
    if (data != nullptr) state_ = {&backend, &counter, data, capacity, 0, nullptr};
  }

  /// One block from the host program, all of it committed. Empty if the allocator refuses.
  Reservation(Backend& backend, const Allocator& allocator, std::size_t capacity,
              std::atomic<std::size_t>& counter) {
    capacity = round_up(capacity, 256);
    void* data = nullptr;
    try {
      backend.run_selected([&] { data = allocator.allocate(capacity); });
    } catch (...) {
      if (data == nullptr) return;  // Otherwise the device is broken, as its next call will say.
    }
    if (data == nullptr) return;
    state_ = {&backend, &counter, static_cast<std::byte*>(data), capacity, capacity, &allocator};
    set_poisoned(0, capacity, true);
    counter += capacity;
  }

  Reservation(Reservation&& other) noexcept : state_(std::exchange(other.state_, {})) {}
  Reservation& operator=(Reservation&& other) noexcept {
    std::swap(state_, other.state_);
    return *this;
  }

  ~Reservation() {
    if (!*this) return;
    // The poison would otherwise outlive the mapping and fall on whatever is mapped here next.
    set_poisoned(0, committed(), false);
    *state_.counter -= committed();
    if (state_.allocator) {
      state_.backend->retire([this] { state_.allocator->deallocate(data(), capacity()); });
    } else {
      state_.backend->release(data(), capacity());
    }
  }

  explicit operator bool() const { return state_.data != nullptr; }
  std::byte* data() const { return state_.data; }
  std::size_t capacity() const { return state_.capacity; }
  std::size_t committed() const { return state_.committed; }

  /// Raises committed() to `end`, in whole pages and within the capacity. False if the device has
  /// too little. New memory is poisoned.
  bool commit(std::size_t end) {
    end = std::min(round_up(end, state_.backend->page_size()), capacity());
    if (end <= committed()) return true;
    const std::size_t more = end - committed();
    if (!state_.backend->commit(data() + committed(), more)) return false;
    set_poisoned(committed(), more, true);
    state_.committed = end;
    *state_.counter += more;
    return true;
  }

  /// For AddressSanitizer, which knows only host memory.
  void set_poisoned([[maybe_unused]] std::size_t offset, [[maybe_unused]] std::size_t bytes,
                    [[maybe_unused]] bool poisoned) const noexcept {
#ifdef EBB_ADDRESS_SANITIZER
    if (state_.backend->is_host()) detail::set_poisoned(data() + offset, bytes, poisoned);
#endif
  }

 private:
  struct State {
    Backend* backend;
    std::atomic<std::size_t>* counter;
    std::byte* data;
    std::size_t capacity, committed;
    const Allocator* allocator;  ///< null if the memory is the back end's
  };
  State state_{};
};

}  // namespace ebb::detail
