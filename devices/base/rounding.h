// Rounding counts and sizes up.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ebb::detail {

constexpr std::int64_t divide_up(std::int64_t x, std::int64_t by) { return (x + by - 1) / by; }
constexpr std::size_t round_up(std::size_t x, std::size_t to) { return (x + to - 1) / to * to; }

}  // namespace ebb::detail
