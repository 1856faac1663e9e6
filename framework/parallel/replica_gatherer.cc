// Finds when a plan uses each sharded bucket, and makes the replicas' transfers in one order.
#include "framework/parallel/replica_gatherer.h"

#include <ebb/buffer.h>

#include <algorithm>

namespace ebb::detail {

ReplicaGatherer& ReplicaGatherer::of(ReplicaState& replica) {
  if (!replica.server) replica.server = std::make_unique<ReplicaGatherer>(replica);
  return static_cast<ReplicaGatherer&>(*replica.server);
}

std::shared_ptr<FullBucket> ReplicaGatherer::add_bucket(std::shared_ptr<ReplicaState> replica,
                                                        BucketLayout layout) {
  std::shared_ptr<ModelState> model = layout.parameters[0]->model->shared_from_this();
  if (std::ranges::count(models_, model) == 0) models_.push_back(std::move(model));
  auto bucket =
      std::make_shared<FullBucket>(std::move(replica), std::move(layout), buckets_.size());
  buckets_.push_back(bucket);
  return bucket;
}

void ReplicaGatherer::release_unused() {
  std::vector<std::uint8_t> own, all;
  for (const std::shared_ptr<ModelState>& model : models_)
    own.push_back(model.use_count() > 1 ? 1 : 0);
  replica_.gather<std::uint8_t>(own, all);
  for (std::size_t i = 0; i < all.size(); ++i) own[i % own.size()] |= all[i];
  for (std::size_t i = 0; i < own.size(); ++i) {
    if (own[i] == 0) models_[i].reset();
  }
  std::erase(models_, nullptr);
}

void ReplicaGatherer::claim() {
  if (is_busy_.exchange(true))
    fail(
        "fully sharded parameters serve one run at a time on each replica, and another is running");
}

void ReplicaGatherer::gather(FullBucket& bucket, Form form, std::size_t first, std::size_t count,
                             std::byte* to) {
  claim();
  try {
    own_.assign(1, {bucket.number(), static_cast<std::uint16_t>(form), 0, first, count});
    open_round();
    catch_up();
    replica_.await(bucket.start_gather(form, first, count, to));
    close_round();
  } catch (...) {
    interrupt();
    throw;
  }
}

void ReplicaGatherer::find_parts(std::span<ParameterState* const> parameters,
                                 std::span<void* const> bases) {
  used_.clear();
  members_.clear();
  for (const ParameterState* parameter : parameters) {
    BucketMember* member = members_.emplace_back(BucketMember::of(*parameter));
    if (&member->replica() != &replica_)
      fail("\"{}\" is a shard of another replica's, which this graph cannot use", parameter->name);
    used_.push_back(member->bucket.get());
  }
  std::ranges::sort(members_);
  std::ranges::sort(used_, {}, &FullBucket::number);
  used_.erase(std::unique(used_.begin(), used_.end()), used_.end());
  window_.start(replica_.options().bucket_bytes);
  for (std::size_t array = 0; array < used_.size() * ShardedParameter::form_count; ++array) {
    const FullBucket& bucket = bucket_of(array);
    window_.arrays.push_back({bucket.layout().count() * size_of(bucket.dtype_of(form_of(array))),
                              form_of(array) == Form::gradient});
  }
  parts_.assign(bases.size(), {});
  for (std::size_t base = 0; base < bases.size(); ++base) {
    const auto after = std::ranges::upper_bound(members_, bases[base], std::less<const void*>());
    for (std::size_t k = 0; after != members_.begin() && k < ShardedParameter::form_count; ++k) {
      BucketMember& member = *after[-1];
      if (bases[base] != member.stand_in(form_of(k))) continue;
      const FullBucket& bucket = *member.bucket;
      const auto place = std::ranges::lower_bound(used_, bucket.number(), {}, &FullBucket::number);
      parts_[base] = {(place - used_.begin()) * ShardedParameter::form_count + k,
                      member.start() * size_of(bucket.dtype_of(form_of(k)))};
    }
  }
}

/// A launch uses the bases of its operands, and those that its tables point into.
void ReplicaGatherer::find_uses(const Plan& plan) {
  const auto is_part = [&](std::uint32_t base) {
    return parts_[base].array < window_.arrays.size();
  };
  tabled_.clear();
  for (std::size_t table = 0; table < plan.tables.size(); ++table) {
    for (const Row& row :
         std::span(plan.rows).subspan(plan.tables[table].first, plan.tables[table].count)) {
      if (row.buffer >= plan.buffers.size() || !is_part(plan.buffers[row.buffer].base)) continue;
      const std::pair found(table, parts_[plan.buffers[row.buffer].base].array);
      if (tabled_.empty() || tabled_.back() != found) tabled_.push_back(found);
    }
  }
  std::size_t launch = 0;
  for (std::size_t i = 0; i < plan.addresses.size(); ++i) {
    while (launch + 1 < plan.launches.size() && plan.launches[launch + 1].first_address <= i)
      ++launch;
    const auto [base, offset] = plan.addresses[i];
    if (is_part(base)) window_.use(parts_[base].array, launch);
    const std::size_t device = base / Address::bases_per_device;
    if (device >= plan.devices.size() || base != Address::base_of(device, Address::frame) ||
        offset >= plan.devices[device].tables) {
      continue;
    }
    for (const auto& [number, array] : tabled_) {
      const Plan::Table& table = plan.tables[number];
      if (table.device == device && offset / sizeof(void*) - table.slot < table.count)
        window_.use(array, launch);
    }
  }
}

void ReplicaGatherer::list_events(std::size_t launches) {
  events_.clear();
  for (std::size_t i = 0; i < window_.stays.size(); ++i) {
    const GatherWindow::Stay& stay = window_.stays[i];
    events_.push_back({stay.from, Action::fetch, i});
    if (form_of(stay.array) == Form::gradient) {
      events_.insert(events_.end(), {{stay.end, Action::send, i}, {stay.to, Action::add, i}});
    } else {
      events_.push_back({stay.first, Action::await, i});
    }
  }
  std::ranges::sort(events_, {},
                    [](const Event& one) { return std::tie(one.time, one.action, one.stay); });
  own_.clear();
  section_ends_.clear();
  for (const auto [time, action, stay] : events_) {
    if (section_ends_.empty() || section_ends_.back() != time) section_ends_.push_back(time);
    const std::size_t array = window_.stays[stay].array;
    const bool reduces = form_of(array) == Form::gradient;
    if (action != (reduces ? Action::send : Action::fetch)) continue;
    own_.push_back({bucket_of(array).number(), static_cast<std::uint16_t>(form_of(array)), reduces,
                    0, bucket_of(array).layout().count()});
  }
  if (section_ends_.back() != launches) section_ends_.push_back(launches);
  tickets_.resize(window_.stays.size());
  next_event_ = 0;
}

bool ReplicaGatherer::arrange(const Plan& plan, std::span<ParameterState* const> parameters,
                              std::span<void*> bases, Stack& scratch) {
  claim();
  try {
    find_parts(parameters, bases);
    find_uses(plan);
    if (window_.stays.empty()) return is_busy_ = false;
    memory_ = static_cast<std::byte*>(scratch.allocate(window_.place(plan.launches.size())));
    list_events(plan.launches.size());
  } catch (...) {
    is_busy_ = false;
    throw;
  }
  for (std::size_t base = 0; base < bases.size(); ++base) {
    const auto [array, offset] = parts_[base];
    if (array < window_.arrays.size() && window_.arrays[array].seen > 0)
      bases[base] = memory_ + window_.arrays[array].offset + offset;
  }
  return true;
}

std::span<const std::size_t> ReplicaGatherer::sections(const Plan& /*plan*/,
                                                       std::span<void* const> /*bases*/) {
  open_round();
  return section_ends_;
}

void ReplicaGatherer::section_done(std::size_t section) {
  const bool is_last = section + 1 == section_ends_.size();
  for (; next_event_ < events_.size() && events_[next_event_].time == section_ends_[section];
       ++next_event_) {
    const auto [time, action, stay] = events_[next_event_];
    const std::size_t id = window_.stays[stay].array;
    const GatherWindow::Array& array = window_.arrays[id];
    FullBucket& bucket = bucket_of(id);
    std::byte* data = memory_ + array.offset;
    if (action == Action::fetch && array.is_gradient) {
      zero_bytes(replica_.device(), data, array.bytes);
    } else if (action == Action::fetch) {
      catch_up();
      tickets_[stay] = bucket.start_gather(form_of(id), 0, bucket.layout().count(), data);
    } else if (action == Action::send) {
      catch_up();
      tickets_[stay] = bucket.start_reduce(data, takers_);
      if (!is_last) replica_.traffic.overlapped += array.bytes;
    } else {
      replica_.await(tickets_[stay]);
      if (action == Action::add) bucket.add_reduced(data);
    }
  }
  if (is_last) close_round();
}

void ReplicaGatherer::interrupt() {
  is_busy_ = false;
  try {
    throw;
  } catch (const std::exception& error) {
    replica_.interrupt(error.what());
  } catch (...) {
    replica_.interrupt("a kernel threw something that is not a std::exception");
  }
}

void ReplicaGatherer::open_round() {
  const std::string_view list(reinterpret_cast<const char*>(own_.data()),
                              own_.size() * sizeof(Transfer));
  replica_.announce(
      {Announcement::Kind::run, own_.size(), std::hash<std::string_view>()(list), samples});
  exchange_lists();
}

/// Most often the lists are equal, which their digests show.
void ReplicaGatherer::exchange_lists() {
  const std::span<const Announcement> all = replica_.announcements();
  lists_.assign(all.size(), own_);
  takers_.resize(all.size());
  if (std::ranges::all_of(all, [&](const Announcement& one) {
        return one.kind == Announcement::Kind::run && one.settings == all[0].settings;
      })) {
    return;
  }
  offsets_.assign(1, 0);
  for (const Announcement& one : all) {
    const std::size_t count = one.kind == Announcement::Kind::run ? one.subject : 0;
    offsets_.push_back(offsets_.back() + count * sizeof(Transfer));
  }
  all_.resize(offsets_.back() / sizeof(Transfer));
  const auto start_of = [&](std::size_t rank) {
    return all_.data() + offsets_[rank] / sizeof(Transfer);
  };
  std::ranges::copy(own_, start_of(replica_.rank()));
  replica_.all_gather_on_host(all_.data(), DType::u8, offsets_);
  for (std::size_t rank = 0; rank < all.size(); ++rank)
    lists_[rank] = {start_of(rank), start_of(rank + 1)};
}

/// The longest list leads, so that one with a few more transfers than the rest adds only those.
void ReplicaGatherer::catch_up() {
  while (true) {
    const auto longest = *std::ranges::max_element(lists_, {}, &std::span<const Transfer>::size);
    if (longest.empty()) return;
    const Transfer next = longest[0];
    for (std::size_t rank = 0; rank < lists_.size(); ++rank) {
      takers_[rank].reset();
      if (lists_[rank].empty() || lists_[rank][0] != next) continue;
      takers_[rank] = replica_.announcements()[rank].number;
      lists_[rank] = lists_[rank].subspan(1);
    }
    if (takers_[replica_.rank()]) return;

    const std::shared_ptr<FullBucket> bucket(buckets_.at(next.bucket));
    const auto form = static_cast<Form>(next.form);
    const std::size_t bytes = next.count * size_of(bucket->dtype_of(form));
    if (spare_.size() < bytes) {
      spare_ = {};
      spare_ = Block(replica_.device(), bytes, Pool::scratch);
    }
    if (next.reduces == 0) {
      replica_.await(bucket->start_gather(form, next.first, next.count, spare_.data()));
      continue;
    }
    zero_bytes(replica_.device(), spare_.data(), bytes);
    replica_.await(bucket->start_reduce(spare_.data(), takers_));
    bucket->add_reduced(spare_.data());
  }
}

void ReplicaGatherer::close_round() {
  catch_up();
  spare_ = {};
  replica_.end_exchange();
  is_busy_ = false;
}

void ReplicaGatherer::serve() {
  own_.clear();
  exchange_lists();
  catch_up();
  spare_ = {};
}

}  // namespace ebb::detail
