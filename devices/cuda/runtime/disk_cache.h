// Compiled kernels and tuned choices, kept on disk between runs.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace ebb::detail::gpu {

/// Processes may share a folder. A folder that is missing, damaged or read-only only causes misses.
class DiskCache {
 public:
  /// `kernels` in $EBB_CACHE_DIR, $XDG_CACHE_HOME/ebb or ~/.cache/ebb. Empty if none is known.
  static std::filesystem::path default_folder();

  /// An empty `folder` keeps nothing.
  explicit DiskCache(std::filesystem::path folder, std::uintmax_t limit_bytes = 128 << 20)
      : folder_(std::move(folder)), limit_bytes_(limit_bytes) {}

  std::optional<std::string> find(const std::string& key) const;
  /// Then removes the entries used longest ago, if the folder is over its limit.
  void store(const std::string& key, const std::string& value) const;

 private:
  std::filesystem::path path_of(const std::string& key) const;
  void trim() const;

  std::filesystem::path folder_;
  std::uintmax_t limit_bytes_;
};

}  // namespace ebb::detail::gpu
