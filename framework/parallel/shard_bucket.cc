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
  const auto close = [&] {
    std::ranges::reverse(run);
    if (!run.empty()) buckets.emplace_back(replica, optimizer, std::exchange(run, {}));
  };
  for (std::size_t slot = optimizer.slots.size(); slot-- > 0;) {
    const ParameterState& parameter = *optimizer.slots[slot].parameter;
    if (parameter.is_buffer() || parameter.count == 0) continue;
    parameter.values();  // A bucket is sent whole, so none of it may be pending.
    if (!run.empty()) {
      const ParameterState& next = *optimizer.slots[run.back()].parameter;
      const std::size_t bytes = padded_end(*optimizer.slots[run[0]].parameter) - next.offset;
      const bool adjoins = parameter.bucket == next.bucket && padded_end(parameter) == next.offset;
      // A large parameter goes alone, so that a small neighbour does not drag it along unused.
      const bool full = std::max(bytes, parameter.bytes()) >= replica.options().bucket_bytes;
      if (!adjoins || parameter.sparse || next.sparse || full) close();
    }
    run.push_back(slot);
  }
  close();
  return buckets;
}

ShardBucket::ShardBucket(ReplicaState& replica, const OptimizerState& optimizer,
                         std::vector<std::size_t> slots)
    : replica_(replica),
      optimizer_(optimizer),
      slots_(std::move(slots)),
      first_(*optimizer.slots[slots_[0]].parameter) {
  // With its padding a bucket divides evenly among 2, 4, ... 32 replicas, which NCCL is best at.
  const std::size_t end = padded_end(*optimizer.slots[slots_.back()].parameter);
  const std::size_t count =
      is_table() ? first_.count : (end - first_.offset) / size_of(first_.dtype);
  const ShardDistribution distribution = ShardDistribution::blocks(is_table() ? row_width() : 1);
  for (const ShardExtent& extent : distribution.extents(count, replica.size()))
    offsets_.push_back(extent.start);
  offsets_.push_back(count);
  if (optimizer.needs_whole_parameters) {
    const std::vector<int> owners = optimizer.owners(replica.size());
    for (int rank = 0; rank < replica.size(); ++rank) {
      const auto own =
          std::ranges::find_if(slots_, [&](auto slot) { return owners[slot] >= rank; });
      offsets_[rank] =
          own == slots_.end()
              ? count
              : (optimizer.slots[*own].parameter->offset - first_.offset) / size_of(first_.dtype);
    }
  }

  std::vector<std::size_t> byte_offsets = offsets_;
  for (std::size_t& offset : byte_offsets) offset *= size_of(first_.dtype);
  for (const Moment& moment : optimizer.moments)
    moments_[moment.index] = replica.make_sharded(byte_offsets);
}

void ShardBucket::reduce(std::optional<double> weight) {
  by_rows_ = false;
  replica_.reduce_scatter(first_.gradient(), first_.dtype, offsets_, weight);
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
    return static_cast<std::int64_t>(offsets_[rank] / width);
  };
  for (std::size_t rank = 0; rank < offsets_.size(); ++rank) {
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
  device.synchronize();
  replica_.reduce_scatter(packed_.data(), first_.dtype, packed_offsets_, weight);
  move_rows(FlatSweep::Kind::scatter, first_.gradient(), true);
}

ShardBucket::Overlap ShardBucket::overlap(std::size_t slot, int rank) const {
  const ParameterState& parameter = *optimizer_.slots[slot].parameter;
  const std::size_t start = (parameter.offset - first_.offset) / size_of(first_.dtype);
  const std::size_t first = std::clamp(offsets_[rank], start, start + parameter.count);
  const std::size_t end = std::clamp(offsets_[rank + 1], start, start + parameter.count);
  return {first - start, first == end ? 0 : first - offsets_[rank], end - first};
}

std::byte* ShardBucket::moment_at(std::size_t moment, std::size_t element) const {
  return moment_data_[moment] ? moment_data_[moment] + element * size_of(first_.dtype) : nullptr;
}

void ShardBucket::add_piece(std::size_t slot, std::vector<UpdatePiece>& pieces) {
  reserve_moments();
  const Overlap own = overlap(slot, replica_.rank());
  const OptimizerSlot& record = optimizer_.slots[slot];
  const std::size_t skipped = own.in_parameter * size_of(first_.dtype);
  Update::Range range{.values = record.parameter->values() + skipped,
                      .gradient = record.parameter->gradient() + skipped,
                      .first = moment_at(0, own.in_shard),
                      .second = moment_at(1, own.in_shard),
                      .count = static_cast<std::int64_t>(own.count),
                      .step = record.steps + 1,
                      .third = moment_at(2, own.in_shard)};
  if (by_rows_) {
    const std::size_t listed = packed_offsets_.back() / row_width();
    range.rows = reinterpret_cast<const std::int64_t*>(rows_on_device_.data()) + listed;
    range.row_count = static_cast<std::int64_t>(rows_.size() - listed);
    range.width = static_cast<std::int64_t>(row_width());
  }
  if (by_rows_ ? range.row_count > 0 : range.count > 0) pieces.push_back({&record, range});
}

void ShardBucket::publish() {
  if (!by_rows_) return replica_.all_gather(first_.values(), first_.dtype, offsets_);
  move_rows(FlatSweep::Kind::gather, first_.values(), true);
  replica_.device().synchronize();
  replica_.all_gather(packed_.data(), first_.dtype, packed_offsets_);
  move_rows(FlatSweep::Kind::scatter, first_.values(), false);
}

void ShardBucket::reserve_moments() {
  if (offsets_[replica_.rank()] == offsets_[replica_.rank() + 1]) return;
  for (std::size_t moment = 0; moment < moment_count; ++moment) {
    const auto& [vector, index] = moments_[moment];
    if (vector && !moment_data_[moment]) moment_data_[moment] = vector->shard(index).span.data();
  }
}

void ShardBucket::read_moment(std::size_t slot, std::size_t moment, std::size_t offset,
                              std::span<std::byte> to) {
  const std::size_t element = size_of(first_.dtype);
  const std::size_t first = offset / element, end = first + to.size() / element;
  std::vector<std::size_t> offsets{0};
  for (int rank = 0; rank < replica_.size(); ++rank) {
    const Overlap part = overlap(slot, rank);
    offsets.push_back(std::clamp(part.in_parameter + part.count, first, end) - first);
  }
  const std::size_t start = offsets[replica_.rank()], count = offsets[replica_.rank() + 1] - start;
  if (const MomentShare own = own_share(slot, moment); count > 0) {
    download_bytes(replica_.device(), to.data() + start * element,
                   own.data + (first + start - own.first) * element, count * element);
  }
  replica_.all_gather_on_host(to.data(), first_.dtype, offsets);
}

MomentShare ShardBucket::own_share(std::size_t slot, std::size_t moment) const {
  const Overlap own = overlap(slot, replica_.rank());
  return {moment_at(moment, own.in_shard), own.in_parameter, own.count};
}

}  // namespace ebb::detail
