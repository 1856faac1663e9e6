// Finds the node whose gradient rule is wrong, by checking each node alone.
#pragma once

#include "nodes/checking/differences.h"

namespace ebb::detail {

struct Narrowing {
  std::optional<GradientReport::Culprit> culprit;
  bool met_kinks = false;
};

/// Goes back from the loss, along the paths to the suspects, and stops at the first wrong node.
/// Each node gets its real operands and its real dy. With `allows_poles`, a gradient that is not
/// finite counts as a kink.
Narrowing narrow_down(const FlatGraph& graph, std::span<const NodeId> suspects, bool allows_poles,
                      const GradientCheckOptions& options);
/// The same for custom ops alone, on the paths to all leaves.
std::optional<GradientReport::Culprit> check_custom_ops(const FlatGraph& graph,
                                                        std::span<const NodeId> leaves,
                                                        const GradientCheckOptions& options);

}  // namespace ebb::detail
