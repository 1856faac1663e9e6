// Attention as one primitive, which does not keep the scores.
#pragma once

#include "nodes/rules/composite.h"

namespace ebb::detail {

/// What the kernel is prepared for. Its causal mask has no offset.
struct AttentionSettings {
  std::int64_t causal;
  Fixed scale, dropout;
};

/// The type in which the primitive should take these checked operands: their own for a device's
/// kernel, or a wider one for tiles. Nothing if they are too short to gain, or need what neither
/// has. `mask` is the shape of what is added to the scores, and `is_exact` says that their type
/// holds it.
std::optional<DType> fused_type(const Expr& query, const Expr& key, const Expr& value,
                                const std::optional<Shape>& mask, bool is_exact,
                                const AttentionSettings& settings);
/// `mask` leaves each query a key. `stream` is the random stream of the dropout.
Expr fused_attention(const Expr& query, const Expr& key, const Expr& value,
                     const std::optional<Expr>& mask, const std::optional<Expr>& stream,
                     const AttentionSettings& settings);

/// x, which is [..., heads, queries, any], with the heads that share one of `key`'s as more
/// queries.
Expr by_key_head(const Expr& x, const Expr& key);

}  // namespace ebb::detail
