// Address space and pages from Linux. Backend's methods of the same names say what each does.
#pragma once

#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>

namespace ebb::detail {

inline constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;

/// Linux grants more than it has and kills the process later, so refuse what can never fit.
inline bool machine_could_hold(std::size_t bytes) {
  struct sysinfo machine {};
  if (sysinfo(&machine) != 0) return true;
  return bytes / machine.mem_unit <= machine.totalram + machine.totalswap;
}

inline std::size_t host_page_size() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

inline void* reserve_host_memory(std::size_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  // Huge pages spare large arrays most of their faults and address translations. The first few MB
  // keep small pages, so that a small program stays small. Refused advice changes only speed.
  const std::size_t small =
      2 * huge_page_bytes - reinterpret_cast<std::uintptr_t>(start) % huge_page_bytes;
  if (bytes > small) madvise(static_cast<std::byte*>(start) + small, bytes - small, MADV_HUGEPAGE);
  return start;
}

inline bool commit_host_memory(void* start, std::size_t bytes) {
  return machine_could_hold(bytes) && mprotect(start, bytes, PROT_READ | PROT_WRITE) == 0;
}

/// Memory that forked processes share, or null.
inline void* map_shared_host_memory(std::size_t bytes) {
  if (!machine_could_hold(bytes)) return nullptr;
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  return start == MAP_FAILED ? nullptr : start;
}

inline void release_host_memory(void* start, std::size_t bytes) noexcept { munmap(start, bytes); }

}  // namespace ebb::detail
