// What Linux says about this process.
#pragma once

#include <malloc.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>
#include <string>

namespace ebb::test {

/// qemu has a thread of its own and no seccomp, and aborts if a forked child starts threads.
inline bool is_emulated() { return std::getenv("MESON_EXE_WRAPPER") != nullptr; }

/// Of "/proc/self/task" or "/proc/self/fd".
inline std::set<std::string> entries_of(const char* folder) {
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) names.insert(entry.path());
  return names;
}

/// Whether a thread other than the caller's runs or is ready to.
inline bool has_other_running_thread() {
  int running = 0;
  for (const std::string& task : entries_of("/proc/self/task")) {
    std::string status;
    std::getline(std::ifstream(task + "/stat"), status);
    running += status.find(") R ") != std::string::npos;
  }
  return running > 1;
}

/// The mappings whose line holds `name`.
inline int count_mappings(const std::string& name = "") {
  std::ifstream maps("/proc/self/maps");
  int count = 0;
  for (std::string line; std::getline(maps, line);) count += line.find(name) != std::string::npos;
  return count;
}

/// Always 0 under a sanitizer, which looks for leaks itself.
inline std::size_t heap_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

}  // namespace ebb::test
