// One replica's connection to the others, and the check that all are making the same call.
#pragma once

#include <ebb/parallel.h>
#include <ebb/sharded_vector.h>

#include <array>

#include "devices/base/forks.h"
#include "devices/sharding/collectives/team.h"
#include "framework/model/sharded_parameter.h"

namespace ebb::detail {

/// The header of every exchange. Its size is fixed, so replicas that are making different calls
/// can still exchange it, and find that out.
struct Announcement {
  enum class Kind : std::uint64_t {
    shard,
    step,
    history,
    checkpoint,
    sum,
    change,
    run,
    end,
    failure
  };
  Kind kind = Kind::end;
  std::uint64_t subject = 0;   ///< which optimizer, and which of its arrays
  std::uint64_t settings = 0;  ///< a digest of what must be the same everywhere
  double number = 0;
  std::array<char, 224> message{};
};

/// The part of a ShardedVector that one replica holds. Those of one process share the vector.
class OwnShard {
 public:
  OwnShard() = default;
  /// Of a vector of zeros in f32 or f64, in which device i has the elements from offsets[i] on.
  OwnShard(DType dtype, const std::vector<Device>& devices, std::span<const std::size_t> offsets);
  OwnShard(const OwnShard& other, std::size_t index)
      : vector_(other.vector_), dtype_(other.dtype_), index_(index) {}

  /// Takes memory on the first call. Null if there is no vector, or the shard is empty.
  std::byte* data() { return data_ || !vector_ ? data_ : open(); }
  /// As data() if that has been called, and else null.
  std::byte* data_if_any() const { return data_; }
  /// Makes these elements the shard's.
  void lend(std::byte* elements) { lend_shard(*vector_, index_, data_ = elements); }
  /// Waits for the device, and makes the host's copy stale.
  std::byte* open();
  template <class T>
  const ShardedVector<T>& vector() const {
    return static_cast<const ShardedVector<T>&>(*vector_);
  }

 private:
  std::shared_ptr<ShardedBytes> vector_;
  DType dtype_ = DType::f32;
  std::size_t index_ = 0;
  std::byte* data_ = nullptr;
};

/// Holds shards that other replicas may ask for at any time, for a run or a read of their own.
class ShardServer {
 public:
  virtual ~ShardServer() = default;
  /// Takes part in the runs that have just been announced.
  virtual void serve() = 0;
  /// No replica will ask again.
  virtual void retire() noexcept = 0;
};

/// For one thread at a time. Once an exchange has failed, all later ones throw.
class ReplicaState {
 public:
  /// One of the threads of a process, which has all their `devices`.
  ReplicaState(const Context& context, const ReplicaOptions& options, Team& team, int rank,
               std::vector<Device> devices);
  /// A replica that is a process of its own.
  ReplicaState(const Context& context, const ReplicaOptions& options, Communicator& communicator);

  using Ticket = std::uint64_t;

  int rank() const { return rank_; }
  int size() const { return size_; }
  const Context& context() const { return context_; }
  const Device& device() const { return context_.device(); }
  const ReplicaOptions& options() const { return options_; }
  const std::string& transport_name() const { return transport_name_; }
  bool allows_other_threads() const { return other_threads_; }

  /// Moves the device's collectives to NCCL if all replicas can.
  void try_nccl();

  /// An error in a forked child, which must not speak for its parent.
  void require_own_process() const;
  /// Starts an exchange, and returns each replica's `number`. Throws if their other fields differ.
  /// A run starts whatever the others announce, and they serve it before they go on.
  std::span<const double> announce(const Announcement& own);
  std::span<const Announcement> announcements() const { return announcements_; }
  void end_exchange() { in_exchange_ = false; }
  /// Call this after an exception. If an exchange is half done, no other can follow.
  void interrupt(const char* reason);
  /// A whole exchange: announces it, calls `body`, and ends or interrupts it. Returns the numbers.
  std::span<const double> exchange(const Announcement& own, const auto& body) try {
    announce(own);
    body();
    end_exchange();
    return numbers_;
  } catch (const std::exception& error) {
    interrupt(error.what());
    throw;
  }
  /// Tells the others that this replica has returned, or has thrown, and disconnects.
  void leave();
  void leave(const char* failure) noexcept;

  // These are for an exchange that has been announced. Offsets are as in Collective.
  /// The device's later work sees the results, but the host need not wait for a GPU.
  void reduce_scatter(void* data, DType dtype, std::span<const std::size_t> offsets,
                      std::optional<double> weight);
  void all_gather(void* data, DType dtype, std::span<const std::size_t> offsets);
  /// The same beside the device's work, which must leave `data` alone until await().
  Ticket start_reduce_scatter(void* data, DType dtype, std::span<const std::size_t> offsets,
                              std::optional<double> weight);
  Ticket start_all_gather(void* data, DType dtype, std::span<const std::size_t> offsets);
  /// For that collective and all before it.
  void await(Ticket ticket);
  /// Gives a parameter, on the device or on the host, the values that one rank has.
  void broadcast(const ParameterState& parameter, int from);
  void all_gather_on_host(void* data, DType dtype, std::span<const std::size_t> offsets);
  /// Lays all replicas' lists, which are equally long, end to end.
  template <class T>
  void gather(std::span<const T> own, std::vector<T>& all) {
    all.resize(own.size() * size_);
    gather_bytes(own.data(), own.size_bytes(), all.data());
  }
  std::vector<std::string> gather_texts(const std::string& own);
  /// A vector of zeros in which rank r has the elements from offsets[r] to offsets[r + 1].
  OwnShard make_sharded(DType dtype, std::span<const std::size_t> offsets);
  bool shares_vectors() const { return team_ != nullptr; }
  /// Copies an array from byte `offset` on to the host. The replicas' shares lie in their order.
  void read_shares(const Share& own, DType dtype, std::size_t offset, std::span<std::byte> to);

  ReplicaTraffic traffic;
  std::uint64_t optimizers = 0;         ///< that have been sharded
  std::unique_ptr<ShardServer> server;  ///< once a model has been fully sharded

 private:
  void gather_bytes(const void* own, std::size_t bytes, void* all);
  void close(std::string_view reason) noexcept;
  Transport& beside_device();

  Origin origin_;
  Context context_;
  ReplicaOptions options_;
  int rank_, size_;
  bool other_threads_ = true;
  Team* team_ = nullptr;
  std::vector<Device> team_devices_;
  std::unique_ptr<Transport> on_host_, on_device_;  ///< null once closed
  std::unique_ptr<Transport> background_;           ///< for a CPU's, once one has been started
  Ticket started_ = 0, awaited_ = 0;
  std::string transport_name_, why_closed_;
  bool in_exchange_ = false;
  std::vector<Announcement> announcements_;
  std::vector<double> numbers_;
  std::vector<std::size_t> offsets_;
};

struct HostPlace {
  int index = 0;  ///< among the ranks of the host
  int cores = 1;  ///< this rank's share
};
HostPlace place_on_host(Communicator& communicator, double time_limit);

}  // namespace ebb::detail
