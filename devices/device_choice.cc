// Parsing device requests and matching them with a machine.
#include "devices/device_choice.h"

#include <algorithm>

#include "devices/fail.h"
#include "devices/option_text.h"
#include "devices/pool_sizes.h"

namespace ebb::detail {
namespace {

using Kind = DeviceRequest::Kind;

/// The N of "prefix:N".
std::optional<int> number_after(std::string_view prefix, std::string_view text) {
  const std::vector<std::string_view> parts = split(text, ':');
  if (parts.size() != 2 || parts[0] != prefix) return {};
  return whole_number<int>(parts[1]);
}

std::string describe_gpu(const Machine& machine, int id) {
  const DeviceInfo& gpu = machine.gpus[id];
  return fmt::format(
      "{} ({}, {})", device_name(id), gpu.model,
      gpu.problem.empty() ? format_bytes(gpu.free_bytes) + " free" : "unusable: " + gpu.problem);
}

std::string describe_gpus(const Machine& machine, const std::vector<int>& ids) {
  std::string text;
  for (const int id : ids) text += (text.empty() ? "" : ", ") + describe_gpu(machine, id);
  return text;
}

std::string why_no_gpu(const Machine& machine) {
  return machine.gpu_problem.empty() ? "none was found" : machine.gpu_problem;
}

[[noreturn]] void refuse(const DeviceRequest& request, const Machine& machine,
                         const std::string& why) {
  std::string inventory = "cpu";
  for (int id = 0; id < std::ssize(machine.gpus); ++id)
    inventory += ", " + describe_gpu(machine, id);
  if (machine.gpus.empty()) inventory += fmt::format(" and no GPU ({})", why_no_gpu(machine));
  fail("device = \"{}\": {}; this machine has {}", request.text, why, inventory);
}

DeviceChoice choose_listed(const DeviceRequest& request, const Machine& machine) {
  std::string names;
  for (const int id : request.ids) {
    const std::string name = device_name(id);
    if (std::count(request.ids.begin(), request.ids.end(), id) > 1) {
      refuse(request, machine, name + " is named twice");
    }
    if (id >= std::ssize(machine.gpus)) refuse(request, machine, "there is no " + name);
    if (id != cpu_id && !machine.gpus[id].problem.empty()) {
      refuse(request, machine, name + " cannot be used");
    }
    names += (names.empty() ? "" : ", ") + name;
  }
  return {request.ids, fmt::format("Using {}, as asked.", names)};
}

}  // namespace

std::string device_name(int id) { return id == cpu_id ? "cpu" : fmt::format("gpu:{}", id); }

DeviceRequest parse_device_request(std::string_view text) {
  const std::string lower = lower_case(trimmed(text));
  DeviceRequest request{std::string(text), Kind::automatic, 1, {}};
  if (lower == "auto") return request;
  request.kind = Kind::freest;
  request.count = lower == "gpu" ? 1 : number_after("gpus", lower).value_or(0);
  if (request.count > 0) return request;
  request.kind = Kind::listed;
  for (const std::string_view name : split(lower, ',')) {
    const std::optional<int> id = name == "cpu" ? cpu_id : number_after("gpu", name);
    if (!id) {
      fail(
          "device = \"{}\": cannot read \"{}\"; give \"auto\", \"cpu\", \"gpu\", \"gpu:0\", a "
          "number "
          "of GPUs such as \"gpus:2\", or a list such as \"gpu:0,gpu:2\"",
          text, name);
    }
    request.ids.push_back(*id);
  }
  return request;
}

DeviceChoice choose_devices(const DeviceRequest& request, const Machine& machine) {
  if (request.kind == Kind::listed) return choose_listed(request, machine);
  std::vector<int> usable, unusable;
  for (int id = 0; id < std::ssize(machine.gpus); ++id) {
    (machine.gpus[id].problem.empty() ? usable : unusable).push_back(id);
  }
  if (request.kind == Kind::automatic && usable.empty()) {
    return {{cpu_id},
            fmt::format("Using cpu, since no GPU is usable: {}.",
                        unusable.empty() ? why_no_gpu(machine) : describe_gpus(machine, unusable))};
  }
  if (std::ssize(usable) < request.count) {
    refuse(request, machine,
           usable.empty()
               ? "no GPU is usable"
               : fmt::format("it needs {} GPUs but can use only {}", request.count, usable.size()));
  }
  std::stable_sort(usable.begin(), usable.end(), [&](int a, int b) {
    return machine.gpus[a].free_bytes > machine.gpus[b].free_bytes;
  });
  usable.resize(request.count);
  return {usable,
          fmt::format("Using {}, the usable GPU{} with most free memory{}{}.",
                      describe_gpus(machine, usable), request.count > 1 ? "s" : "",
                      unusable.empty() ? "" : ", passing over ", describe_gpus(machine, unusable))};
}

OpenedDevices open_devices(const DeviceRequest& request, Machine machine,
                           const std::function<std::unique_ptr<Backend>(int gpu)>& open) {
  while (true) {
    OpenedDevices opened{choose_devices(request, machine), {}};
    for (const int id : opened.choice.ids) {
      try {
        opened.backends.push_back(id == cpu_id ? nullptr : open(id));
      } catch (const Error& error) {
        machine.gpus[id].problem = fmt::format("it failed to open: {}", error.what());
        break;
      }
    }
    if (opened.backends.size() == opened.choice.ids.size()) return opened;
  }
}

}  // namespace ebb::detail
