// Collectives on a device's memory through a Communicator, which knows only the host's.
#include "devices/sharding/collectives/transport.h"

#include <ebb/buffer.h>

#include "devices/memory/device_state.h"

namespace ebb::detail {
namespace {

class HostTransport final : public Transport {
 public:
  HostTransport(Communicator& communicator, const Device& device)
      : communicator_(communicator), device_(device) {}

  const char* name() const override {
    return device_.is_gpu() ? "the communicator, through host memory" : "the communicator";
  }

  void reduce_scatter(const Collective& collective, std::optional<double> weight) override {
    const std::size_t count = collective.offsets.back();
    if (weight)
      blend(device_, collective.dtype, count, collective.data, 0, collective.data, *weight);
    if (!device_.is_gpu()) return communicator_.reduce_scatter(collective);
    const Collective staged = stage(collective);
    const OwnedPart own(collective, communicator_.rank());
    download_bytes(device_, staged.data, collective.data, count * size_of(collective.dtype));
    communicator_.reduce_scatter(staged);
    upload_bytes(device_, own.in(collective.data), own.in(staged.data), own.bytes);
  }

  void all_gather(const Collective& collective) override {
    if (!device_.is_gpu()) return communicator_.all_gather(collective);
    const Collective staged = stage(collective);
    const OwnedPart own(collective, communicator_.rank());
    download_bytes(device_, own.in(staged.data), own.in(collective.data), own.bytes);
    communicator_.all_gather(staged);
    upload_bytes(device_, collective.data, staged.data,
                 collective.offsets.back() * size_of(collective.dtype));
  }

 private:
  Collective stage(Collective collective) {
    const std::size_t bytes = collective.offsets.back() * size_of(collective.dtype);
    if (staging_.size() < bytes) staging_.resize(bytes);
    collective.data = staging_.data();
    return collective;
  }

  Communicator& communicator_;
  Device device_;
  std::vector<std::byte> staging_;
};

}  // namespace

std::unique_ptr<Transport> make_host_transport(Communicator& communicator, const Device& device) {
  return std::make_unique<HostTransport>(communicator, device);
}

void blend(const Device& device, DType dtype, std::size_t count, void* to, double keep, void* from,
           double weight) {
  const FlatSweep::Range range{to, from, static_cast<std::int64_t>(count)};
  state_of(device).backend().sweep(
      {.dtype = dtype, .ranges = {&range, 1}, .keep = keep, .weight = weight});
}

}  // namespace ebb::detail
