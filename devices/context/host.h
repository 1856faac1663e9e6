// What the operating system says about the host's processor and memory.
#pragma once

#include <ebb/machine.h>

#include <bitset>
#include <optional>
#include <span>
#include <string>

namespace ebb::detail {

/// The cores that the process may use, by its affinity mask and its control groups. At least 1.
int usable_cores();

/// By the cores' numbers, up to the most that Linux supports.
using CoreSet = std::bitset<8192>;

/// The cores that the calling thread may run on.
CoreSet affinity_mask();

/// How many threads suit the process whose mask is `own`, which is one of `masks`. Each core is
/// split evenly among the masks that hold it, and all shares shrink alike to fit in `quota`. At
/// least 1.
int share_of_cores(const CoreSet& own, std::span<const CoreSet> masks, std::optional<int> quota);

/// The tightest CPU quota of the process's control groups, in cores, rounded up. `root` is where
/// /proc and /sys are.
std::optional<int> cpu_quota(const std::string& root = "");

DeviceInfo survey_cpu();

}  // namespace ebb::detail
