// Attention by a device's own kernel.
#pragma once

#include <ebb/attention.h>

namespace ebb::detail {

/// Nothing unless the device has a kernel that is worth it. The operands have been checked, and the
/// options have their scale, and no dropout unless the graph is training.
std::optional<Expr> fused_attention(const Expr& query, const Expr& key, const Expr& value,
                                    const AttentionOptions& options);

}  // namespace ebb::detail
