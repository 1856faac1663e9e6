// Data-parallel training: replicas that share out each step, and workers that share one model.
#pragma once

#include <ebb/communicator.h>
#include <ebb/optimizer.h>
#include <ebb/sampler.h>
#include <ebb/sharded_vector.h>

#include <functional>
#include <map>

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

struct ShardOptions {
  /// Each replica keeps only its 1 / size() of the parameters and gradients too. A run gathers a
  /// bucket just before it needs it, and drops it afterwards. Sparse tables stay whole.
  bool full = false;
};

/// Parameters that lie end to end in a vector, which is cut into one shard for each replica.
template <class T>
struct ShardedBucket {
  std::vector<Parameter> parameters;
  std::vector<std::size_t> starts;  ///< of each parameter in the bucket; between them is padding
  /// Among threads the vectors have every shard, and this is 0. A process has only its own shard,
  /// which starts at this element of the bucket.
  std::size_t first;
  const ShardedVector<T>& values;
  /// The optimizer's arrays, by the names that history() gives them.
  std::map<std::string, const ShardedVector<T>*> state;
};

/// One copy of a training program. All replicas make the same calls of shard(), sum() and
/// for_each_bucket(), and of sharded optimizers' step(), minimize() and history(), in the same
/// order.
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
  void shard(Optimizer& optimizer, const ShardOptions& options = {}) const;
  /// Calls `work` with each bucket of a sharded optimizer, whose model has that element type. The
  /// vectors last until it returns.
  void for_each_bucket(const Optimizer& optimizer,
                       const std::function<void(const ShardedBucket<float>&)>& work) const;
  void for_each_bucket(const Optimizer& optimizer,
                       const std::function<void(const ShardedBucket<double>&)>& work) const;
  Sampler sampler(Integer samples, const SamplerOptions& options = {}) const;
  /// The sum of what each replica passes.
  double sum(double value) const;

 private:
  friend struct detail::PrivateAccess;
  explicit Replica(std::shared_ptr<detail::ReplicaState> state) : state_(std::move(state)) {}
  detail::ReplicaState& state() const { return *state_; }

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
