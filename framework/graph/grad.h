// Gradients as expressions of the user's graph.
#pragma once

#include "framework/ir/differentiate.h"

namespace ebb::detail {

/// One for each source, zero where no gradient arrives. A view that the seeds do not depend on gets
/// its part of the gradient of what it shows.
std::vector<Expr> gradients_from(Tape& tape, std::span<const Seed> seeds,
                                 std::span<const NodeId> sources);

}  // namespace ebb::detail
