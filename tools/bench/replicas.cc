// Timing a workload on data-parallel replicas.
#include "replicas.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>

#include "transformers.h"

namespace bench {
namespace {

struct Trainer {
  Trainer(const Workload& workload, const ebb::Context& context)
      : device(context.device()),
        model(context),
        loss(workload.build(context, model)),
        optimizer(model),
        graph(context, {.precision = workload.precision_on(context.device())}) {}

  /// The most that the pool has held: parameters, gradients and the optimizer's state; or
  /// workspaces and gathered buckets; or a backward pass's activations.
  double megabytes(ebb::Pool pool) const {
    return static_cast<double>(device.usage(pool).peak) / (1 << 20);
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

void time_replica(const Workload& workload, const ebb::Replica& replica,
                  ebb::ContextOptions options, bool full) {
  Trainer shared(workload, replica.context());
  replica.shard(shared.optimizer, {.full = full});
  shared.time(1, false);
  options.device = replica.context().device().name();
  if (options.threads == 0) options.threads = 1;
  std::optional<Trainer> alone;
  try {
    if (replica.rank() == 0) alone.emplace(workload, ebb::Context(options)).time(2, true);
  } catch (const ebb::Error& error) {
    fmt::print(stderr, "The plain loop fails: {}\n", error.what());
    alone.reset();
  }
  replica.sum(0);
  const double estimate = replica.sum(shared.time(1, false)) / replica.size();
  const int count = std::max(1, static_cast<int>(200 / estimate));

  // The two take turns, so that both see the same machine. The first rounds warm up.
  const int warming = estimate > 2000 ? 0 : 2, rounds = estimate > 2000 ? 3 : 9;
  std::vector<double> times, plain_times;
  const ebb::ReplicaTraffic before = replica.traffic();
  for (int round = 0; round < warming + rounds; ++round) {
    const double plain = alone ? alone->time(count, true) : 0;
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
  const auto pools = [](const Trainer& trainer) {
    return fmt::format(R"({{"parameters": {:.1f}, "scratch": {:.1f}, "gradients": {:.1f}}})",
                       trainer.megabytes(ebb::Pool::parameters),
                       trainer.megabytes(ebb::Pool::scratch),
                       trainer.megabytes(ebb::Pool::gradients));
  };
  fmt::print(
      R"({{"workload": "{}", "mode": "{}", "replicas": {}, "ms": {:.3f}, "plain_ms": {:.3f}, )"
      R"("speed_up": {:.3f}, "pools_mb": {}, "plain_pools_mb": {}, )"
      R"("reduced_mb": {:.2f}, "overlapped_mb": {:.2f}, "gathered_mb": {:.2f}}})"
      "\n",
      workload.name, workload.mode, replica.size(), times[rounds / 2], plain_times[rounds / 2],
      replica.size() * plain_times[rounds / 2] / times[rounds / 2], pools(shared),
      alone ? pools(*alone) : "null", per_step(&ebb::ReplicaTraffic::reduced),
      per_step(&ebb::ReplicaTraffic::overlapped), per_step(&ebb::ReplicaTraffic::gathered));
}

}  // namespace

Workload long_llama() {
  const auto build = [](const ebb::Context& context, const ebb::Model& model) {
    return llama_on({2, 1024}, context, model);
  };
  return {.name = "llama-2048", .build = build, .gpu_precision = ebb::DType::bf16};
}

void measure_replicas(const Workload& workload, const ebb::ContextOptions& options) {
  ebb::replicate(options,
                 [&](const auto& replica) { time_replica(workload, replica, options, false); });
}

void measure_full_shards(const Workload& workload, const ebb::ContextOptions& options) {
  ebb::replicate(options,
                 [&](const auto& replica) { time_replica(workload, replica, options, true); });
}

}  // namespace bench
