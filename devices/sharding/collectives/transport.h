// The collectives on one device's memory: among threads, over NCCL, or through a Communicator.
#pragma once

#include <ebb/communicator.h>
#include <ebb/device.h>

#include <memory>
#include <optional>

namespace ebb::detail {

/// As Communicator. A collective follows the work that the device has been given so far, and may
/// still be running when its call returns. Its offsets need not outlive the call.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual const char* name() const = 0;
  /// All ranks give a weight for their terms, or none does. It may also scale unowned elements.
  virtual void reduce_scatter(const Collective& collective, std::optional<double> weight) = 0;
  virtual void all_gather(const Collective& collective) = 0;
  /// The device's work from now on follows all collectives so far, but for that many of the latest.
  virtual void join(std::size_t /*latest*/) {}
};

/// A GPU's arrays pass through the host.
std::unique_ptr<Transport> make_host_transport(Communicator& communicator, const Device& device);

/// Runs a CPU's collectives on a thread of their own. It dies before `blocking`.
std::unique_ptr<Transport> make_background_transport(Transport& blocking);

/// The elements of a collective that one rank owns.
struct OwnedPart {
  OwnedPart(const Collective& collective, int rank)
      : count(collective.offsets[rank + 1] - collective.offsets[rank]),
        byte_offset(collective.offsets[rank] * size_of(collective.dtype)),
        bytes(count * size_of(collective.dtype)) {}

  /// Within a copy of the array.
  std::byte* in(void* array) const { return static_cast<std::byte*>(array) + byte_offset; }

  std::size_t count, byte_offset, bytes;
};

/// to = keep * to + weight * from, on the device.
void blend(const Device& device, DType dtype, std::size_t count, void* to, double keep, void* from,
           double weight);

}  // namespace ebb::detail
