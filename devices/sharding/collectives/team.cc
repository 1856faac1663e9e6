// Meetings of threads, at which each reads its part of the others' arrays.
#include "devices/sharding/collectives/team.h"

#include <algorithm>
#include <chrono>

#include "devices/base/fail.h"
#include "devices/memory/device_state.h"

namespace ebb::detail {

void Team::arrive(int rank, const void* offer, double time_limit) {
  std::unique_lock lock(mutex_);
  if (!failure_.empty()) throw Error(failure_);
  offers_[rank] = offer;
  if (++arrived_ == offers_.size()) return changed_.notify_all();
  constexpr double years = 1e8;  // any longer could overflow the clock
  changed_.wait_for(lock, std::chrono::duration<double>(std::min(time_limit, years)),
                    [&] { return arrived_ == offers_.size() || !failure_.empty(); });
  if (arrived_ == offers_.size()) return;
  if (failure_.empty()) {
    failure_ = fmt::format(
        "replica {} has waited for replica {} past the time limit of {} s; if that one is only "
        "slow, raise ReplicaOptions::time_limit",
        rank, std::ranges::find(offers_, nullptr) - offers_.begin(), time_limit);
    first_to_fail_ = rank;
    changed_.notify_all();
  }
  throw Error(failure_);
}

/// Needs no time limit: all have come, and they only copy.
void Team::depart() {
  std::unique_lock lock(mutex_);
  if (++departed_ < offers_.size()) {
    return changed_.wait(lock, [this, meeting = meetings_] { return meetings_ != meeting; });
  }
  std::ranges::fill(offers_, nullptr);
  arrived_ = departed_ = 0;
  ++meetings_;
  changed_.notify_all();
}

void Team::fail_for_all(int rank, const std::string& reason) {
  const std::lock_guard lock(mutex_);
  if (!failure_.empty()) return;
  failure_ = fmt::format("replica {} failed: {}", rank, reason);
  first_to_fail_ = rank;
  changed_.notify_all();
}

int Team::first_to_fail() {
  const std::lock_guard lock(mutex_);
  return first_to_fail_;
}

void Team::throw_if_failed() {
  const std::lock_guard lock(mutex_);
  if (!failure_.empty()) throw Error(failure_);
}

namespace {

class TeamTransport final : public Transport {
 public:
  TeamTransport(Team& team, int rank, const Device& device)
      : team_(team), rank_(rank), device_(device) {}

  const char* name() const override { return "plain copies"; }

  void reduce_scatter(const Collective& collective, std::optional<double> weight) override {
    const OwnedPart own(collective, rank_);
    double keep = weight.value_or(1);
    for_each_peer(collective, keep, [&](int /*rank*/, const Offer& peer) {
      if (own.count == 0) return;
      void* terms = own.in(peer.data);
      if (!share_memory(state_of(device_), peer.device)) {
        if (landing_.size() < own.bytes) landing_ = Block(device_, own.bytes, Pool::scratch);
        transfer(state_of(device_), landing_.data(), peer.device, terms, own.bytes);
        terms = landing_.data();
      }
      blend(device_, collective.dtype, own.count, own.in(collective.data), std::exchange(keep, 1),
            terms, peer.weight);
    });
  }

  void all_gather(const Collective& collective) override {
    for_each_peer(collective, 1, [&](int rank, const Offer& peer) {
      const OwnedPart part(collective, rank);
      DeviceState& own = state_of(device_);
      transfer(own, part.in(collective.data), share_memory(own, peer.device) ? own : peer.device,
               part.in(peer.data), part.bytes);
    });
  }

 private:
  struct Offer {
    DeviceState& device;
    void* data;
    double weight;
  };

  template <class Visit>
  void for_each_peer(const Collective& collective, double weight, const Visit& visit) {
    const Offer offer{state_of(device_), collective.data, weight};
    team_.meet(rank_, &offer, collective.time_limit, [&](std::span<const void* const> offers) {
      for (int rank = 0; rank < std::ssize(offers); ++rank) {
        if (rank != rank_) visit(rank, *static_cast<const Offer*>(offers[rank]));
      }
      device_.synchronize();
    });
  }

  Team& team_;
  int rank_;
  Device device_;
  Block landing_;
};

}  // namespace

std::unique_ptr<Transport> make_team_transport(Team& team, int rank, const Device& device) {
  return std::make_unique<TeamTransport>(team, rank, device);
}

}  // namespace ebb::detail
