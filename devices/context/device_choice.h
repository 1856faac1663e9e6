// From what the user asks for and what the machine has, to the devices that a context opens.
#pragma once

#include <ebb/machine.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "devices/primitives/backend.h"

namespace ebb::detail {

/// Stands for the CPU among GPU ids.
inline constexpr int cpu_id = -1;

/// In place of a logical device's number: the processor is not divided into logical devices.
inline constexpr int whole_device = -1;

/// "cpu" or "gpu:N"; for a logical device, "cpu:K" or "gpu:N.K".
std::string device_name(int id, int logical = whole_device);

struct DeviceRequest {
  enum class Kind : std::uint8_t { automatic, freest, listed };
  std::string text;  ///< as the user wrote it
  Kind kind = Kind::automatic;
  int count = 1;                  ///< how many GPUs, for Kind::freest
  std::vector<int> ids;           ///< for Kind::listed
  std::vector<int> logical = {};  ///< one for each id

  bool is_cpu_only() const;
  /// The name of the device with `id`, when it is number `place` among the chosen.
  std::string name(std::size_t place, int id) const {
    return device_name(id, place < logical.size() ? logical[place] : whole_device);
  }
};

/// Reads ContextOptions::device.
DeviceRequest parse_device_request(std::string_view text);

struct DeviceChoice {
  std::vector<int> ids;
  std::string reason;
};

/// An error lists the devices that the machine has.
DeviceChoice choose_devices(const DeviceRequest& request, const Machine& machine);

struct OpenedDevices {
  DeviceChoice choice;
  std::vector<std::unique_ptr<Backend>> backends;  ///< one for each id; null for the CPU
};

/// Chooses and opens. A GPU for which `open` throws counts as unusable, and the choice is made
/// anew.
OpenedDevices open_devices(const DeviceRequest& request, Machine machine,
                           const std::function<std::unique_ptr<Backend>(int gpu)>& open);

}  // namespace ebb::detail
