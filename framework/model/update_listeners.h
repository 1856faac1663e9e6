// The graphs that must be told before a model is next updated. No lock guards the list, since a
// warm step takes none.
#pragma once

#include <atomic>
#include <memory>
#include <thread>
#include <utility>

namespace ebb::detail {

class ModelState;

/// A graph with values that it must compute before the parameters that they need change.
class UpdateListener {
 public:
  virtual void before_update(ModelState& model) = 0;

 protected:
  ~UpdateListener() = default;
};

/// A linked list of slots, which listeners take and free with atomic operations.
class UpdateListeners {
 public:
  UpdateListeners() = default;
  UpdateListeners(const UpdateListeners&) = delete;
  UpdateListeners& operator=(const UpdateListeners&) = delete;
  ~UpdateListeners() {
    for (Slot* slot = first_; slot;) delete std::exchange(slot, slot->next);
  }

  /// Allocates only when there are more listeners than ever before.
  void add(UpdateListener& listener) {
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

  /// Waits if another thread is calling the listener.
  void remove(UpdateListener& listener) noexcept {
    for (Slot* slot = first_; slot; slot = slot->next) {
      UpdateListener* expected = &listener;
      if (!slot->listener.compare_exchange_strong(expected, nullptr)) continue;
      while (slot->in_call) std::this_thread::yield();
    }
  }

  /// Calls and removes each. One that throws stays.
  void call_all(ModelState& model) {
    const auto end_call = [](Slot* slot) { slot->in_call = false; };
    for (Slot* slot = first_; slot; slot = slot->next) {
      if (slot->listener == nullptr) continue;
      slot->in_call = true;
      const std::unique_ptr<Slot, decltype(end_call)> call(slot, end_call);
      UpdateListener* listener = slot->listener;
      if (listener) listener->before_update(model);
      slot->listener.compare_exchange_strong(listener, nullptr);
    }
  }

 private:
  struct Slot {
    std::atomic<UpdateListener*> listener;
    Slot* next;
    std::atomic<bool> in_call = false;
  };

  std::atomic<Slot*> first_ = nullptr;  ///< slots are only ever added, at the front
};

}  // namespace ebb::detail
