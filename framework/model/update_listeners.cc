// A list of seats that listeners take and leave with atomic operations.
#include "framework/model/update_listeners.h"

#include <memory>
#include <thread>
#include <utility>

namespace ebb::detail {

UpdateListeners::~UpdateListeners() {
  for (Seat* seat = first_; seat;) delete std::exchange(seat, seat->next);
}

void UpdateListeners::add(UpdateListener& listener) {
  for (Seat* seat = first_; seat; seat = seat->next) {
    if (seat->listener == &listener) return;
  }
  for (Seat* seat = first_; seat; seat = seat->next) {
    UpdateListener* nobody = nullptr;
    if (seat->listener.compare_exchange_strong(nobody, &listener)) return;
  }
  auto* seat = new Seat{&listener, first_};
  while (!first_.compare_exchange_weak(seat->next, seat)) {
  }
}

void UpdateListeners::remove(UpdateListener& listener) noexcept {
  for (Seat* seat = first_; seat; seat = seat->next) {
    UpdateListener* expected = &listener;
    if (!seat->listener.compare_exchange_strong(expected, nullptr)) continue;
    while (seat->in_call) std::this_thread::yield();
  }
}

void UpdateListeners::call_all() {
  const auto end_call = [](Seat* seat) { seat->in_call = false; };
  for (Seat* seat = first_; seat; seat = seat->next) {
    if (seat->listener == nullptr) continue;
    seat->in_call = true;
    const std::unique_ptr<Seat, decltype(end_call)> call(seat, end_call);
    UpdateListener* listener = seat->listener;
    if (listener) listener->before_update();
    seat->listener.compare_exchange_strong(listener, nullptr);
  }
}

}  // namespace ebb::detail
