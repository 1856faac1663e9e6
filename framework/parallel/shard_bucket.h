// Neighbouring parameters whose gradients travel together, and this replica's shard of them.
#pragma once

#include "framework/parallel/full_bucket.h"
#include "framework/replicas/model_agreement.h"
#include "framework/training/optimizer_state.h"

namespace ebb::detail {

/// Parameters that are cut into shards with no regard to their bounds, and an optimizer's state for
/// them. Unless they are fully sharded, they are a range of one of the model's flat buffers, and
/// the master copy of a shard's values is that part of its owner's own parameters. A sparse table
/// is a bucket by itself, and is cut between rows.
class ShardBucket {
 public:
  /// Call it inside an exchange.
  ShardBucket(ReplicaState& replica, const OptimizerState& optimizer,
              std::vector<std::size_t> slots);

  const BucketLayout& layout() const { return layout_; }
  /// Null unless it is fully sharded. Its gradients then travel with each backward pass.
  FullBucket* full() const { return full_.get(); }
  OwnShard& values() { return full_ ? full_->shard(ShardedParameter::Form::values) : values_; }
  /// A parameter that is no longer where the bucket has it, or null.
  const ParameterState* find_moved() const;
  OwnShard& moment(std::size_t index) { return moments_[index]; }
  std::span<const std::size_t> slots() const { return slots_; }
  bool is_table() const { return first_.sparse; }
  std::size_t bytes() const { return layout_.count() * size_of(first_.dtype); }

  /// Sums the gradients into each owner's part.
  ReplicaState::Ticket start_reduce(std::optional<double> weight);
  /// For a table: the same for just the rows that any replica has touched. `counts` says how many
  /// each has.
  void reduce_rows(std::span<const std::size_t> counts, std::optional<double> weight);
  /// Adds the part of a parameter that this replica owns, if any, after either of the above.
  void add_piece(std::size_t slot, std::vector<UpdatePiece>& pieces);
  /// Brings every replica the values that their owners have updated.
  void publish();
  /// Whether the latest step moved only rows.
  bool moved_rows() const { return by_rows_; }

  /// As in Stepper.
  void reserve_moments();
  Share own_share(std::size_t slot, std::size_t moment) const;

 private:
  Share share_of(std::size_t slot, std::byte* shard) const;
  std::size_t row_width() const { return first_.count / first_.shape[0]; }
  void list_rows(std::span<const std::size_t> counts);
  /// Between the table and `packed_`, for all listed rows or for this replica's.
  void move_rows(FlatSweep::Kind kind, std::byte* table, bool own_only);

  ReplicaState& replica_;
  const OptimizerState& optimizer_;
  std::vector<std::size_t> slots_;
  const ParameterState& first_;
  std::shared_ptr<FullBucket> full_;
  BucketLayout layout_;
  std::vector<std::uint32_t> moves_;  ///< of each parameter, when the bucket was made
  OwnShard values_;
  std::array<OwnShard, moment_count> moments_;

  bool by_rows_ = false;
  /// The rows that any replica touched, in order; then those owned here, from the shard's start.
  std::vector<std::int64_t> rows_;
  std::vector<std::size_t> packed_offsets_;
  Block rows_on_device_, packed_;
};

/// In the order in which a backward pass is likely to finish them.
std::vector<ShardBucket> make_buckets(ReplicaState& replica, const OptimizerState& optimizer);

/// With `full`, the shards are equal and aligned, whatever padding that takes.
BucketLayout lay_out(const OptimizerState& optimizer, std::span<const std::size_t> slots,
                     int replicas, bool full);

/// Shards the optimizer's parameters fully, or makes them whole. Call it inside an exchange, once
/// the replicas have the same values.
void house_parameters(const std::shared_ptr<ReplicaState>& replica, const OptimizerState& optimizer,
                      bool full, ModelAgreement& agreement);

/// Call it inside an exchange, once the replicas' models have been found alike.
std::unique_ptr<Stepper> make_sharded_stepper(std::shared_ptr<ReplicaState> replica,
                                              OptimizerState& optimizer,
                                              const ShardOptions& options);
/// Those of a stepper that is sharded.
std::span<ShardBucket> buckets_of(Stepper& sharded);

}  // namespace ebb::detail
