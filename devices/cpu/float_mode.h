// The calling thread's treatment of denormal numbers, which are many times slower to compute with.
#pragma once

#include <cstdint>

namespace ebb::detail {

/// Treats denormals as zero, rounds to nearest and masks traps. Returns the mode it replaced.
std::uint64_t enter_compute_mode() noexcept;
void restore_float_mode(std::uint64_t saved) noexcept;

}  // namespace ebb::detail
