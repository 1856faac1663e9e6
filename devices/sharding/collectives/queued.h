// Collectives that wait in a queue of a GPU's, as NCCL's do, so that the host need not.
#pragma once

#include <atomic>

#include "devices/sharding/collectives/team.h"

namespace ebb::detail {

/// A queue beside the device's own. No call waits for another rank. Another thread may call
/// is_launched() and abort(), but not during a launch.
class CollectiveQueue {
 public:
  /// Waits for the end of all its kernels, aborted or not, so that their memory can be freed.
  virtual ~CollectiveQueue() = default;

  /// The collectives from now on follow the work that the device has been given so far.
  virtual void follow_device() = 0;
  // These begin to launch a kernel, which is_launched() finishes.
  virtual void connect() = 0;
  virtual void reduce_scatter(const Collective& collective, std::optional<double> weight) = 0;
  virtual void all_gather(const Collective& collective) = 0;
  /// Throws if any collective has failed. It calls nothing of the driver's, which may be stuck.
  virtual bool is_launched() = 0;
  /// Call it after each collective's launch. Adds 1 to `finished` once that one has ended.
  virtual void count(std::atomic<std::uint64_t>& finished) = 0;
  /// As in Transport.
  virtual void join(std::size_t latest) = 0;
  /// Tells the kernels to stop, which they may not have done when it returns.
  virtual void abort() noexcept = 0;
};

/// `devices` are those of all the process's ranks. `team` is null if it has only this one.
std::unique_ptr<Transport> make_queued_transport(const char* name,
                                                 std::unique_ptr<CollectiveQueue> queue,
                                                 std::vector<Device> devices, Team* team, int rank,
                                                 double time_limit);

}  // namespace ebb::detail
