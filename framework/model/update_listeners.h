// The graphs that must be told before a model is next updated. No lock guards the list, since a
// warm step takes none.
#pragma once

#include <atomic>

namespace ebb::detail {

/// A graph with values that it must compute before the parameters that they need change.
class UpdateListener {
 public:
  virtual void before_update() = 0;

 protected:
  ~UpdateListener() = default;
};

class UpdateListeners {
 public:
  UpdateListeners() = default;
  ~UpdateListeners();
  UpdateListeners(const UpdateListeners&) = delete;
  UpdateListeners& operator=(const UpdateListeners&) = delete;

  /// Allocates only when there are more listeners than ever before.
  void add(UpdateListener& listener);
  /// Waits if another thread is calling the listener.
  void remove(UpdateListener& listener) noexcept;
  /// Calls and removes each. One that throws stays.
  void call_all();

 private:
  struct Slot {
    std::atomic<UpdateListener*> listener;
    Slot* next;
    std::atomic<bool> in_call = false;
  };

  std::atomic<Slot*> first_ = nullptr;  ///< slots are only ever added, at the front
};

}  // namespace ebb::detail
