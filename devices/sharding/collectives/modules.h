// The interfaces of the MPI and NCCL modules, which are loaded only when replicas need them.
#pragma once

#include <array>
#include <string>

#include "devices/sharding/collectives/queued.h"

namespace ebb::detail {

struct MpiModule {
  /// Over all ranks. Starts MPI unless the program has.
  std::unique_ptr<Communicator> (*open_world)(double time_limit);
};

struct NcclModule {
  using Id = std::array<char, 128>;
  /// One rank makes this, for all to open.
  Id (*make_id)(const Device& device);
  /// The same for two devices of one host if and only if they are on one card.
  std::string (*card_of)(const Device& device);
  /// Of the library that has been loaded: 22304 for 2.23.4.
  int (*version)();
  std::unique_ptr<CollectiveQueue> (*open)(const Device& device, const Id& id, int rank, int size);
};

/// Empty if that version can serve. Among the threads of one process, earlier ones write straight
/// into a peer's arrays, but a pool's memory is mapped only for its own GPU.
inline std::string nccl_problem(int version, bool among_threads) {
  if (!among_threads || version >= 22300) return {};
  return fmt::format("threads need NCCL 2.23 or later, not {}.{}", version / 10000,
                     version / 100 % 100);
}

}  // namespace ebb::detail
