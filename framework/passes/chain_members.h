// Which steps a chain (devices/primitives/chain.h) can hold, and what they are in it.
#pragma once

#include <optional>

#include "devices/primitives/chain.h"
#include "framework/ir/lowered_graph.h"

namespace ebb::detail {

struct ChainMember {
  enum class Role : std::uint8_t {
    given,  ///< an input that must be complete before the chain starts
    local,  ///< it can pass from one statement to the next
    late,   ///< a result that is complete only when the chain ends
  };
  Primitive primitive;
  List<Role> roles;  ///< by operand
  std::int64_t width =
      0;  ///< of its widest row; with no rows, all the points that a block computes
};

/// `rows` is as Chain::rows.
std::optional<ChainMember> to_member(const LoweredGraph& lowered, const Step& step,
                                     std::int64_t rows);

/// Each step must give a member. `is_kept` tells the buffers that other steps use, or the user.
Chain to_chain(const LoweredGraph& lowered, std::span<const Step> steps, std::int64_t rows,
               const std::function<bool(BufferId)>& is_kept);

}  // namespace ebb::detail
