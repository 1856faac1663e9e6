// `ebb selftest`: checks that replicas on some devices exchange the right numbers, and how fast.
#include <ebb/ebb.h>
#include <fmt/core.h>

#include <atomic>
#include <chrono>
#include <cmath>

#include "devices/memory/device_state.h"
#include "framework/replicas/replica_state.h"
#include "tools/ebb/subcommands.h"

namespace ebb::command {
namespace {

using detail::ReplicaState;

/// Odd ranks own less than even ones, and the second nothing.
std::vector<std::size_t> cut(std::size_t each, int ranks, bool evenly) {
  std::vector<std::size_t> offsets{0};
  for (int rank = 0; rank < ranks; ++rank)
    offsets.push_back(offsets.back() +
                      (evenly || rank % 2 == 0 ? each : (rank - 1) * each / ranks));
  return offsets;
}

void exchanging(ReplicaState& replica, const auto& body) {
  replica.exchange({.kind = detail::Announcement::Kind::sum}, body);
}

/// The count of wrong elements. All numbers are small and whole, so the sums are exact.
template <class T>
double check_collectives(ReplicaState& replica, std::size_t each, bool evenly, bool is_weighted) {
  const auto term = [](int rank, std::size_t i) {
    return static_cast<T>((i + 1) * (rank + 3) % 251);
  };
  const std::vector<std::size_t> offsets = cut(each, replica.size(), evenly);
  std::vector<T> values(offsets.back());
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = term(replica.rank(), i);
  Buffer<T> array(replica.device(), values);
  const auto weight = is_weighted ? std::optional(replica.rank() + 1.0) : std::nullopt;
  exchanging(replica, [&] {
    replica.await(
        replica.start_reduce_scatter(array.data(), detail::dtype_of<T>(), offsets, weight));
    replica.all_gather(array.data(), detail::dtype_of<T>(), offsets);
  });
  values = array.to_vector();
  double wrong = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    T sum = 0;
    for (int rank = 0; rank < replica.size(); ++rank)
      sum += term(rank, i) * (is_weighted ? rank + 1 : 1);
    wrong += values[i] != sum;
  }
  return wrong;
}

/// In GB/s, of what each replica sends and receives.
double measure_bandwidth(ReplicaState& replica, std::size_t bytes, bool reduces) {
  const auto offsets = cut(bytes / sizeof(float) / replica.size(), replica.size(), true);
  Buffer<float> array(replica.device(), offsets.back());
  const auto time = [&](int count) {
    replica.device().synchronize();
    exchanging(replica, [] {});
    const auto start = std::chrono::steady_clock::now();
    exchanging(replica, [&] {
      for (int i = 0; i < count; ++i) {
        reduces ? replica.reduce_scatter(array.data(), DType::f32, offsets, {})
                : replica.all_gather(array.data(), DType::f32, offsets);
      }
    });
    replica.device().synchronize();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / count;
  };
  time(1);
  return 1e-9 * static_cast<double>(bytes) * (replica.size() - 1) / replica.size() / time(5);
}

struct Learner {
  Learner(const Context& context, DType precision)
      : model(context), graph(context, {.precision = precision}) {
    for (int i = 0; i < 6; ++i) {
      const Linear layer(model.scope(std::to_string(i)), width, width);
      layers.push_back([layer](const Expr& x) { return x + tanh(layer(x)); });
    }
  }

  /// On the samples from `first` up to `end`.
  void train(int step, int first, int end) {
    std::vector<float> values;
    for (int i = first * width; i < end * width; ++i) values.push_back(std::sin(i * (step + 1.0F)));
    const Expr x = graph.input({end - first, width}, values);
    optimizer.minimize(mean(square(cast(layers(x), DType::f32))), {.samples = end - first});
    graph.clear();
  }

  static constexpr int width = 256;
  Model model;
  Sequential layers;
  SGD optimizer{model, {.learning_rate = 0.05, .momentum = 0.9}};
  Graph graph;
};

/// How far the replicas' parameters end from one device's, over how far those have moved.
double check_training(const Replica& replica, bool full, DType precision) {
  Learner shared(replica.context(), precision), alone(replica.context(), precision);
  replica.shard(shared.optimizer, {.full = full});
  std::vector<std::vector<float>> before;
  for (const Parameter& parameter : alone.model.parameters())
    parameter.set(
        before.emplace_back(shared.model.parameter(parameter.name()).value().to_vector()));
  const auto start_of = [](int rank) { return rank * (rank + 15) / 2; };  // The shares differ.
  for (int step = 0; step < 10; ++step) {
    shared.train(step, start_of(replica.rank()), start_of(replica.rank() + 1));
    alone.train(step, 0, start_of(replica.size()));
  }
  double error = 0, change = 0;
  for (std::size_t k = 0; k < before.size(); ++k) {
    const std::vector<float> expected = alone.model.parameters()[k].value().to_vector(),
                             got = shared.model.parameters()[k].value().to_vector();
    for (std::size_t i = 0; i < got.size(); ++i) {
      error += std::pow(got[i] - expected[i], 2);
      change += std::pow(expected[i] - before[k][i], 2);
    }
  }
  return std::sqrt(replica.sum(error) / replica.sum(change));
}

bool test_replica(const Replica& replica) {
  ReplicaState& state = detail::state_of(replica);
  const auto say = [&](const std::string& line) {
    if (replica.rank() > 0) return;
    fmt::print("{}\n", line);
    std::fflush(stdout);
  };
  bool passed = true;
  const auto report = [&](bool is_right, const std::string& what) {
    say(fmt::format("{:6}  {}", is_right ? "ok" : "FAILED", what));
    passed &= is_right;
  };
  if (replica.size() < 2)
    throw Error("selftest needs two replicas or more: list more devices, or start it with mpirun");
  say(fmt::format("{} replicas; gradients travel by {}", replica.size(), replica.transport()));
  for (const bool evenly : {true, false}) {
    for (const bool is_weighted : {false, true}) {
      double wrong = 0;
      for (const std::size_t each : {3, 300'007}) {
        wrong += check_collectives<float>(state, each, evenly, is_weighted) +
                 check_collectives<double>(state, each, evenly, is_weighted);
      }
      report(replica.sum(wrong) == 0,
             fmt::format("reduce-scatter{} and all-gather, of {} shards",
                         is_weighted ? " with weights" : "", evenly ? "equal" : "unequal"));
    }
  }
  for (const auto& [full, precision] :
       {std::pair(false, DType::f32), std::pair(true, DType::f32), std::pair(true, DType::bf16)}) {
    const double error = check_training(replica, full, precision);
    report(error < (precision == DType::f32 ? 1e-4 : 2e-2),
           fmt::format("10 steps in {} with {} sharded differ from one device's by {:.1e}",
                       to_string(precision), full ? "everything" : "the state", error));
  }
  for (const std::size_t megabytes : {4, 64}) {
    const double reduced = measure_bandwidth(state, megabytes << 20, true);
    say(fmt::format(
        "{:2} MB: reduce-scatter {:.1f} GB/s, all-gather {:.1f} GB/s, to and from each replica",
        megabytes, reduced, measure_bandwidth(state, megabytes << 20, false)));
  }
  return passed;
}

}  // namespace

bool selftest(const SelftestOptions& options) {
  std::atomic<bool> passed = true;
  replicate({.device = options.devices, .tf32 = false},
            {.time_limit = options.time_limit, .nccl = options.nccl, .bucket_bytes = 1 << 18},
            [&](const Replica& replica) {
              if (!test_replica(replica)) passed = false;
            });
  return passed;
}

}  // namespace ebb::command
