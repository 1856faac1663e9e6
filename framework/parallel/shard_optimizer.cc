// Checking that the replicas have built the same model and optimizer, and sharding that.
#include <algorithm>

#include "devices/base/fail.h"
#include "devices/base/text.h"
#include "devices/primitives/update_rule.h"
#include "framework/parallel/shard_bucket.h"
#include "framework/training/custom_rule.h"

namespace ebb {
namespace detail {
namespace {

/// A line for each thing that must be the same on all replicas.
std::string describe_training(const ReplicaState& replica, const OptimizerState& optimizer,
                              const ShardOptions& options) {
  const Update& rule = optimizer.settings;
  std::string text;
  for (const ParameterState& parameter : state_of(optimizer.scope).parameters()) {
    text += fmt::format("the {} \"{}\", {} {}\n",
                        parameter.is_buffer()                  ? "buffer"
                        : parameter.sparse                     ? "sparse table"
                        : options.full && !parameter.trainable ? "frozen parameter"
                                                               : "parameter",
                        parameter.name, parameter.dtype, parameter.shape);
  }
  text += options.full ? "no further parameter\nfull sharding\n"
                       : "no further parameter\nwhole parameters\n";
  return text + fmt::format(
                    "the optimizer {}({}, {}, {}, {}, {}, {}, {}) on \"{}\", after {} steps\n"
                    "bucket_bytes = {}",
                    optimizer.custom_rule ? optimizer.custom_rule->name() : rule_name(rule.rule),
                    rule.beta1, rule.beta2, rule.epsilon, rule.weight_decay, rule.rate_decay,
                    rule.initial_sum, rule.variant, optimizer.scope.prefix(), optimizer.steps,
                    replica.options().bucket_bytes);
}

void require_alike(ReplicaState& replica, const OptimizerState& optimizer,
                   const ShardOptions& options) {
  const std::vector<std::string> texts =
      replica.gather_texts(describe_training(replica, optimizer, options));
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

/// A parameter that changes its place would lose it.
void require_no_gradients(const OptimizerState& optimizer, const ShardOptions& options) {
  for (const OptimizerSlot& slot : optimizer.slots) {
    if (!slot.parameter->has_gradient || !(options.full || slot.parameter->sharded)) continue;
    fail(
        "shard: \"{}\" has a gradient; begin or end full sharding after a step or zero_grad, and "
        "load a checkpoint after shard",
        slot.parameter->name);
  }
}

template <class T>
void show_bucket(const OptimizerState& optimizer, const BucketLayout& layout, std::size_t first,
                 const OwnShard& values, const auto& moment_at,
                 const std::function<void(const ShardedBucket<T>&)>& work) {
  ShardedBucket<T> shown{{}, layout.starts, first, values.vector<T>(), {}};
  for (ParameterState* parameter : layout.parameters)
    shown.parameters.push_back(parameter->model->handle(*parameter));
  for (const auto& [index, name] : optimizer.moments)
    shown.state[name] = &moment_at(index).template vector<T>();
  work(shown);
}

/// A replica that is alone runs the plain loop, so each parameter is a bucket of one shard.
template <class T>
void show_whole(ReplicaState& replica, OptimizerState& optimizer,
                const std::function<void(const ShardedBucket<T>&)>& work) {
  for (std::size_t slot = 0; slot < optimizer.current_slots().size(); ++slot) {
    ParameterState& parameter = *optimizer.slots[slot].parameter;
    if (parameter.is_buffer() || parameter.count == 0) continue;
    const BucketLayout layout{{&parameter}, {0}, {0, parameter.count}};
    std::array<OwnShard, moment_count + 1> arrays;
    for (OwnShard& array : arrays) array = {parameter.dtype, {replica.device()}, layout.offsets};
    arrays.back().lend(parameter.values());
    for (const Moment& moment : optimizer.moments) {
      if (optimizer.slots[slot].steps == 0) break;
      if (std::byte* data = optimizer.stepper->own_share(slot, moment.index).data)
        arrays[moment.index].lend(data);
    }
    show_bucket(
        optimizer, layout, 0, arrays.back(), [&](std::size_t k) -> auto& { return arrays[k]; },
        work);
  }
}

template <class T>
void show_buckets(ReplicaState& replica, OptimizerState& optimizer,
                  const std::function<void(const ShardedBucket<T>&)>& work) {
  if (const DType dtype = state_of(optimizer.scope).dtype(); dtype != dtype_of<T>())
    fail("for_each_bucket: the model is in {}, not {}", dtype, dtype_of<T>());
  if (replica.size() == 1) return show_whole(replica, optimizer, work);
  if (optimizer.stepper->replica() != &replica)
    fail("for_each_bucket: the optimizer is not sharded; call replica.shard(optimizer) first");
  const std::span<ShardBucket> buckets = buckets_of(*optimizer.stepper);
  // The shards are current before any replica reads them, and change only once none does.
  const auto meet = [&] {
    replica.exchange({Announcement::Kind::history, ~std::uint64_t{0}}, [] {});
  };
  for (ShardBucket& bucket : buckets) {
    for (const ParameterState* parameter : bucket.layout().parameters) parameter->own_values();
    bucket.values().open();
    for (const Moment& moment : optimizer.moments) {
      if (bucket.moment(moment.index).data_if_any()) bucket.moment(moment.index).open();
    }
  }
  meet();
  for (ShardBucket& bucket : buckets) {
    const std::size_t first =
        replica.shares_vectors() ? 0 : bucket.layout().offsets[replica.rank()];
    show_bucket(
        optimizer, bucket.layout(), first,
        bucket.values(), [&](std::size_t k) -> auto& { return bucket.moment(k); }, work);
  }
  meet();
}

}  // namespace
}  // namespace detail

void Replica::shard(Optimizer& optimizer, const ShardOptions& options) const {
  using namespace detail;
  OptimizerState& state = state_of(optimizer);
  require_parameters(state.scope, "shard");
  require_own_device(*state_, state);
  // One replica has nothing to exchange, so it runs the plain loop.
  if (size() == 1) return;
  state.current_slots();
  require_no_gradients(state, options);
  state_of(state.scope).begin_update();
  state_->exchange({.kind = Announcement::Kind::shard},
                   [&] { require_alike(*state_, state, options); });
  const TensorMap history = optimizer.history();
  std::unique_ptr<Stepper> sharded;
  state_->exchange({.kind = Announcement::Kind::shard},
                   [&] { sharded = make_sharded_stepper(state_, state, options); });
  std::swap(state.stepper, sharded);
  try {
    optimizer.set_history(history);
  } catch (...) {
    std::swap(state.stepper, sharded);
    throw;
  }
}

void Replica::for_each_bucket(const Optimizer& optimizer,
                              const std::function<void(const ShardedBucket<float>&)>& work) const {
  detail::show_buckets(*state_, detail::state_of(optimizer), work);
}

void Replica::for_each_bucket(const Optimizer& optimizer,
                              const std::function<void(const ShardedBucket<double>&)>& work) const {
  detail::show_buckets(*state_, detail::state_of(optimizer), work);
}

}  // namespace ebb
