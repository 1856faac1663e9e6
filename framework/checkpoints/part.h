// One of the things that a Checkpoint lists.
#pragma once

#include <ebb/checkpoint.h>

#include "devices/base/fail.h"
#include "framework/checkpoints/loading.h"
#include "framework/checkpoints/saving.h"

namespace ebb::detail {

/// Both functions get the name of its entry in the file, or what starts those of its entries.
struct CheckpointPart {
  std::function<void(Saving& saving, const std::string& name)> save;
  std::function<void(Loading& loading, const std::string& name)> load;
  /// Of an optimizer: the replica among whose fellows it is sharded, or null.
  std::function<ReplicaState*()> replica = {};
  std::string name = {};
};

/// For the state behind a handle, which may be destroyed before the checkpoint is. The functions
/// take the state, and then a part's arguments.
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
