// The strongly connected components of a directed graph.
#pragma once

#include <cstdint>

#include "devices/base/recycler.h"

namespace ebb::detail {

/// For each vertex, the number of its component. An edge never leads to a higher number.
/// Takes linear time and does not recurse.
List<std::uint32_t> find_components(const List<List<std::uint32_t>>& edges);

}  // namespace ebb::detail
