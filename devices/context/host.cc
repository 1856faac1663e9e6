// Reading the affinity mask, control groups and /proc.
#include "devices/context/host.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <fstream>
#include <thread>

#include "devices/base/text.h"
#include "devices/cpu/cpu_backend.h"

namespace ebb::detail {
namespace {

std::string first_line(const std::string& path) {
  std::ifstream file(path);
  std::string line;
  std::getline(file, line);
  return line;
}

/// The value on the first line of the form "key: value".
std::string field(const char* path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    const std::string_view text = line;
    const std::size_t colon = text.find(':');
    if (colon != std::string_view::npos && trim(text.substr(0, colon)) == key) {
      return std::string(trim(text.substr(colon + 1)));
    }
  }
  return {};
}

/// Version 2 keeps "quota period" in one file and version 1 in two. No quota is "max" or "-1".
std::optional<int> quota_in(const std::string& folder, bool version_two) {
  const std::string text = version_two ? first_line(folder + "/cpu.max")
                                       : first_line(folder + "/cpu.cfs_quota_us") + ' ' +
                                             first_line(folder + "/cpu.cfs_period_us");
  const std::vector<std::string_view> parts = split_and_trim(text, ' ');
  const std::uint64_t quota = parse_count<std::uint32_t>(parts.front()).value_or(0);
  const std::uint64_t period = parse_count<std::uint32_t>(parts.back()).value_or(0);
  if (quota == 0 || period == 0) return {};
  return static_cast<int>((quota + period - 1) / period);
}

}  // namespace

std::optional<int> cpu_quota(const std::string& root) {
  std::optional<int> tightest;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string_view> parts = split_and_trim(line, ':');  // id, controllers, path
    if (parts.size() < 3) continue;
    const bool version_two = parts[1].empty();
    const std::vector<std::string_view> controllers = split_and_trim(parts[1], ',');
    if (!version_two && std::count(controllers.begin(), controllers.end(), "cpu") == 0) continue;
    const std::string mount = root + (version_two ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    // A parent's quota binds too, and a container may see its own group only at the top.
    for (std::string_view path = parts[2];; path = path.substr(0, path.rfind('/'))) {
      const std::optional<int> quota = quota_in(mount + std::string(path), version_two);
      if (quota) tightest = std::min(*quota, tightest.value_or(*quota));
      if (path.find('/') == std::string_view::npos) break;
    }
  }
  return tightest;
}

CoreSet affinity_mask() {
  CoreSet cores;
  std::array<cpu_set_t, cores.size() / CPU_SETSIZE> mask{};
  if (sched_getaffinity(0, sizeof mask, mask.data()) != 0)
    return ~(~cores << std::thread::hardware_concurrency());
  for (std::size_t core = 0; core < cores.size(); ++core)
    cores[core] = CPU_ISSET_S(core, sizeof mask, mask.data());
  return cores;
}

int share_of_cores(const CoreSet& own, std::span<const CoreSet> masks, std::optional<int> quota) {
  double share = 0;
  int in_use = 0;
  for (std::size_t core = 0; core < own.size(); ++core) {
    const auto users =
        std::ranges::count_if(masks, [&](const CoreSet& mask) { return mask[core]; });
    if (users > 0) ++in_use;
    if (own[core]) share += 1 / static_cast<double>(users);
  }
  if (quota && *quota < in_use) share = share * *quota / in_use;
  return std::max(1, static_cast<int>(share + 1e-6));  // Six thirds may add up to just under 2.
}

int usable_cores() {
  const CoreSet own = affinity_mask();
  return share_of_cores(own, {&own, 1}, cpu_quota());
}

DeviceInfo survey_cpu() {
  const auto memory = [](std::string_view key, int pages) {
    const std::string text = field("/proc/meminfo", key);  // "123 kB"
    const auto kilobytes = parse_count<std::size_t>(split_and_trim(text, ' ').front());
    return kilobytes ? *kilobytes * 1024
                     : static_cast<std::size_t>(std::max(0L, sysconf(pages) * getpagesize()));
  };
  const std::string model = field("/proc/cpuinfo", "model name");
  return {.name = "cpu",
          .model = model.empty() ? "unknown processor" : model,
          .capability = cpu_instruction_sets().front(),
          .free_bytes = memory("MemAvailable", _SC_AVPHYS_PAGES),
          .total_bytes = memory("MemTotal", _SC_PHYS_PAGES),
          .problem = {}};
}

}  // namespace ebb::detail
