// Checking that the replicas have built the same model and optimizer, and sharding that.
#include <algorithm>

#include "devices/base/fail.h"
#include "devices/base/text.h"
#include "devices/primitives/update_rule.h"
#include "framework/replicas/replica_state.h"
#include "framework/training/custom_rule.h"

namespace ebb {
namespace detail {
namespace {

/// A line for each thing that must be the same on all replicas.
std::string describe_training(const ReplicaState& replica, const OptimizerState& optimizer) {
  const Update& rule = optimizer.settings;
  std::string text;
  for (const ParameterState& parameter : state_of(optimizer.scope).parameters()) {
    text += fmt::format("the {} \"{}\", {} {}\n",
                        parameter.is_buffer() ? "buffer"
                        : parameter.sparse    ? "sparse table"
                                              : "parameter",
                        parameter.name, parameter.dtype, parameter.shape);
  }
  return text + fmt::format(
                    "no further parameter\n"
                    "the optimizer {}({}, {}, {}, {}, {}, {}, {}) on \"{}\", after {} steps\n"
                    "bucket_bytes = {}",
                    optimizer.custom_rule ? optimizer.custom_rule->name() : rule_name(rule.rule),
                    rule.beta1, rule.beta2, rule.epsilon, rule.weight_decay, rule.rate_decay,
                    rule.initial_sum, rule.variant, optimizer.scope.prefix(), optimizer.steps,
                    replica.options().bucket_bytes);
}

void require_alike(ReplicaState& replica, const OptimizerState& optimizer) {
  const std::vector<std::string> texts =
      replica.gather_texts(describe_training(replica, optimizer));
  for (std::size_t rank = 1; rank < texts.size(); ++rank) {
    const std::vector<std::string_view> first = split_at(texts[0], '\n'),
                                        other = split_at(texts[rank], '\n');
    const auto [a, b] = std::mismatch(first.begin(), first.end(), other.begin(), other.end());
    if (a == first.end() || b == other.end()) continue;
    fail("shard: the replicas differ: replica 0 has {} where replica {} has {}", *a, rank, *b);
  }
}

void require_own_device(const ReplicaState& replica, const OptimizerState& optimizer) {
  for (const ParameterState& parameter : state_of(optimizer.scope).parameters()) {
    if (parameter.shared) fail("shard: a shared model is for fork_workers, not for replicas");
    if (parameter.device() == replica.device()) continue;
    if (parameter.is_buffer() && parameter.device() == replica.context().device("cpu")) continue;
    fail(
        "shard: \"{}\" is not on this replica's device, {}; build the model inside replicate(), on "
        "replica.context()",
        parameter.name, replica.device().name());
  }
}

}  // namespace
}  // namespace detail

void Replica::shard(Optimizer& optimizer) const {
  using namespace detail;
  OptimizerState& state = state_of(optimizer);
  require_parameters(state.scope, "shard");
  require_own_device(*state_, state);
  // One replica has nothing to exchange, so it runs the plain loop.
  if (size() == 1) return;
  state.current_slots();
  state_of(state.scope).begin_update();
  std::unique_ptr<Stepper> sharded;
  state_->exchange({.kind = Announcement::Kind::shard}, [&] {
    require_alike(*state_, state);
    sharded = make_sharded_stepper(state_, state);
  });

  const TensorMap history = optimizer.history();
  std::swap(state.stepper, sharded);
  try {
    optimizer.set_history(history);
  } catch (...) {
    std::swap(state.stepper, sharded);
    throw;
  }
}

}  // namespace ebb
