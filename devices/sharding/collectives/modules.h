// The interfaces of the MPI and NCCL modules, which are loaded only when replicas need them.
#pragma once

#include <array>
#include <functional>
#include <string>

#include "devices/sharding/collectives/transport.h"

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
  /// Every long wait calls `check_others` over and over, and ends if that throws an Error.
  std::unique_ptr<Transport> (*open)(const Device& device, const Id& id, int rank, int size,
                                     double time_limit, std::function<void()> check_others);
};

}  // namespace ebb::detail
