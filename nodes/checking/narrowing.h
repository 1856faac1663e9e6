// Finds the node whose gradient rule is wrong, by checking each node alone.
#pragma once

#include "nodes/checking/differences.h"

namespace ebb::detail {

struct Narrowing {
  std::optional<GradientReport::Culprit> culprit;
  bool met_kinks = false;
};

struct NarrowingOptions {
  bool allows_poles = true;  ///< a gradient that is not finite counts as a kink
  bool only_custom = false;  ///< built-in ops are trusted
};

/// Goes back from the loss, along the paths to the suspects, and stops at the first wrong node.
/// Each node gets its real operands and its real dy.
Narrowing narrow_down(const FlatGraph& graph, std::span<const NodeId> suspects,
                      GradientCheckOptions options, NarrowingOptions narrowing = {});

}  // namespace ebb::detail
