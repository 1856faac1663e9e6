// Parsing device requests and matching them with a machine.
#include "devices/context/device_choice.h"

#include <algorithm>

#include "devices/base/fail.h"
#include "devices/base/text.h"
#include "devices/memory/pool_sizes.h"

namespace ebb::detail {
namespace {

using Kind = DeviceRequest::Kind;

/// The N of "prefix:N".
std::optional<int> number_after(std::string_view prefix, std::string_view text) {
  const std::vector<std::string_view> parts = split_and_trim(text, ':');
  if (parts.size() != 2 || parts[0] != prefix) return {};
  return parse_count<int>(parts[1]);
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
  for (std::size_t i = 0; i < request.ids.size(); ++i) {
    const int id = request.ids[i];
    const std::string name = request.name(i, id);
    for (std::size_t earlier = 0; earlier < i; ++earlier) {
      if (request.name(earlier, request.ids[earlier]) != name) continue;
      refuse(request, machine,
             fmt::format("{} is named twice (logical devices are {} and {})", name,
                         device_name(id, 0), device_name(id, 1)));
    }
    if (id >= std::ssize(machine.gpus)) refuse(request, machine, "there is no " + device_name(id));
    if (id != cpu_id && !machine.gpus[id].problem.empty()) {
      refuse(request, machine, name + " cannot be used");
    }
    names += (names.empty() ? "" : ", ") + name;
  }
  return {request.ids, fmt::format("Using {}, as asked.", names)};
}

/// Adds the logical devices "K" or "K..L" of one processor. False if the text is neither.
bool add_logical(DeviceRequest& request, int id, std::string_view text) {
  constexpr int most = 1023;
  const std::size_t dots = text.find("..");
  const std::optional<int> first = parse_count<int>(text.substr(0, dots));
  const std::optional<int> last =
      dots == std::string_view::npos ? first : parse_count<int>(text.substr(dots + 2));
  if (!first || !last || *first > *last || *last > most) return false;
  for (int logical = *first; logical <= *last; ++logical) {
    request.ids.push_back(id);
    request.logical.push_back(logical);
  }
  return true;
}

/// False if the name cannot be read.
bool add_listed(DeviceRequest& request, std::string_view name) {
  if (name.starts_with("cpu:")) return add_logical(request, cpu_id, trim(name.substr(4)));
  const std::size_t dot = name.find('.');
  const std::optional<int> id = name == "cpu" ? cpu_id : number_after("gpu", name.substr(0, dot));
  if (!id) return false;
  if (dot != std::string_view::npos) return add_logical(request, *id, name.substr(dot + 1));
  request.ids.push_back(*id);
  request.logical.push_back(whole_device);
  return true;
}

}  // namespace

std::string device_name(int id, int logical) {
  std::string name = id == cpu_id ? "cpu" : fmt::format("gpu:{}", id);
  if (logical == whole_device) return name;
  return fmt::format("{}{}{}", name, id == cpu_id ? ':' : '.', logical);
}

bool DeviceRequest::is_cpu_only() const {
  return !ids.empty() && std::ranges::count(ids, cpu_id) == std::ssize(ids);
}

DeviceRequest parse_device_request(std::string_view text) {
  const std::string lower = lower_case(trim(text));
  DeviceRequest request{std::string(text), Kind::automatic, 1, {}};
  if (lower == "auto") return request;
  request.kind = Kind::freest;
  request.count = lower == "gpu" ? 1 : number_after("gpus", lower).value_or(0);
  if (request.count > 0) return request;
  request.kind = Kind::listed;
  for (const std::string_view name : split_and_trim(lower, ',')) {
    if (add_listed(request, name)) continue;
    fail(
        "device = \"{}\": cannot read \"{}\"; give \"auto\", \"cpu\", \"gpu\", \"gpu:0\", a "
        "number of GPUs such as \"gpus:2\", a list such as \"gpu:0,gpu:2\", or logical devices "
        "such as \"cpu:0..3\" or \"gpu:0.0,gpu:0.1\"",
        text, name);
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
      } catch (const OutOfMemory&) {
        throw;  // The host's, which says nothing about the GPU.
      } catch (const Error& error) {
        machine.gpus[id].problem = fmt::format("it failed to open: {}", error.what());
        break;
      }
    }
    if (opened.backends.size() == opened.choice.ids.size()) return opened;
  }
}

}  // namespace ebb::detail
