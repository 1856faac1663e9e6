// `ebb devices`: what this machine has to compute with.
#include <ebb/context.h>
#include <ebb/machine.h>
#include <fmt/core.h>

#include <algorithm>
#include <iostream>

#include "tools/ebb/subcommands.h"

namespace ebb::command {
namespace {

std::string or_unknown(const std::string& text) { return text.empty() ? "unknown" : text; }

std::string free_memory(const DeviceInfo& device) {
  constexpr double gibibyte = 1 << 30;
  if (device.total_bytes == 0) return "unknown";
  return fmt::format("{:.1f} of {:.1f} GiB", device.free_bytes / gibibyte,
                     device.total_bytes / gibibyte);
}

void print_table(const std::vector<DeviceInfo>& devices) {
  std::size_t width = 0;
  for (const DeviceInfo& device : devices) width = std::max(width, or_unknown(device.model).size());
  const auto print_row = [&](const std::string& name, const std::string& model,
                             const std::string& capability, const std::string& memory) {
    std::cout << fmt::format("{:6}  {:{}}  {:10}  {}\n", name, model, width, capability, memory);
  };
  print_row("device", "model", "capability", "free memory");
  for (const DeviceInfo& device : devices) {
    print_row(device.name, or_unknown(device.model), or_unknown(device.capability),
              free_memory(device));
    if (!device.problem.empty()) std::cout << "        not usable: " << device.problem << '\n';
  }
}

}  // namespace

void print_devices() {
  const Machine machine = survey_machine();
  std::vector<DeviceInfo> devices{machine.cpu};
  devices.insert(devices.end(), machine.gpus.begin(), machine.gpus.end());
  print_table(devices);

  std::cout << '\n';
  if (machine.gpus.empty()) std::cout << "no GPU: " << machine.gpu_problem << '\n';
  std::cout << "CUDA driver: " << or_unknown(machine.driver_version) << '\n'
            << "CUDA runtime: " << or_unknown(machine.runtime_version) << '\n'
            << "cuDNN: " << or_unknown(machine.cudnn_version) << '\n';

  const Context context({.device = "auto", .threads = 1});
  std::cout << "\nauto: " << context.reason() << '\n';
}

}  // namespace ebb::command
