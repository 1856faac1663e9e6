// Address space and pages from the operating system. Backend's methods say what each does.
#pragma once

#include <cstddef>

namespace ebb::detail {

std::size_t host_page_size();
void* reserve_host_memory(std::size_t bytes);
bool commit_host_memory(void* start, std::size_t bytes);
/// Memory that forked processes share, or null.
void* map_shared_host_memory(std::size_t bytes);
void release_host_memory(void* start, std::size_t bytes) noexcept;

}  // namespace ebb::detail
