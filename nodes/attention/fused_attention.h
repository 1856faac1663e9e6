// Attention by a device's own kernel.
#pragma once

#include "nodes/rules/composite.h"

namespace ebb::detail {

/// What the kernel is prepared for. It has no mask but the causal one, with no offset.
struct AttentionSettings {
  std::int64_t causal;
  Fixed scale, dropout;
};

/// Whether the device has a kernel for these checked operands, and they are large enough for it.
bool gains_from_fusing(const Expr& query, const Expr& key, const Expr& value,
                       const AttentionSettings& settings);
/// `stream` is the random stream of the dropout, if there is any.
Expr fused_attention(const Expr& query, const Expr& key, const Expr& value,
                     const std::optional<Expr>& stream, const AttentionSettings& settings);

}  // namespace ebb::detail
