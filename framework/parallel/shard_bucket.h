// Neighbouring parameters whose gradients travel together, and this replica's shard of them.
#pragma once

#include "framework/replicas/replica_state.h"
#include "framework/training/optimizer_state.h"

namespace ebb::detail {

/// A range of one of the model's flat buffers, cut into shards with no regard to the parameters'
/// bounds. The master copy of a shard's values is that part of its owner's own parameters.
/// A sparse table is a bucket by itself, and is cut between rows.
class ShardBucket {
 public:
  /// The parameters of `slots` lie end to end. Call it inside an exchange.
  ShardBucket(ReplicaState& replica, const OptimizerState& optimizer,
              std::vector<std::size_t> slots);

  std::span<const std::size_t> slots() const { return slots_; }
  bool is_table() const { return first_.sparse; }
  std::size_t bytes() const { return offsets_.back() * size_of(first_.dtype); }

  /// Sums the gradients into each owner's part. The device must have finished with them.
  void reduce(std::optional<double> weight);
  /// For a table: the same for just the rows that any replica has touched. `counts` says how many
  /// each has.
  void reduce_rows(std::span<const std::size_t> counts, std::optional<double> weight);
  /// Adds the part of a parameter that this replica owns, if any, after either of the above.
  void add_piece(std::size_t slot, std::vector<UpdatePiece>& pieces);
  /// Brings every replica the values that their owners have updated. The device must be idle.
  void publish();
  /// Whether the latest step moved only rows.
  bool moved_rows() const { return by_rows_; }

  /// As in Stepper.
  void reserve_moments();
  void read_moment(std::size_t slot, std::size_t moment, std::size_t offset,
                   std::span<std::byte> to);
  MomentShare own_share(std::size_t slot, std::size_t moment) const;

 private:
  /// The elements of one parameter that a rank owns.
  struct Overlap {
    std::size_t in_parameter, in_shard, count;
  };
  Overlap overlap(std::size_t slot, int rank) const;
  std::byte* moment_at(std::size_t moment, std::size_t element) const;
  std::size_t row_width() const { return first_.count / first_.shape[0]; }
  void list_rows(std::span<const std::size_t> counts);
  /// Between the table and `packed_`, for all listed rows or for this replica's.
  void move_rows(FlatSweep::Kind kind, std::byte* table, bool own_only);

  ReplicaState& replica_;
  const OptimizerState& optimizer_;
  std::vector<std::size_t> slots_;
  const ParameterState& first_;
  std::vector<std::size_t> offsets_;  ///< in elements from the first parameter's start
  std::array<OwnShard, moment_count> moments_;
  std::array<std::byte*, moment_count> moment_data_{};  ///< null until reserved

  bool by_rows_ = false;
  /// The rows that any replica touched, in order; then those owned here, from the shard's start.
  std::vector<std::int64_t> rows_;
  std::vector<std::size_t> packed_offsets_;
  Block rows_on_device_, packed_;
};

/// In the order in which a backward pass is likely to finish them.
std::vector<ShardBucket> make_buckets(ReplicaState& replica, const OptimizerState& optimizer);

}  // namespace ebb::detail
