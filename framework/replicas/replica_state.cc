// One replica's connection to the others, and the check that all are making the same call.
#include "framework/replicas/replica_state.h"

#include <ebb/buffer.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <limits>

#include "devices/base/fail.h"
#include "devices/base/modules.h"
#include "devices/context/host.h"
#include "devices/sharding/collectives/modules.h"
#include "framework/model/model_state.h"

namespace ebb::detail {
namespace {

using HostName = std::array<char, 256>;

using Retirement = std::unique_ptr<ShardServer, decltype([](ShardServer* one) { one->retire(); })>;

HostName host_name() {
  HostName name{};
  if (gethostname(name.data(), name.size() - 1) != 0) fail("replicate: gethostname failed");
  return name;
}

std::string activity_of(const Announcement& announcement) {
  switch (announcement.kind) {
    case Announcement::Kind::shard: return "is sharding an optimizer";
    case Announcement::Kind::step:
      return fmt::format("is stepping optimizer {}", announcement.subject);
    case Announcement::Kind::history: return "is reading an optimizer's history or buckets";
    case Announcement::Kind::checkpoint: return "is saving a checkpoint";
    case Announcement::Kind::sum: return "is calling sum";
    case Announcement::Kind::change:
      return "is setting, loading or zeroing fully sharded parameters";
    default: return "has returned";
  }
}

bool has_run(std::span<const Announcement> all) {
  return std::ranges::count(all, Announcement::Kind::run, &Announcement::kind) > 0;
}

/// Says how the replicas' calls differ, in the same words on each. Empty if they agree.
std::string disagreement(std::span<const Announcement> all) {
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    if (all[rank].kind != Announcement::Kind::failure) continue;
    return fmt::format("replica {} failed: {}", rank, all[rank].message.data());
  }
  for (std::size_t rank = 1; rank < all.size() && !has_run(all); ++rank) {
    if (all[rank].kind != all[0].kind || all[rank].subject != all[0].subject) {
      return fmt::format(
          "replica 0 {} while replica {} {}; all must make the same calls, so one that has run out "
          "of samples calls step({{.samples = 0}})",
          activity_of(all[0]), rank, activity_of(all[rank]));
    }
    if (all[rank].settings != all[0].settings && all[0].kind == Announcement::Kind::change) {
      return fmt::format(
          "replicas 0 and {} change fully sharded parameters in different ways; each holds a part, "
          "so all must set or load the same values, in the same order",
          rank);
    }
    if (all[rank].settings != all[0].settings) {
      return fmt::format(
          "step: replicas 0 and {} differ in their learning rate, groups or step options; only "
          "`samples` may differ",
          rank);
    }
  }
  return {};
}

}  // namespace

HostPlace place_on_host(Communicator& communicator, double time_limit) {
  struct Seat {
    HostName host;
    CoreSet mask;
  };
  std::vector<Seat> seats(communicator.size());
  std::vector<std::size_t> offsets;
  for (std::size_t rank = 0; rank <= seats.size(); ++rank) offsets.push_back(rank * sizeof(Seat));
  const auto own = seats.begin() + communicator.rank();
  *own = {host_name(), affinity_mask()};
  communicator.all_gather({seats.data(), DType::u8, offsets, time_limit});
  std::vector<CoreSet> masks;
  for (const Seat& seat : seats) {
    if (seat.host == own->host) masks.push_back(seat.mask);
  }
  return {static_cast<int>(std::ranges::count(seats.begin(), own, own->host, &Seat::host)),
          share_of_cores(own->mask, masks, cpu_quota())};
}

ReplicaState::ReplicaState(const Context& context, const ReplicaOptions& options, Team& team,
                           int rank, std::vector<Device> devices)
    : context_(context),
      options_(options),
      rank_(rank),
      size_(static_cast<int>(devices.size())),
      team_(&team),
      team_devices_(std::move(devices)),
      on_host_(make_team_transport(team, rank, context.device("cpu"))),
      on_device_(make_team_transport(team, rank, context.device())),
      transport_name_(on_device_->name()) {}

ReplicaState::ReplicaState(const Context& context, const ReplicaOptions& options,
                           Communicator& communicator)
    : context_(context),
      options_(options),
      rank_(communicator.rank()),
      size_(communicator.size()),
      other_threads_(communicator.allows_other_threads()),
      on_host_(make_host_transport(communicator, context.device("cpu"))),
      on_device_(make_host_transport(communicator, context.device())),
      transport_name_(on_device_->name()) {}

void ReplicaState::try_nccl() {
  in_exchange_ = true;
  std::string problem, card;
  const NcclModule* nccl = nullptr;
  if (options_.nccl && device().is_gpu() && size_ > 1)
    nccl = static_cast<const NcclModule*>(load_module(nccl_module_file, problem));
  if (nccl) problem = nccl_problem(nccl->version(), team_ != nullptr);
  if (nccl && problem.empty()) {
    // NCCL refuses two ranks on one card, unless they claim to be on different hosts.
    const char* claimed = secure_getenv("NCCL_HOSTID");
    card = fmt::format("{} {}", claimed ? claimed : host_name().data(), nccl->card_of(device()));
  }
  std::vector<std::string> cards = gather_texts(card);
  std::ranges::sort(cards);
  if (nccl && !cards[0].empty() && std::ranges::adjacent_find(cards) == cards.end()) {
    const NcclModule::Id own = rank_ == 0 ? nccl->make_id(device()) : NcclModule::Id{};
    std::vector<NcclModule::Id> ids;
    gather<NcclModule::Id>({&own, 1}, ids);
    on_device_ = make_queued_transport("NCCL", nccl->open(device(), ids[0], rank_, size_),
                                       team_ ? team_devices_ : std::vector{device()}, team_, rank_,
                                       options_.time_limit);
    transport_name_ = on_device_->name();
  } else if (!problem.empty()) {
    transport_name_ += fmt::format(" ({})", problem);
  }
  in_exchange_ = false;
}

void ReplicaState::require_own_process() const {
  if (!origin_.is_inherited()) return;
  fail("a process that a replica has forked cannot exchange anything with the replicas");
}

std::span<const double> ReplicaState::announce(const Announcement& own) {
  require_own_process();
  if (!on_host_) throw Error(why_closed_);
  while (true) {
    // No rank may disconnect while another's GPU still waits for what it has sent.
    if (own.kind == Announcement::Kind::end) device().synchronize();
    in_exchange_ = true;
    gather<Announcement>({&own, 1}, announcements_);
    if (const std::string problem = disagreement(announcements_); !problem.empty())
      throw Error(problem);
    if (own.kind == Announcement::Kind::run || !has_run(announcements_)) break;
    server->serve();
  }
  numbers_.clear();
  for (const Announcement& announcement : announcements_) numbers_.push_back(announcement.number);
  return numbers_;
}

void ReplicaState::interrupt(const char* reason) {
  if (!in_exchange_ || !on_host_) return;
  if (team_) team_->fail_for_all(rank_, reason);
  close(fmt::format("the replicas cannot go on, since an exchange failed: {}", reason));
}

void ReplicaState::leave() {
  const Retirement retirement(server.get());
  if (origin_.is_inherited()) return close({});
  // A thread must be waited for in any case, however long it goes on alone.
  if (team_) options_.time_limit = std::numeric_limits<double>::infinity();
  announce({.kind = Announcement::Kind::end});
  close("this replica has ended; use it and its sharded optimizers only inside replicate()");
}

void ReplicaState::leave(const char* failure) noexcept {
  const Retirement retirement(server.get());
  if (origin_.is_inherited()) return close(failure);
  try {
    if (team_) {
      team_->fail_for_all(rank_, failure);
    } else if (on_host_ && !in_exchange_) {
      Announcement own{.kind = Announcement::Kind::failure};
      std::string_view(failure).copy(own.message.data(), own.message.size() - 1);
      gather<Announcement>({&own, 1}, announcements_);
    }
  } catch (...) {
    // The failure that is being reported matters more than one in reporting it.
    return close(failure);
  }
  close(failure);
}

void ReplicaState::close(std::string_view reason) noexcept {
  if (!on_host_) return;
  try {
    why_closed_ = reason;
  } catch (const std::exception&) {
    why_closed_ = "out of memory";  // Short enough to need no allocation.
  }
  if (origin_.is_inherited()) abandon(background_, on_device_, on_host_);
  background_.reset();
  on_device_.reset();
  on_host_.reset();
  team_devices_.clear();
}

void ReplicaState::reduce_scatter(void* data, DType dtype, std::span<const std::size_t> offsets,
                                  std::optional<double> weight) {
  if (offsets.back() == 0) return;
  await(started_);
  on_device_->reduce_scatter({data, dtype, offsets, options_.time_limit}, weight);
  on_device_->join(0);
  traffic.reduced += offsets.back() * size_of(dtype);
}

void ReplicaState::all_gather(void* data, DType dtype, std::span<const std::size_t> offsets) {
  if (offsets.back() == 0) return;
  await(started_);
  on_device_->all_gather({data, dtype, offsets, options_.time_limit});
  on_device_->join(0);
  traffic.gathered += offsets.back() * size_of(dtype);
}

/// A GPU's collectives go in its queues, so they need no thread.
Transport& ReplicaState::beside_device() {
  if (device().is_gpu() || !other_threads_) return *on_device_;
  if (!background_) background_ = make_background_transport(*on_device_);
  return *background_;
}

ReplicaState::Ticket ReplicaState::start_reduce_scatter(void* data, DType dtype,
                                                        std::span<const std::size_t> offsets,
                                                        std::optional<double> weight) {
  beside_device().reduce_scatter({data, dtype, offsets, options_.time_limit}, weight);
  traffic.reduced += offsets.back() * size_of(dtype);
  return ++started_;
}

ReplicaState::Ticket ReplicaState::start_all_gather(void* data, DType dtype,
                                                    std::span<const std::size_t> offsets) {
  beside_device().all_gather({data, dtype, offsets, options_.time_limit});
  traffic.gathered += offsets.back() * size_of(dtype);
  return ++started_;
}

void ReplicaState::await(Ticket ticket) {
  if (ticket <= awaited_) return;
  beside_device().join(started_ - ticket);
  awaited_ = ticket;
}

void ReplicaState::broadcast(const ParameterState& parameter, int from) {
  const DType dtype =
      parameter.dtype == DType::f32 || parameter.dtype == DType::f64 ? parameter.dtype : DType::u8;
  offsets_.assign(from + 1, 0);
  offsets_.resize(size_ + 1, parameter.bytes() / size_of(dtype));
  if (parameter.device() != device())
    return all_gather_on_host(parameter.values(), dtype, offsets_);
  all_gather(parameter.values(), dtype, offsets_);
}

void ReplicaState::all_gather_on_host(void* data, DType dtype,
                                      std::span<const std::size_t> offsets) {
  if (background_) await(started_);  // The two share a team or a communicator.
  if (offsets.back() > 0) on_host_->all_gather({data, dtype, offsets, options_.time_limit});
}

void ReplicaState::gather_bytes(const void* own, std::size_t bytes, void* all) {
  if (bytes == 0) return;
  offsets_.clear();
  for (int rank = 0; rank <= size_; ++rank) offsets_.push_back(rank * bytes);
  std::memcpy(static_cast<std::byte*>(all) + offsets_[rank_], own, bytes);
  all_gather_on_host(all, DType::u8, offsets_);
}

std::vector<std::string> ReplicaState::gather_texts(const std::string& own) {
  std::vector<std::size_t> lengths, offsets{0};
  gather<std::size_t>(std::array{own.size()}, lengths);
  for (const std::size_t each : lengths) offsets.push_back(offsets.back() + each);
  std::string joined(offsets.back(), ' ');
  joined.replace(offsets[rank_], own.size(), own);
  all_gather_on_host(joined.data(), DType::u8, offsets);
  std::vector<std::string> texts(size_);
  for (int rank = 0; rank < size_; ++rank)
    texts[rank] = joined.substr(offsets[rank], lengths[rank]);
  return texts;
}

OwnShard ReplicaState::make_sharded(DType dtype, std::span<const std::size_t> offsets) {
  if (!team_)
    return {dtype, context_.devices(),
            std::array{std::size_t{0}, offsets[rank_ + 1] - offsets[rank_]}};
  const OwnShard made = rank_ == 0 ? OwnShard(dtype, team_devices_, offsets) : OwnShard();
  OwnShard own;
  team_->meet(rank_, &made, options_.time_limit, [&](std::span<const void* const> offers) {
    own = {*static_cast<const OwnShard*>(offers[0]), static_cast<std::size_t>(rank_)};
  });
  return own;
}

void ReplicaState::read_shares(const Share& own, DType dtype, std::size_t offset,
                               std::span<std::byte> to) {
  const std::size_t element = size_of(dtype);
  const Share part = own.within(offset / element, to.size() / element, element);
  std::vector<std::size_t> counts, offsets{0};
  gather<std::size_t>({&part.count, 1}, counts);
  for (const std::size_t count : counts) offsets.push_back(offsets.back() + count);
  download_bytes(device(), to.data() + offsets[rank_] * element, part.data, part.count * element);
  all_gather_on_host(to.data(), dtype, offsets);
}

OwnShard::OwnShard(DType dtype, const std::vector<Device>& devices,
                   std::span<const std::size_t> offsets)
    : dtype_(dtype) {
  const auto starts = ShardDistribution::offsets({offsets.begin(), offsets.end() - 1});
  if (dtype == DType::f32) {
    vector_ = std::make_shared<ShardedVector<float>>(devices, offsets.back(), starts);
  } else {
    vector_ = std::make_shared<ShardedVector<double>>(devices, offsets.back(), starts);
  }
}

std::byte* OwnShard::open() {
  const auto open_as = [this]<class T>(T /*element*/) {
    return reinterpret_cast<std::byte*>(
        static_cast<ShardedVector<T>&>(*vector_).shard(index_).span.data());
  };
  return data_ = dtype_ == DType::f32 ? open_as(0.0F) : open_as(0.0);
}

}  // namespace ebb::detail
