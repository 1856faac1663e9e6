// Collectives among the threads of a team: each reads its part of the others' arrays.
#include "devices/sharding/collectives/team.h"

#include "devices/memory/device_state.h"

namespace ebb::detail {
namespace {

class TeamTransport final : public Transport {
 public:
  TeamTransport(Team& team, int rank, const Device& device)
      : team_(team),
        rank_(rank),
        device_(device),
        ready_(state_of(device).backend().make_fence()),
        done_(state_of(device).backend().make_fence()) {}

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
    const TeamTransport& transport;
  };

  /// GPUs wait for each other, and the host for none: a peer's array is read once it is ready, and
  /// this one's is not written again until the peers are done with it.
  template <class Visit>
  void for_each_peer(const Collective& collective, double weight, const Visit& visit) {
    const Offer offer{state_of(device_), collective.data, weight, *this};
    Backend& backend = state_of(device_).backend();
    if (ready_) ready_->place();
    team_.meet(rank_, &offer, collective.time_limit, [&](std::span<const void* const> offers) {
      for (int rank = 0; rank < std::ssize(offers); ++rank) {
        if (rank == rank_) continue;
        const Offer& peer = *static_cast<const Offer*>(offers[rank]);
        if (peer.transport.ready_) {
          peer.transport.ready_->hold(backend);
          readers_.push_back(peer.transport.done_);
        }
        visit(rank, peer);
      }
      if (done_) done_->place();
    });
    for (; !readers_.empty(); readers_.pop_back()) readers_.back()->hold(backend);
  }

  Team& team_;
  int rank_;
  Device device_;
  Block landing_;
  std::shared_ptr<Fence> ready_, done_;  ///< null on a CPU
  std::vector<std::shared_ptr<Fence>> readers_;
};

}  // namespace

std::unique_ptr<Transport> make_team_transport(Team& team, int rank, const Device& device) {
  return std::make_unique<TeamTransport>(team, rank, device);
}

}  // namespace ebb::detail
