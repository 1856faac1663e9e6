// Keeps the padding of batches out of gradients.
//
// Padding gets a gradient of 0, but 0 times an infinite value or derivative is NaN. That does no
// harm in the padding itself. So these ops stand wherever a gradient adds up the rows of a batch.
#pragma once

#include "framework/ir/routes.h"

namespace ebb::detail {

/// Whether a gradient will be asked of a value on the planner's tape.
inline bool needs_gradient(const Tape& tape, NodeId id) { return tape[id].has(Node::trainable); }

/// The same batch, of which only the first `real` rows pass a gradient back. The others pass zeros.
Expr mute_padding(Routes& routes, const Expr& batch, std::int64_t real);
/// The same batch, with zeros for what is not finite in the other rows.
Expr finite_padding(Routes& routes, const Expr& batch, std::int64_t real);
/// The same with zeros in all of those rows. It has no gradient.
Expr zero_padding(Routes& routes, const Expr& batch, std::int64_t real);

/// Whether one of those has recorded the node.
bool is_padding_op(const Tape& tape, NodeId id);

}  // namespace ebb::detail
