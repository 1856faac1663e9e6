// Reserving, committing and releasing through a back end.
#include "devices/memory/reservation.h"

#include <algorithm>

namespace ebb::detail {

Reservation::Reservation(Backend& backend, std::size_t capacity,
                         std::atomic<std::size_t>& counter) {
  capacity = round_up(capacity, backend.page_size());
  void* data = backend.reserve(capacity);
  if (data != nullptr)
    state_ = {&backend, &counter, static_cast<std::byte*>(data), capacity, 0, nullptr};
}

Reservation::Reservation(Backend& backend, const Allocator& allocator, std::size_t capacity,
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

Reservation::~Reservation() {
  if (!*this) return;
  // The poison would otherwise outlive the mapping and fall on whatever is mapped here next.
  set_poisoned(0, committed(), false);
  *state_.counter -= committed();
  if (!state_.allocator) {
    state_.backend->release(data(), capacity());
    return;
  }
  state_.backend->retire([this] { state_.allocator->deallocate(data(), capacity()); });
}

bool Reservation::commit(std::size_t end) {
  end = std::min(round_up(end, state_.backend->page_size()), capacity());
  if (end <= committed()) return true;
  const std::size_t more = end - committed();
  if (!state_.backend->commit(data() + committed(), more)) return false;
  set_poisoned(committed(), more, true);
  state_.committed = end;
  *state_.counter += more;
  return true;
}

}  // namespace ebb::detail
