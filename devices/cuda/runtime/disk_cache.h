// Compiled kernels and tuned choices, kept on disk between runs.
#pragma once

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace ebb::detail::gpu {

namespace fs = std::filesystem;

/// A file holds a checksum, the whole key and the value. Processes may share a folder. A folder
/// that is missing, damaged or read-only only causes misses.
class DiskCache {
 public:
  /// `kernels` in $EBB_CACHE_DIR, $XDG_CACHE_HOME/ebb or ~/.cache/ebb. Empty if none is known.
  static fs::path default_folder() {
    if (const fs::path own = from_environment("EBB_CACHE_DIR"); !own.empty())
      return own / "kernels";
    if (const fs::path caches = from_environment("XDG_CACHE_HOME"); caches.is_absolute()) {
      return caches / "ebb/kernels";
    }
    const fs::path home = from_environment("HOME");
    return home.empty() ? home : home / ".cache/ebb/kernels";
  }

  /// An empty `folder` keeps nothing.
  explicit DiskCache(fs::path folder, std::uintmax_t limit_bytes = 128 << 20)
      : folder_(std::move(folder)), limit_bytes_(limit_bytes) {}

  std::optional<std::string> find(const std::string& key) const {
    if (folder_.empty()) return std::nullopt;
    const fs::path path = path_of(key);
    std::error_code error;
    const std::uintmax_t size = fs::file_size(path, error);
    if (error || size < digest_length || size > limit_bytes_) return std::nullopt;
    std::string text(size, '\0');
    if (!std::ifstream(path, std::ios::binary).read(text.data(), size)) return std::nullopt;

    const std::string_view body = std::string_view(text).substr(digest_length);
    const std::string start = heading(key);
    if (!text.starts_with(digest(body)) || !body.starts_with(start)) return std::nullopt;
    fs::last_write_time(path, fs::file_time_type::clock::now(), error);
    return std::string(body.substr(start.size()));
  }

  void store(const std::string& key, const std::string& value) const {
    if (folder_.empty()) return;
    std::error_code error;
    // The cache holds code that will run, so other users must not write to it, whatever the umask.
    const auto protect = [&](const fs::path& path) {
      fs::permissions(path, fs::perms::group_write | fs::perms::others_write,
                      fs::perm_options::remove, error);
    };
    if (fs::create_directories(folder_, error)) protect(folder_);
    // A draft has the extension too, so that one left by a killed process is trimmed in time.
    const fs::path draft = folder_ / fmt::format("{}-{}{}", digest(key), gettid(), extension);
    const std::string body = heading(key) + value;
    std::ofstream file(draft, std::ios::binary);
    protect(draft);
    file << digest(body) << body;
    file.close();
    if (file) fs::rename(draft, path_of(key), error);
    if (!file || error) fs::remove(draft, error);
    trim();
  }

 private:
  static constexpr std::size_t digest_length = 16;
  static constexpr std::string_view extension = ".ebbkernel";

  /// FNV-1a, in hexadecimal.
  static std::string digest(std::string_view text) {
    std::uint64_t hash = 0xCBF29CE484222325;
    for (const unsigned char byte : text) hash = (hash ^ byte) * 0x100000001B3;
    return fmt::format("{:016x}", hash);
  }

  static std::string heading(const std::string& key) {
    return fmt::format("\n{}\n{}", key.size(), key);
  }

  static fs::path from_environment(const char* name) {
    const char* value = secure_getenv(name);
    return value != nullptr ? value : "";
  }

  fs::path path_of(const std::string& key) const { return folder_ / digest(key).append(extension); }

  /// Removes the entries used longest ago, until the folder is within its limit.
  void trim() const {
    std::vector<std::tuple<fs::file_time_type, std::uintmax_t, fs::path>> files;
    std::uintmax_t total = 0;
    std::error_code error;
    for (fs::directory_iterator entry(folder_, error), end; entry != end; entry.increment(error)) {
      if (entry->path().extension() != extension) continue;
      const std::uintmax_t size = entry->file_size(error);
      if (error) continue;
      files.emplace_back(entry->last_write_time(error), size, entry->path());
      total += size;
    }
    std::sort(files.begin(), files.end());
    for (const auto& [time, size, path] : files) {
      if (total <= limit_bytes_) break;
      fs::remove(path, error);
      total -= size;
    }
  }

  fs::path folder_;
  std::uintmax_t limit_bytes_;
};

}  // namespace ebb::detail::gpu
