// Gradients from given seeds, as expressions.
#pragma once

#include "nodes/definition.h"

namespace ebb::detail {

/// One for each source, zero where no gradient arrives.
std::vector<Expr> gradients_from(Tape& tape, std::span<const Seed> seeds,
                                 std::span<const NodeId> sources);

}  // namespace ebb::detail
