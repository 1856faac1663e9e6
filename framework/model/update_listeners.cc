// A linked list of slots, which listeners take and free with atomic operations.
#include "framework/model/update_listeners.h"

#include <memory>
#include <thread>
#include <utility>

namespace ebb::detail {

UpdateListeners::~UpdateListeners() {
  for (Slot* slot = first_; slot;) delete std::exchange(slot, slot->next);
}

void UpdateListeners::add(UpdateListener& listener) {
  for (Slot* slot = first_; slot; slot = slot->next) {
    if (slot->listener == &listener) return;
  }
  for (Slot* slot = first_; slot; slot = slot->next) {
    UpdateListener* nobody = nullptr;
    if (slot->listener.compare_exchange_strong(nobody, &listener)) return;
  }
  auto* slot = new Slot{&listener, first_};
  while (!first_.compare_exchange_weak(slot->next, slot)) {
  }
}

void UpdateListeners::remove(UpdateListener& listener) noexcept {
  for (Slot* slot = first_; slot; slot = slot->next) {
    UpdateListener* expected = &listener;
    if (!slot->listener.compare_exchange_strong(expected, nullptr)) continue;
    while (slot->in_call) std::this_thread::yield();
  }
}

void UpdateListeners::call_all() {
  const auto end_call = [](Slot* slot) { slot->in_call = false; };
  for (Slot* slot = first_; slot; slot = slot->next) {
    if (slot->listener == nullptr) continue;
    slot->in_call = true;
    const std::unique_ptr<Slot, decltype(end_call)> call(slot, end_call);
    UpdateListener* listener = slot->listener;
    if (listener) listener->before_update();
    slot->listener.compare_exchange_strong(listener, nullptr);
  }
}

}  // namespace ebb::detail
