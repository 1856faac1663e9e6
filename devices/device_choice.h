// From what the user asks for and what the machine has, to the devices that a context opens.
#pragma once

#include <ebb/machine.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "devices/backend.h"

namespace ebb::detail {

/// Stands for the CPU among GPU ids.
inline constexpr int cpu_id = -1;

/// "cpu" or "gpu:N".
std::string device_name(int id);

struct DeviceRequest {
  enum class Kind : std::uint8_t { automatic, freest, listed };
  std::string text;  ///< as the user wrote it
  Kind kind = Kind::automatic;
  int count = 1;         ///< of the freest
  std::vector<int> ids;  ///< of the listed

  bool is_cpu_only() const { return ids.size() == 1 && ids.front() == cpu_id; }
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
