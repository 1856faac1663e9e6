// Recognising a cast, whose op is in core_ops.cc.
#pragma once

#include "framework/ir/tape.h"

namespace ebb::detail {

bool is_cast(const Tape& tape, NodeId id);
/// The node in that type. One that has it already is left, even in a gradient check.
NodeId cast_node(Tape& tape, NodeId id, DType dtype);

}  // namespace ebb::detail
