// Listing the true elements of a mask.
#include <algorithm>

#include "devices/cpu/routines.h"

namespace ebb::detail {
namespace {

void run_finding(const Finding& finding, const Call& call) {
  constexpr int piece = 256;
  const auto* const mask = static_cast<const std::uint8_t*>(call.operands[0]);
  auto* to = static_cast<std::int64_t*>(call.operands[1]);
  const Shape& extents = finding.extents;
  const int last = extents.rank() - 1;
  const std::int64_t size = extents.size(), width = extents[last];
  std::int64_t left = finding.count, row_start = 0;
  std::array<std::int64_t, max_rank> row{};
  for (std::int64_t start = 0; start < size && left > 0; start += piece) {
    // Every position is written and only the true ones are kept, since a branch would be a guess.
    std::array<std::uint8_t, piece> places;
    std::int64_t found = 0;
    const std::int64_t length = std::min<std::int64_t>(piece, size - start);
#pragma GCC unroll 8
    for (std::int64_t i = 0; i < length; ++i) {
      places[found] = static_cast<std::uint8_t>(i);
      found += mask[start + i] != 0 ? 1 : 0;
    }
    for (std::int64_t i = 0; i < found && left > 0; ++i, --left, to += last + 1) {
      const std::int64_t at = start + places[i];
      if (at - row_start >= width) {
        std::int64_t rest = at / width;
        row_start = rest * width;
        for (int axis = last - 1; axis >= 0; rest /= extents[axis--])
          row[axis] = rest % extents[axis];
      }
      for (int axis = 0; axis <= last; ++axis) to[axis] = axis < last ? row[axis] : at - row_start;
    }
  }
}

}  // namespace

Routine<Finding> Routines::find(const Finding& /*primitive*/) { return {run_finding}; }

}  // namespace ebb::detail
