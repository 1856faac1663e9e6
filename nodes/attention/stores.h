// Keys and values that grow in place. A store is [..., capacity, width], of which only the first
// rows are ever shown, so later ones can be written while those are in use.
#pragma once

#include <ebb/attention.h>

namespace ebb::detail {

/// concatenate({*earlier, rows}, -2), or just the rows. Outside a cell it is the start of a store.
/// If `earlier` is one too, and is not continued yet, only the rows are written.
Expr appended(const std::optional<Expr>& earlier, const Expr& rows);

/// scaled_dot_product_attention() for two results of appended(), whose last rows are the queries'
/// own. For a few queries it reads the stores, so that its plan does not depend on the length.
Expr attend_to_appended(const Expr& query, const Expr& keys, const Expr& values,
                        const AttentionOptions& options);

}  // namespace ebb::detail
