// A range of a device's address space, with memory behind its first part.
#pragma once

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
  /// Empty if the address space cannot be had. `counter` follows the committed bytes.
  Reservation(Backend& backend, std::size_t capacity, std::atomic<std::size_t>& counter);
  /// One block from the host program, all of it committed. Empty if the allocator refuses.
  Reservation(Backend& backend, const Allocator& allocator, std::size_t capacity,
              std::atomic<std::size_t>& counter);
  Reservation(Reservation&& other) noexcept : state_(std::exchange(other.state_, {})) {}
  Reservation& operator=(Reservation&& other) noexcept {
    std::swap(state_, other.state_);
    return *this;
  }
  ~Reservation();

  explicit operator bool() const { return state_.data != nullptr; }
  std::byte* data() const { return state_.data; }
  std::size_t capacity() const { return state_.capacity; }
  std::size_t committed() const { return state_.committed; }

  /// Raises committed() to `end`, in whole pages and within the capacity. False if the device has
  /// too little. New memory is poisoned.
  bool commit(std::size_t end);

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
