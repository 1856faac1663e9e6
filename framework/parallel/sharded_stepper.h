// An optimizer's step among replicas: reduce-scatter, update of the own shard, all-gather.
#pragma once

#include "framework/replicas/replica_state.h"
#include "framework/training/optimizer_state.h"

namespace ebb::detail {

/// Call it inside an exchange, once the replicas' models have been found alike.
std::unique_ptr<Stepper> make_sharded_stepper(std::shared_ptr<ReplicaState> replica,
                                              OptimizerState& optimizer);

}  // namespace ebb::detail
