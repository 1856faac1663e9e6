// Timing a workload on data-parallel replicas.
#include "replicas.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>

namespace bench {
namespace {

struct Trainer {
  Trainer(const Workload& workload, const ebb::Context& context)
      : device(context.device()),
        model(context),
        loss(workload.build(context, model)),
        optimizer(model),
        graph(context, {.precision = workload.precision_on(context.device())}) {}

  /// Takes the first step, and returns how much the optimizer allocated for it.
  double optimizer_megabytes() {
    graph.backward(loss(graph));
    const std::size_t before = device.usage(ebb::Pool::parameters).used;
    optimizer.step();
    graph.clear();
    return static_cast<double>(device.usage(ebb::Pool::parameters).used - before) / (1 << 20);
  }

  /// Milliseconds for each of `count` steps.
  double time(int count, bool plain) {
    device.synchronize();
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < count; ++i) {
      if (plain) graph.backward(loss(graph));
      plain ? optimizer.step() : optimizer.minimize(loss(graph));
      graph.clear();
    }
    device.synchronize();
    const std::chrono::duration<double, std::milli> spent =
        std::chrono::steady_clock::now() - start;
    return spent.count() / count;
  }

  ebb::Device device;
  ebb::Model model;
  Loss loss;
  ebb::Adam optimizer;
  ebb::Graph graph;
};

void time_replica(const Workload& workload, const ebb::Replica& replica) {
  Trainer shared(workload, replica.context()), alone(workload, replica.context());
  replica.shard(shared.optimizer);
  const double megabytes = shared.optimizer_megabytes();
  const double plain_megabytes = alone.optimizer_megabytes();
  const double estimate = replica.sum(shared.time(3, false)) / replica.size();
  const int count = std::max(2, static_cast<int>(200 / estimate));

  // The two take turns, so that both see the same machine. The first rounds warm up.
  constexpr int warming = 2, rounds = 9;
  std::vector<double> times, plain_times;
  const ebb::ReplicaTraffic before = replica.traffic();
  for (int round = 0; round < warming + rounds; ++round) {
    const double plain = replica.rank() == 0 ? alone.time(count, true) : 0;
    replica.sum(0);
    const double together = shared.time(count, false);
    if (round < warming) continue;
    plain_times.push_back(plain);
    times.push_back(together);
  }
  if (replica.rank() != 0) return;
  std::ranges::sort(times);
  std::ranges::sort(plain_times);
  const auto per_step = [&](std::size_t ebb::ReplicaTraffic::*bytes) {
    return static_cast<double>(replica.traffic().*bytes - before.*bytes) / count /
           (warming + rounds) / (1 << 20);
  };
  fmt::print(
      R"({{"workload": "{}", "mode": "{}", "replicas": {}, "ms": {:.3f}, "plain_ms": {:.3f}, )"
      R"("speed_up": {:.3f}, "optimizer_mb": {:.2f}, "plain_optimizer_mb": {:.2f}, )"
      R"("reduced_mb": {:.2f}, "overlapped_mb": {:.2f}, "gathered_mb": {:.2f}}})"
      "\n",
      workload.name, workload.mode, replica.size(), times[rounds / 2], plain_times[rounds / 2],
      replica.size() * plain_times[rounds / 2] / times[rounds / 2], megabytes, plain_megabytes,
      per_step(&ebb::ReplicaTraffic::reduced), per_step(&ebb::ReplicaTraffic::overlapped),
      per_step(&ebb::ReplicaTraffic::gathered));
}

}  // namespace

void measure_replicas(const Workload& workload, const ebb::ContextOptions& options) {
  ebb::replicate(options, [&](const ebb::Replica& replica) { time_replica(workload, replica); });
}

}  // namespace bench
