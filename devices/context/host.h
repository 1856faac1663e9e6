// What the operating system says about the host's processor and memory.
#pragma once

#include <ebb/machine.h>

#include <optional>
#include <string>

namespace ebb::detail {

/// The cores that the process may use, by its affinity mask and its control groups. At least 1.
int usable_cores();

/// The tightest CPU quota of the process's control groups, in cores, rounded up. `root` is where
/// /proc and /sys are.
std::optional<int> cpu_quota(const std::string& root = "");

DeviceInfo survey_cpu();

}  // namespace ebb::detail
