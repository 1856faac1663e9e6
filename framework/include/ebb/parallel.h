// Data-parallel training: replicas that share out each step, and workers that share one model.
#pragma once

#include <ebb/communicator.h>
#include <ebb/optimizer.h>
#include <ebb/sampler.h>

#include <functional>

namespace ebb {
namespace detail {
class ReplicaState;
}

struct ReplicaOptions {
  /// The seconds that a replica waits for the others before it throws.
  double time_limit = 600;
  /// If set, this process is one replica, with the communicator's rank.
  Communicator* communicator = nullptr;
  /// Whether replicas on distinct GPUs use NCCL, where it is installed.
  bool nccl = true;
  /// Neighbouring gradients travel together until they are this large. A larger one goes alone.
  std::size_t bucket_bytes = std::size_t{4} << 20;
};

/// Of the arrays that one replica has passed to collectives, whole, in bytes.
struct ReplicaTraffic {
  std::size_t reduced = 0;     ///< gradients and running statistics
  std::size_t overlapped = 0;  ///< the part of those that was free to go before backward ended
  std::size_t gathered = 0;    ///< values
};

/// One copy of a training program. All replicas make the same calls of shard(), sum() and of
/// sharded optimizers' step(), minimize() and history(), in the same order.
class Replica {
 public:
  int rank() const;
  /// How many replicas there are.
  int size() const;
  /// Has this replica's device alone, with random numbers of its own.
  const Context& context() const;
  /// How gradients travel: "NCCL", "plain copies" and so on.
  std::string transport() const;
  ReplicaTraffic traffic() const;

  /// Gives the optimizer's whole model the first replica's values, and leaves each replica 1 /
  /// size() of the optimizer's state. Steps then use the mean of the replicas' gradients, weighted
  /// by StepOptions::samples. Add all parameters first, or else call this again. In a later call, a
  /// parameter that has been set or loaded since gets the values of the first replica that did so.
  /// Without that call, a step throws if the replicas' values differ.
  void shard(Optimizer& optimizer) const;
  Sampler sampler(Integer samples, const SamplerOptions& options = {}) const;
  /// The sum of what each replica passes.
  double sum(double value) const;

 private:
  friend struct detail::PrivateAccess;
  explicit Replica(std::shared_ptr<detail::ReplicaState> state) : state_(std::move(state)) {}

  std::shared_ptr<detail::ReplicaState> state_;
};

/// Calls `body` once for each of the chosen devices, each on a thread of its own. Under mpirun, or
/// with a communicator, each process calls it once, and a host's processes take the devices in
/// turn. If one replica throws, so do the others at their next exchange, and this passes on the
/// cause.
void replicate(const ContextOptions& devices, const ReplicaOptions& options,
               const std::function<void(const Replica&)>& body);
void replicate(const ContextOptions& devices, const std::function<void(const Replica&)>& body);

/// Hogwild: forks processes that each call body(worker) on one thread, with random numbers of their
/// own, and waits for them. `model` must be shared; their steps then change it with no lock. If one
/// throws or dies, the others are stopped and this throws. No other thread may change `model`.
void fork_workers(const Model& model, Integer workers, const std::function<void(int worker)>& body);

}  // namespace ebb
