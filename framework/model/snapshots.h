// The published copies of a model. Neither the publisher nor a reader takes a lock.
#pragma once

#include <atomic>
#include <deque>

#include "framework/model/model_state.h"

namespace ebb::detail {

/// A frozen model with the published one's parameters in the same order.
struct Snapshot {
  Snapshot(const Context& context, DType dtype) : copy(context, {.dtype = dtype}) {
    state_of(copy).is_snapshot = true;
  }

  Model copy;
  std::atomic<int> readers = 0;
};

class Snapshots {
 public:
  explicit Snapshots(const Model& model) : model_(model) { publish(); }

  const ModelState& model() const { return state_of(model_); }
  void publish();
  /// The latest snapshot, with the caller counted among its readers. Any thread may call it.
  Snapshot& hold();

 private:
  Snapshot& spare();

  Model model_;
  std::deque<Snapshot> snapshots_;  ///< only the publishing thread looks at the list
  std::atomic<Snapshot*> latest_ = nullptr;
  std::atomic_flag publishing_;
};

}  // namespace ebb::detail
