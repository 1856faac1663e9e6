// Attention by a device's own kernel.
#pragma once

#include "nodes/rules/composite.h"

namespace ebb::detail {

/// What the kernel is prepared for. Its causal mask has no offset.
struct AttentionSettings {
  std::int64_t causal;
  Fixed scale, dropout;
};

/// Whether the device has a kernel for these checked operands, and they are large enough for it.
/// `mask` is the shape of what is added to the scores.
bool gains_from_fusing(const Expr& query, const Expr& key, const Expr& value,
                       const std::optional<Shape>& mask, const AttentionSettings& settings);
/// `mask` is 0 or -inf, and leaves each query a key. `stream` is the random stream of the dropout.
Expr fused_attention(const Expr& query, const Expr& key, const Expr& value,
                     const std::optional<Expr>& mask, const std::optional<Expr>& stream,
                     const AttentionSettings& settings);

}  // namespace ebb::detail
