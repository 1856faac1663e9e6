// Neighbouring parameters whose gradients travel together, and this replica's shard of them.
#include "framework/parallel/shard_bucket.h"

#include <algorithm>

#include "devices/base/rounding.h"

namespace ebb::detail {
namespace {

/// Where the next parameter of the same flat buffer starts.
std::size_t padded_end(const ParameterState& parameter) {
  return parameter.offset + round_up(parameter.bytes(), parameter_alignment);
}

}  // namespace

std::vector<ShardBucket> make_buckets(ReplicaState& replica, const OptimizerState& optimizer) {
  std::vector<ShardBucket> buckets;
  std::vector<std::size_t> run;
  std::map<std::uint32_t, std::vector<std::size_t>> full;
  const auto close = [&] {
    std::ranges::reverse(run);
    if (!run.empty()) buckets.emplace_back(replica, optimizer, std::exchange(run, {}));
  };
  for (std::size_t slot = optimizer.slots.size(); slot-- > 0;) {
    const ParameterState& parameter = *optimizer.slots[slot].parameter;
    if (parameter.is_buffer() || parameter.count == 0) continue;
    if (const BucketMember* member = BucketMember::of(parameter)) {
      std::vector<std::size_t>& fellows = full[member->bucket->number()];
      fellows.insert(fellows.begin(), slot);
      continue;
    }
    parameter.values();  // A bucket is sent whole, so none of it may be pending.
    if (!run.empty()) {
      const ParameterState& next = *optimizer.slots[run.back()].parameter;
      const std::size_t bytes = padded_end(*optimizer.slots[run[0]].parameter) - next.offset;
      const bool adjoins = parameter.bucket == next.bucket && padded_end(parameter) == next.offset;
      // A large parameter goes alone, so that a small neighbour does not drag it along unused.
      const bool is_large = std::max(bytes, parameter.bytes()) >= replica.options().bucket_bytes;
      if (!adjoins || parameter.sparse || next.sparse || is_large) close();
    }
    run.push_back(slot);
  }
  close();
  for (auto& [number, slots] : full) buckets.emplace_back(replica, optimizer, std::move(slots));
  return buckets;
}

BucketLayout lay_out(const OptimizerState& optimizer, std::span<const std::size_t> slots,
                     int replicas, bool full) {
  BucketLayout layout;
  for (const std::size_t slot : slots) layout.add(*optimizer.slots[slot].parameter);
  // With its padding any bucket divides evenly among 2, 4, ... 32 replicas, which NCCL is best at.
  const ParameterState& first = *layout.parameters[0];
  const std::size_t granule = first.sparse ? first.count / first.shape[0] : full ? 8 : 1;
  const std::size_t count =
      first.sparse ? first.count : round_up(layout.end(), full ? granule * replicas : 1);
  for (const ShardExtent& extent : ShardDistribution::blocks(granule).extents(count, replicas))
    layout.offsets.push_back(extent.start);
  layout.offsets.push_back(count);
  if (!optimizer.needs_whole_parameters) return layout;
  const std::vector<int> owners = optimizer.owners(replicas);
  for (int rank = 0; rank < replicas; ++rank) {
    const auto own = std::ranges::find_if(slots, [&](auto slot) { return owners[slot] >= rank; });
    layout.offsets[rank] = own == slots.end() ? count : layout.starts[own - slots.begin()];
  }
  return layout;
}

ShardBucket::ShardBucket(ReplicaState& replica, const OptimizerState& optimizer,
                         std::vector<std::size_t> slots)
    : replica_(replica),
      optimizer_(optimizer),
      slots_(std::move(slots)),
      first_(*optimizer.slots[slots_[0]].parameter),
      full_(first_.sharded ? BucketMember::of(first_)->bucket : nullptr),
      layout_(full_ ? full_->layout() : lay_out(optimizer, slots_, replica.size(), false)) {
  for (const Moment& moment : optimizer.moments)
    moments_[moment.index] = replica.make_sharded(first_.dtype, layout_.offsets);
  for (const ParameterState* parameter : layout_.parameters) moves_.push_back(parameter->moves);
  if (full_) return;
  values_ = replica.make_sharded(first_.dtype, layout_.offsets);
  values_.lend(first_.values() + layout_.offsets[replica.rank()] * size_of(first_.dtype));
}

const ParameterState* ShardBucket::find_moved() const {
  for (std::size_t i = 0; i < moves_.size(); ++i) {
    if (layout_.parameters[i]->moves != moves_[i]) return layout_.parameters[i];
  }
  return nullptr;
}

ReplicaState::Ticket ShardBucket::start_reduce(std::optional<double> weight) {
  by_rows_ = false;
  return replica_.start_reduce_scatter(first_.gradient(), first_.dtype, layout_.offsets, weight);
}

void ShardBucket::list_rows(std::span<const std::size_t> counts) {
  packed_offsets_.assign(1, 0);
  for (const std::size_t count : counts)
    packed_offsets_.push_back(packed_offsets_.back() + count * sizeof(std::int64_t));
  rows_.resize(packed_offsets_.back() / sizeof(std::int64_t));
  std::ranges::copy(first_.touched.rows(),
                    rows_.data() + packed_offsets_[replica_.rank()] / sizeof(std::int64_t));
  replica_.all_gather_on_host(rows_.data(), DType::u8, packed_offsets_);
  std::ranges::sort(rows_);
  rows_.erase(std::unique(rows_.begin(), rows_.end()), rows_.end());

  const std::size_t width = row_width();
  const auto first_row = [&](std::size_t rank) {
    return static_cast<std::int64_t>(layout_.offsets[rank] / width);
  };
  for (std::size_t rank = 0; rank < layout_.offsets.size(); ++rank) {
    const auto before = std::ranges::lower_bound(rows_, first_row(rank)) - rows_.begin();
    packed_offsets_[rank] = before * width;
  }
  const std::size_t own = replica_.rank();
  for (std::size_t i = packed_offsets_[own] / width; i < packed_offsets_[own + 1] / width; ++i)
    rows_.push_back(rows_[i] - first_row(own));
}

void ShardBucket::move_rows(FlatSweep::Kind kind, std::byte* table, bool own_only) {
  const std::size_t start = own_only ? packed_offsets_[replica_.rank()] : 0;
  const std::size_t end = own_only ? packed_offsets_[replica_.rank() + 1] : packed_offsets_.back();
  const auto* rows = reinterpret_cast<const std::int64_t*>(rows_on_device_.data());
  FlatSweep::Range range{packed_.data() + start * size_of(first_.dtype), table,
                         static_cast<std::int64_t>(end - start), rows + start / row_width(),
                         static_cast<std::int64_t>(row_width())};
  if (kind == FlatSweep::Kind::scatter) std::swap(range.to, range.from);
  state_of(replica_.device()).backend().sweep({kind, first_.dtype, {&range, 1}});
}

void ShardBucket::reduce_rows(std::span<const std::size_t> counts, std::optional<double> weight) {
  by_rows_ = true;
  list_rows(counts);
  const Device& device = replica_.device();
  const std::size_t bytes = packed_offsets_.back() * size_of(first_.dtype);
  if (packed_.size() < bytes)
    packed_ = Block(device, std::min(2 * bytes, this->bytes()), Pool::scratch);
  upload_rows(device, rows_on_device_, rows_);
  // This leaves only the owner's rows in a gradient, and the update zeroes those.
  move_rows(FlatSweep::Kind::take, first_.gradient(), false);
  replica_.reduce_scatter(packed_.data(), first_.dtype, packed_offsets_, weight);
  move_rows(FlatSweep::Kind::scatter, first_.gradient(), true);
}

Share ShardBucket::share_of(std::size_t slot, std::byte* shard) const {
  return layout_.share(std::ranges::lower_bound(slots_, slot) - slots_.begin(), replica_.rank(),
                       shard);
}

void ShardBucket::add_piece(std::size_t slot, std::vector<UpdatePiece>& pieces) {
  reserve_moments();
  const OptimizerSlot& record = optimizer_.slots[slot];
  record.parameter->own_values();
  const Share own = share_of(slot, values().data());
  std::byte* gradient =
      full_ ? full_->shard(ShardedParameter::Form::gradient).data()
            : first_.gradient() + layout_.offsets[replica_.rank()] * size_of(first_.dtype);
  Update::Range range{.values = own.data,
                      .gradient = share_of(slot, gradient).data,
                      .first = own_share(slot, 0).data,
                      .second = own_share(slot, 1).data,
                      .count = static_cast<std::int64_t>(own.count),
                      .step = record.steps + 1,
                      .third = own_share(slot, 2).data};
  if (by_rows_) {
    const std::size_t listed = packed_offsets_.back() / row_width();
    range.rows = reinterpret_cast<const std::int64_t*>(rows_on_device_.data()) + listed;
    range.row_count = static_cast<std::int64_t>(rows_.size() - listed);
    range.width = static_cast<std::int64_t>(row_width());
  }
  if (by_rows_ ? range.row_count > 0 : range.count > 0) pieces.push_back({&record, range});
}

void ShardBucket::publish() {
  if (full_) return;
  if (!by_rows_) return replica_.all_gather(first_.values(), first_.dtype, layout_.offsets);
  move_rows(FlatSweep::Kind::gather, first_.values(), true);
  replica_.all_gather(packed_.data(), first_.dtype, packed_offsets_);
  move_rows(FlatSweep::Kind::scatter, first_.values(), false);
}

void ShardBucket::reserve_moments() {
  for (OwnShard& moment : moments_) moment.data();
}

Share ShardBucket::own_share(std::size_t slot, std::size_t moment) const {
  return share_of(slot, moments_[moment].data_if_any());
}

}  // namespace ebb::detail
