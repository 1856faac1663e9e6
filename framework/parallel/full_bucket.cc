// Gathering a fully sharded bucket, and summing its gradients with the right weights.
#include "framework/parallel/full_bucket.h"

#include <ebb/buffer.h>

#include <cmath>
#include <numeric>

#include "framework/parallel/replica_gatherer.h"

namespace ebb::detail {

FullBucket::FullBucket(std::shared_ptr<ReplicaState> replica, BucketLayout layout,
                       std::uint32_t number)
    : replica_(std::move(replica)),
      layout_(std::move(layout)),
      number_(number),
      values_(replica_->make_sharded(layout_.dtype(), layout_.offsets)),
      gradient_(replica_->make_sharded(layout_.dtype(), layout_.offsets)),
      weights_(replica_->size()) {
  values_.data();
}

DType FullBucket::dtype_of(Form form) const {
  return form == Form::bf16 ? DType::bf16 : form == Form::f16 ? DType::f16 : layout_.dtype();
}

std::size_t FullBucket::own_count() const {
  return layout_.offsets[replica_->rank() + 1] - layout_.offsets[replica_->rank()];
}

double FullBucket::mean_factor() const {
  return 1 / (std::ranges::max(weights_) * replica_->size());
}

ReplicaState::Ticket FullBucket::start_gather(Form form, std::size_t first, std::size_t count,
                                              std::byte* to) {
  for (const ParameterState* parameter : layout_.parameters) {
    const BucketMember* member = BucketMember::of(*parameter);
    if (member && member->bucket.get() == this) parameter->own_values();
  }
  const DType dtype = dtype_of(form);
  offsets_.clear();
  for (const std::size_t offset : layout_.offsets)
    offsets_.push_back((std::clamp(offset, first, first + count) - first) * size_of(dtype));
  const int rank = replica_->rank();
  const Share own = Share{shard(form).data(), layout_.offsets[rank], own_count()}.within(
      first, count, size_of(layout_.dtype()));
  const Device& device = replica_->device();
  std::byte* part = to + offsets_[rank];
  if (own.count == 0) {
    // It only receives.
  } else if (form == Form::values) {
    state_of(device).backend().copy(part, own.data, own.count * size_of(dtype));
  } else if (form != Form::gradient) {
    state_of(device).backend().copy_narrowed(part, dtype, own.data,
                                             static_cast<std::int64_t>(own.count));
  } else if (has_terms_) {
    blend(device, dtype, own.count, part, 0, own.data, mean_factor());
  } else {
    zero_bytes(device, part, own.count * size_of(dtype));
  }
  return replica_->start_all_gather(to, DType::u8, offsets_);
}

ReplicaState::Ticket FullBucket::start_reduce(std::byte* terms,
                                              std::span<const std::optional<double>> samples) {
  bool is_weighted = false;
  for (std::size_t rank = 0; rank < samples.size(); ++rank) {
    if (!samples[rank]) continue;
    const double count = samples[rank].value_or(0);
    if (std::ranges::max(weights_) == 0) unit_ = count;
    if (weights_[rank] == 0) weights_[rank] = count > 0 && unit_ > 0 ? count / unit_ : 1;
    is_weighted |= weights_[rank] != 1;
  }
  gradient_.data();
  return replica_->start_reduce_scatter(
      terms, layout_.dtype(), layout_.offsets,
      is_weighted ? std::optional(weights_[replica_->rank()]) : std::nullopt);
}

void FullBucket::add_reduced(std::byte* terms) {
  const double keep = std::exchange(has_terms_, true) ? 1 : 0;
  is_dropped_.assign(layout_.parameters.size(), false);
  if (own_count() == 0) return;
  blend(replica_->device(), layout_.dtype(), own_count(), gradient_.data(), keep,
        terms + layout_.offsets[replica_->rank()] * size_of(layout_.dtype()), 1);
}

bool FullBucket::weigh(std::span<const double> samples) {
  if (!has_terms_) expect_mean_gradient();
  std::optional<double> unit;
  for (std::size_t rank = 0; rank < samples.size(); ++rank) {
    if (weights_[rank] == 0) continue;
    const double own = samples[rank] / weights_[rank];
    if (std::abs(own - unit.value_or(own)) > 1e-9 * own) return false;
    unit = own;
  }
  const double factor =
      unit.value_or(0) * replica_->size() / std::accumulate(samples.begin(), samples.end(), 0.0);
  if (std::abs(factor - 1) < 1e-14) return true;
  for (double& weight : weights_) weight *= factor;
  std::byte* sum = gradient_.data();
  if (sum) blend(replica_->device(), layout_.dtype(), own_count(), sum, 0, sum, factor);
  return true;
}

void FullBucket::drop_gradient(std::size_t index) {
  if (!has_terms_) return;
  const Share own = layout_.share(index, replica_->rank(), gradient_.data());
  zero_bytes(replica_->device(), own.data, own.count * size_of(layout_.dtype()));
  is_dropped_[index] = true;
  if (std::ranges::count(is_dropped_, false) == 0) drop_gradients();
}

void FullBucket::drop_gradients() {
  has_terms_ = false;
  std::ranges::fill(weights_, 0);
}

void FullBucket::expect_mean_gradient() {
  is_dropped_.assign(layout_.parameters.size(), false);
  std::byte* sum = gradient_.data();
  if (!std::exchange(has_terms_, true)) {
    zero_bytes(replica_->device(), sum, own_count() * size_of(layout_.dtype()));
  } else if (sum && mean_factor() != 1) {  // Other parameters keep their gradients.
    blend(replica_->device(), layout_.dtype(), own_count(), sum, 0, sum, mean_factor());
  }
  std::ranges::fill(weights_, 1.0 / replica_->size());
}

Share BucketMember::own(Form form) {
  return bucket->layout().share(index, replica().rank(), bucket->shard(form).data());
}

void BucketMember::gather(Form form, std::size_t first, std::size_t count, std::byte* to) {
  if (count > 0) ReplicaGatherer::of(replica()).gather(*bucket, form, start() + first, count, to);
}

RandomStream BucketMember::begin_change(std::uint64_t digest, const RandomStream& stream) {
  std::vector<RandomStream> streams;
  replica().exchange({.kind = Announcement::Kind::change, .settings = digest}, [&] {
    replica().gather<RandomStream>({&stream, 1}, streams);
  });
  return streams[0];
}

ShardGatherer& BucketMember::gatherer() { return ReplicaGatherer::of(replica()); }

}  // namespace ebb::detail
