// The published copies of a model, and a graph's hold on one. Neither side takes a lock.
#pragma once

#include <atomic>
#include <deque>

#include "framework/model/model_state.h"

namespace ebb::detail {

/// A frozen model with the published one's parameters in the same order.
struct Snapshot {
  explicit Snapshot(const Context& context) : copy(context) {}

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

class Follower {
 public:
  explicit Follower(std::shared_ptr<Snapshots> snapshots) : snapshots_(std::move(snapshots)) {}
  ~Follower() { let_go(); }
  Follower(const Follower&) = delete;
  Follower& operator=(const Follower&) = delete;

  const ModelState& model() const { return snapshots_->model(); }
  /// The copy of a followed parameter in the held snapshot, or else in the latest, which it then
  /// holds. If that is not the one held before, `moved(before, now)` is called first.
  template <class Moved>
  ParameterState& copy_of(const ParameterState& parameter, const Moved& moved) {
    if (!held_) {
      held_ = &snapshots_->hold();
      if (last_ && last_ != held_) moved(state_of(last_->copy), state_of(held_->copy));
      last_ = held_;
    }
    return held_copy_of(parameter);
  }
  void let_go() noexcept {
    if (held_) --held_->readers;
    held_ = nullptr;
  }

 private:
  ParameterState& held_copy_of(const ParameterState& parameter) const;

  std::shared_ptr<Snapshots> snapshots_;
  Snapshot* held_ = nullptr;
  Snapshot* last_ = nullptr;
};

}  // namespace ebb::detail
