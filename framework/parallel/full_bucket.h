// This replica's shard of some fully sharded parameters, and of the sum of their gradients.
#pragma once

#include "framework/parallel/bucket_layout.h"
#include "framework/replicas/replica_state.h"

namespace ebb::detail {

/// It belongs to its parameters, so it outlives the optimizer that it was made for. All replicas
/// call its collectives together, inside an exchange.
class FullBucket {
 public:
  using Form = ShardedParameter::Form;

  FullBucket(std::shared_ptr<ReplicaState> replica, BucketLayout layout, std::uint32_t number);

  ReplicaState& replica() const { return *replica_; }
  const BucketLayout& layout() const { return layout_; }
  /// The same on every replica.
  std::uint32_t number() const { return number_; }
  DType dtype_of(Form form) const;
  OwnShard& shard(Form form) { return form == Form::gradient ? gradient_ : values_; }

  /// Brings a range of the bucket to `to`. A gradient comes as the replicas' mean.
  ReplicaState::Ticket start_gather(Form form, std::size_t first, std::size_t count, std::byte* to);
  /// Sums the replicas' `terms` in place. `samples` is, by rank, what its minimize() was given: 0
  /// for a plain backward pass, and nothing for a replica that sends only zeros.
  ReplicaState::Ticket start_reduce(std::byte* terms,
                                    std::span<const std::optional<double>> samples);
  /// Call it once that has been awaited.
  void add_reduced(std::byte* terms);
  /// Makes the sum the mean that a step with these samples needs, times the count of replicas.
  /// False if the weights with which the terms were sent rule that out.
  bool weigh(std::span<const double> samples);

  void drop_gradients();
  // As in ShardedParameter.
  void drop_gradient(std::size_t index);
  void expect_mean_gradient();

 private:
  std::size_t own_count() const;
  /// From the sum of the terms to the replicas' mean.
  double mean_factor() const;

  std::shared_ptr<ReplicaState> replica_;
  BucketLayout layout_;
  std::uint32_t number_;
  OwnShard values_, gradient_;
  std::vector<std::size_t> offsets_;
  bool has_terms_ = false;        ///< if not, the gradient is zero, whatever its memory holds
  std::vector<bool> is_dropped_;  ///< by parameter, since the last terms came
  /// By rank, what its terms since the last step are multiplied by, or 0 if there are none. Their
  /// unit is the samples of the first terms to come, or 0 if those did not know theirs.
  std::vector<double> weights_;
  double unit_ = 0;
};

/// A parameter's place in such a bucket.
class BucketMember final : public ShardedParameter {
 public:
  BucketMember(std::shared_ptr<FullBucket> home, std::size_t place)
      : bucket(std::move(home)), index(place) {}
  /// Null unless the parameter is fully sharded.
  static BucketMember* of(const ParameterState& parameter) {
    return static_cast<BucketMember*>(parameter.sharded.get());
  }

  std::size_t start() const { return bucket->layout().starts[index]; }
  Share own(Form form) override;
  void gather(Form form, std::size_t first, std::size_t count, std::byte* to) override;
  RandomStream begin_change(std::uint64_t digest, const RandomStream& stream) override;
  void drop_gradient() override { bucket->drop_gradient(index); }
  void expect_mean_gradient() override { bucket->expect_mean_gradient(); }
  ShardGatherer& gatherer() override;
  ReplicaState& replica() override { return bucket->replica(); }

  std::shared_ptr<FullBucket> bucket;
  std::size_t index;
};

}  // namespace ebb::detail
