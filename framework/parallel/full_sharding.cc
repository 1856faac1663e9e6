// Moving an optimizer's parameters into fully sharded buckets, and out of them again.
#include <ebb/buffer.h>

#include "framework/parallel/replica_gatherer.h"
#include "framework/parallel/shard_bucket.h"

namespace ebb::detail {
namespace {

using Runs = std::vector<std::vector<std::size_t>>;

/// Vectors lie apart from matrices, since a 16-bit graph gathers most of them in f32. Frozen
/// parameters lie apart too, so that their buckets get no gradient and no state.
Runs group_slots(const OptimizerState& optimizer, std::size_t bucket_bytes) {
  Runs runs;
  std::array<std::vector<std::size_t>, 4> open;
  std::array<std::size_t, 4> bytes{};
  const auto close = [&](std::size_t kind) {
    if (std::exchange(bytes[kind], 0) > 0) runs.push_back(std::exchange(open[kind], {}));
  };
  for (std::size_t slot = 0; slot < optimizer.slots.size(); ++slot) {
    const ParameterState& parameter = *optimizer.slots[slot].parameter;
    if (parameter.is_buffer() || parameter.count == 0 || parameter.sparse) continue;
    const std::size_t kind = (parameter.trainable ? 2 : 0) + (parameter.shape.rank() < 2 ? 1 : 0);
    if (parameter.bytes() / 4 >= bucket_bytes) close(kind);
    open[kind].push_back(slot);
    if ((bytes[kind] += parameter.bytes()) >= bucket_bytes) close(kind);
  }
  for (std::size_t kind = 0; kind < open.size(); ++kind) close(kind);
  return runs;
}

/// All replicas call it together, so it needs no round.
void gather_whole(BucketMember& from, const ParameterState& parameter, std::byte* to) {
  from.replica().await(
      from.bucket->start_gather(ShardedParameter::Form::values, from.start(), parameter.count, to));
}

void move_into(ParameterState& parameter, std::unique_ptr<BucketMember> member) {
  const std::size_t element = size_of(parameter.dtype);
  Block gathered;
  if (BucketMember* earlier = BucketMember::of(parameter)) {
    gathered = Block(parameter.device(), parameter.bytes(), Pool::scratch);
    gather_whole(*earlier, parameter, gathered.data());
  }
  if (const Share own = member->own(ShardedParameter::Form::values); !parameter.is_pending()) {
    const std::byte* whole = parameter.sharded ? gathered.data() : parameter.values();
    parameter.backend().copy(own.data, whole + own.first * element, own.count * element);
  }
  parameter.model->rehouse(parameter, std::move(member));
}

void move_out(ParameterState& parameter) {
  parameter.own_values();
  BucketMember earlier = *BucketMember::of(parameter);
  parameter.model->rehouse(parameter, nullptr);
  gather_whole(earlier, parameter, parameter.memory());
}

}  // namespace

void house_parameters(const std::shared_ptr<ReplicaState>& replica, const OptimizerState& optimizer,
                      bool full, ModelAgreement& agreement) {
  if (replica->server) ReplicaGatherer::of(*replica).release_unused();
  for (const OptimizerSlot& slot : optimizer.slots) {
    if (!slot.parameter->sharded || (full && !slot.parameter->sparse)) continue;
    move_out(*slot.parameter);
    agreement.updated(*slot.parameter);
  }
  for (const auto& slots :
       full ? group_slots(optimizer, replica->options().bucket_bytes) : Runs()) {
    BucketLayout layout = lay_out(optimizer, slots, replica->size(), true);
    const auto is_in_place = [&](const ParameterState* parameter) {
      if (!parameter->sharded) return false;
      const BucketLayout& present = BucketMember::of(*parameter)->bucket->layout();
      return optimizer.needs_whole_parameters ? present == layout
                                              : present.parameters == layout.parameters;
    };
    if (std::ranges::all_of(layout.parameters, is_in_place)) continue;
    const std::shared_ptr<FullBucket> bucket =
        ReplicaGatherer::of(*replica).add_bucket(replica, std::move(layout));
    for (std::size_t i = 0; i < slots.size(); ++i) {
      ParameterState& parameter = *optimizer.slots[slots[i]].parameter;
      move_into(parameter, std::make_unique<BucketMember>(bucket, i));
      agreement.updated(parameter);
    }
  }
  state_of(optimizer.scope).drop_unused_buckets();
}

}  // namespace ebb::detail
