// Counting requests for heap memory.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>

namespace bench {

/// How often any thread called malloc or a relative, as operator new does, while `work` ran. Empty
/// in a build that cannot replace malloc.
std::optional<std::size_t> count_allocations(const std::function<void()>& work);

}  // namespace bench
