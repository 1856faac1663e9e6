// A graph that reads a publisher's snapshots in place of a model's parameters.
#include <ebb/publisher.h>

#include "framework/graph/graph_state.h"
#include "framework/model/snapshots.h"

namespace ebb {
namespace detail {
namespace {

/// Holds the latest snapshot from a step's first use of a parameter to the step's end.
class Follower final : public Overlay {
 public:
  Follower(std::shared_ptr<Snapshots> snapshots, PackedWeights& packed)
      : snapshots_(std::move(snapshots)), packed_(packed) {}
  ~Follower() override { end_step(); }
  Follower(const Follower&) = delete;
  Follower& operator=(const Follower&) = delete;

  ParameterState* stand_in(const ParameterState& parameter) override {
    if (parameter.model != key()) return nullptr;
    if (!held_) {
      held_ = &snapshots_->hold();
      if (last_ && last_ != held_) packed_.hand_over(state_of(last_->copy), state_of(held_->copy));
      last_ = held_;
    }
    auto& copies = state_of(held_->copy).parameters();
    if (parameter.index >= copies.size()) {
      fail(
          "\"{}\" was added after the weights that this graph follows were published; call "
          "publish(), and then graph.clear()",
          parameter.name);
    }
    return &copies[parameter.index];
  }

  bool allows_update(const ParameterState& buffer, Location where) const override {
    if (buffer.model != key()) return true;
    fail_at(where,
            "a graph that follows a publisher cannot update \"{}\"; call graph.set_training(false)",
            buffer.name);
  }

  const void* key() const override { return &snapshots_->model(); }

  void end_step() noexcept override {
    if (held_) --held_->readers;
    held_ = nullptr;
  }

 private:
  std::shared_ptr<Snapshots> snapshots_;
  PackedWeights& packed_;
  Snapshot *held_ = nullptr, *last_ = nullptr;
};

}  // namespace
}  // namespace detail

void Graph::follow(const Publisher& publisher) {
  clear();
  state().recorder.add_overlay(std::make_unique<detail::Follower>(detail::state_of(publisher),
                                                                  state().runner.packed_weights));
}

}  // namespace ebb
