// An optimizer's step among replicas: reduce-scatter, update of the own shard, all-gather.
#pragma once

#include "framework/parallel/gradient_sender.h"
#include "framework/parallel/shard_bucket.h"
#include "framework/replicas/model_agreement.h"
#include "framework/runtime/executor.h"

namespace ebb::detail {

/// Replicas build different graphs, so buckets travel in a fixed order, and each replica first says
/// which parameters it has a gradient for.
class ShardedStepper final : public Stepper, private RunObserver {
 public:
  /// Part of an exchange, in which the replicas' models have been found alike.
  ShardedStepper(std::shared_ptr<ReplicaState> replica, OptimizerState& optimizer);

  void backward(const Operand& loss, const StepOptions& options) override;
  double collect(const StepOptions& options, std::vector<UpdatePiece>& pieces) override;
  double total(double part) override;
  void finish(bool updated) override;
  void interrupt(const char* reason) override;

  ReplicaState* replica() override { return replica_.get(); }
  void read_moment(std::size_t slot, std::size_t moment, std::size_t offset,
                   std::span<std::byte> to) override;
  void reserve_moments(std::size_t slot) override;
  MomentShare own_share(std::size_t slot, std::size_t moment) override;

 private:
  std::span<const std::size_t> stages(const Plan& plan, std::span<void* const> bases) override;
  void stage_done(std::size_t stage) override;

  void require_same_parameters() const;
  ShardBucket* bucket_of(std::size_t slot);
  void prepare(const StepOptions& options);
  void find_last_launches(const Plan& plan, std::span<void* const> bases);
  void open_step();
  bool is_used(const ShardBucket& bucket) const;
  void zero_unused(const ShardBucket& bucket);
  void reduce_buckets(bool during_backward);
  void reduce_table(ShardBucket& table);

  std::shared_ptr<ReplicaState> replica_;
  OptimizerState& optimizer_;
  std::uint64_t number_;  ///< among the replica's sharded optimizers
  std::size_t model_size_;
  std::shared_ptr<ModelAgreement> agreement_;
  std::vector<ShardBucket> buckets_;
  std::vector<std::size_t> bucket_of_slot_;

  // Of the current step.
  Announcement announcement_;
  bool reduced_ = false;  ///< by a backward pass
  std::vector<double> samples_, parts_;
  std::optional<double> weight_;
  std::vector<std::uint8_t> used_here_, used_anywhere_, all_used_;  ///< by slot
  std::vector<std::size_t> row_counts_;

  // Of the current backward pass.
  std::vector<std::pair<void*, std::size_t>> base_uses_;
  std::vector<std::size_t> last_launches_;  ///< by slot: how many launches finish its gradient
  std::vector<std::size_t> stage_ends_, stage_of_bucket_;
  std::vector<std::unique_ptr<Fence>> fences_;  ///< by stage
  std::optional<GradientSender> sender_;        ///< last, so that it stops first
};

/// Replica::shard.
void shard_optimizer(const std::shared_ptr<ReplicaState>& replica, Optimizer& optimizer);

}  // namespace ebb::detail
