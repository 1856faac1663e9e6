// One of the things that a Checkpoint lists.
#pragma once

#include <ebb/checkpoint.h>

#include "devices/base/fail.h"
#include "framework/checkpoints/loading.h"
#include "framework/checkpoints/saving.h"

namespace ebb::detail {

/// Both functions get the part's `name`, which is its entry's in the file or starts its entries'.
struct CheckpointPart {
  std::function<void(Saving& saving, const std::string& name)> save;
  std::function<void(Loading& loading, const std::string& name)> load;
  /// This replica if what the part saves is sharded, or else null.
  std::function<ReplicaState*()> replica = {};
  std::string name = {};
};

/// A part for an object that may be destroyed before the checkpoint is, which makes a later save or
/// load an error. `save` and `load` take the object's state, and then a part's arguments.
template <class State>
CheckpointPart watching_part(const std::shared_ptr<State>& state, auto save, auto load) {
  const auto guarded = [watched = std::weak_ptr(state)](auto function) {
    return [=](auto& work, const std::string& name) {
      const std::shared_ptr<State> alive = watched.lock();
      if (!alive) fail("Checkpoint: what it lists as {} is gone; make the checkpoint anew", name);
      std::invoke(function, *alive, work, name);
    };
  };
  return {guarded(save), guarded(load)};
}

/// The counters of a context's devices, on every replica.
CheckpointPart random_state_part(const Context& context);
/// What backward passes have gathered since the last step.
CheckpointPart gradients_part(const Scope& model);

}  // namespace ebb::detail
