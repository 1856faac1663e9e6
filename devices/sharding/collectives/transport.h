// The collectives on one device's memory: among threads, over NCCL, or through a Communicator.
#pragma once

#include <ebb/communicator.h>
#include <ebb/device.h>

#include <memory>
#include <optional>

namespace ebb::detail {

/// As Communicator. The device has finished with the array before a call, and work that it is given
/// afterwards sees the results.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual const char* name() const = 0;
  /// All ranks give a weight for their terms, or none does. It may also scale unowned elements.
  virtual void reduce_scatter(const Collective& collective, std::optional<double> weight) = 0;
  virtual void all_gather(const Collective& collective) = 0;
};

/// A GPU's arrays pass through the host.
std::unique_ptr<Transport> make_host_transport(Communicator& communicator, const Device& device);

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
