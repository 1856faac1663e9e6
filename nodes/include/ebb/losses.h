// Loss functions.
#pragma once

#include <ebb/expr.h>

namespace ebb {

enum class Reduce : std::uint8_t { mean, sum, none };

struct LossOptions {
  Reduce reduction = Reduce::mean;
};

/// -log_softmax(scores)[label], for scores [classes] or [1, classes].
Expr cross_entropy(Operand scores, Integer label);
/// The same for scores [..., classes] and labels [...] of type i32 or i64. A label out of range is
/// an error here and now, so labels that are neither an input nor an argmax are evaluated at once.
Expr cross_entropy(Operand scores, Operand labels, const LossOptions& options = {});

}  // namespace ebb
