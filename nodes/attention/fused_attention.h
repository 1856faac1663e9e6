// Attention as one primitive, which does not keep the scores.
#pragma once

#include <ebb/activations.h>

#include "nodes/rules/composite.h"
#include "nodes/rules/elementwise_op.h"

namespace ebb::detail {

/// What the kernel is prepared for. Its causal mask has no offset.
struct AttentionSettings {
  std::int64_t causal;
  Fixed scale, dropout;
  std::int64_t is_short = 0, gives_scores = 0, samples = 0, longest = 0;  ///< as an Attention's
};

struct FusedForm {
  DType dtype;  ///< the operands' own for a device's kernel, or a wider one for tiles
  bool is_short = false;
};

/// How the primitive should take these checked operands. Nothing if they are too few to gain, or
/// need what no form has. `mask` is the shape of what is added to the scores, and `may_narrow` says
/// that a kernel in 16 bits could take it.
std::optional<FusedForm> fused_form(const Expr& query, const Expr& key, const Expr& value,
                                    const std::optional<Shape>& mask, bool may_narrow,
                                    AttentionSettings settings);
/// `mask` leaves each query a key, unless the form is short. `stream` is that of the dropout.
Expr fused_attention(const Expr& query, const Expr& key, const Expr& value,
                     const std::optional<Expr>& mask, const std::optional<Expr>& stream,
                     const AttentionSettings& settings);

/// The pack rule for q, k and v alone. The composite's first setting is its AttentionSettings.
bool pack_attention(Packing& node);

/// For each query, the most that is added to any of its scores.
Expr peak_of(const Expr& bias);
/// 1 for the queries that may look nowhere. They give zeros, where their softmax would give NaN.
Expr blind_queries(const Expr& peak);
inline Expr softmax_unless(const Expr& blind, const Expr& scores) {
  return unless(blind, softmax(unless(blind, scores)));
}

/// x, which is [..., heads, queries, any], with the heads that share one of `key`'s as more
/// queries.
Expr by_key_head(const Expr& x, const Expr& key);

}  // namespace ebb::detail
