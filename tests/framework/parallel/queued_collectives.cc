// How NCCL's queue is driven and watched, on simulated GPUs and a simulated queue.
#include <future>

#include "devices/sharding/collectives/modules.h"
#include "tests/framework/simulated_gpu.h"
#include "tests/framework/training/checks.h"

namespace ebb::test {
namespace {

/// What the ranks' queues have done.
struct Wire {
  std::atomic<int> launching = 0, launched = 0, aborted = 0;
  std::atomic<bool> is_stuck = false, is_broken = false;
};

class SimulatedQueue final : public detail::CollectiveQueue {
 public:
  SimulatedQueue(Wire& wire, int delay) : wire_(wire), delay_(delay) {}

  void follow_device() override {}
  void connect() override {}
  void reduce_scatter(const Collective& all, std::optional<double> /*weight*/) override {
    all_gather(all);
  }
  void all_gather(const Collective& /*collective*/) override {
    ++wire_.launching;
    polls_left_ = delay_ + 1;
  }
  bool is_launched() override {
    if (wire_.is_broken && polls_left_ == 0) throw Error("the network is down");
    if (polls_left_ > 0 && --polls_left_ == 0) ++wire_.launched;
    return polls_left_ == 0;
  }
  void count(std::atomic<std::uint64_t>& finished) override { finished += wire_.is_stuck ? 0 : 1; }
  void join(std::size_t /*latest*/) override {}
  void abort() noexcept override { ++wire_.aborted; }

 private:
  Wire& wire_;
  int delay_, polls_left_ = 0;
};

struct WatchedGpu {
  struct Backend : SimulatedGpu {
    void spoil(const std::string& reason) override { spoilt.set_value(reason); }
    std::promise<std::string> spoilt;
  };
  std::unique_ptr<Backend> owned = std::make_unique<Backend>();
  Backend& backend = *owned;
  Device device = detail::PrivateAccess::make<Device>(
      std::make_shared<detail::DeviceState>("gpu:7", std::move(owned), 0));

  auto open(Wire& wire, double time_limit, detail::Team* team = nullptr, int rank = 0) const {
    return make_queued_transport("NCCL", std::make_unique<SimulatedQueue>(wire, 300 * rank),
                                 {device}, team, rank, time_limit);
  }
};

}  // namespace

TEST_CASE(
    "no thread launches a collective before all have come, or goes on before all have launched") {
  constexpr int ranks = 3;
  Wire wire;
  detail::Team team(ranks);
  std::vector<std::jthread> threads;
  threads.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads.emplace_back([&, rank] {
      const WatchedGpu gpu;
      const auto transport = gpu.open(wire, 60, &team, rank);
      for (int round = 0; round < 20; ++round) {
        // This is where it might load a kernel, so no collective may be half launched.
        if (rank == round % ranks) std::this_thread::sleep_for(std::chrono::milliseconds(1));
        CHECK(wire.launching == round * ranks);
        CHECK(wire.launched == round * ranks);
        transport->all_gather({});
      }
    });
  }
}

TEST_CASE("a collective that is stuck or fails is aborted, though its thread waits for the GPU") {
  for (const bool breaks : {false, true}) {
    Wire wire;
    wire.is_stuck = true;
    const WatchedGpu gpu;
    const auto transport = gpu.open(wire, breaks ? 600 : 0.1);
    transport->all_gather({});
    wire.is_broken = breaks;
    const std::string cause = breaks ? "the network is down" : "passed the time limit";
    check_mentions(gpu.backend.spoilt.get_future().get(), {"gpu:7 has no valid values", cause});
    CHECK_ERROR(transport->all_gather({}), cause);
    CHECK(wire.aborted == 1);
  }
}

TEST_CASE("an abort spoils the devices of all threads, which it may release with stale values") {
  Wire wire;
  wire.is_stuck = true;
  const WatchedGpu own, peer;
  const auto transport = make_queued_transport("NCCL", std::make_unique<SimulatedQueue>(wire, 0),
                                               {own.device, peer.device}, nullptr, 0, 0.05);
  transport->all_gather({});
  check_mentions(peer.backend.spoilt.get_future().get(), {"has no valid values"});
}

TEST_CASE("threads do without a version of NCCL that writes into a peer's memory") {
  CHECK(detail::nccl_problem(22203, true) == "threads need NCCL 2.23 or later, not 2.22");
  CHECK(detail::nccl_problem(22203, false).empty());
  CHECK(detail::nccl_problem(22304, true).empty());
}

}  // namespace ebb::test
