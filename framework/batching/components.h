// The strongly connected components of a directed graph.
#pragma once

#include <cstdint>
#include <vector>

namespace ebb::detail {

/// For each vertex, the number of its component. An edge never leads to a higher number.
/// Takes linear time and does not recurse.
std::vector<std::uint32_t> find_components(const std::vector<std::vector<std::uint32_t>>& edges);

}  // namespace ebb::detail
