// Recognising a cast, whose op is in core_ops.cc.
#pragma once

#include "framework/tape.h"

namespace ebb::detail {

bool is_cast(const Tape& tape, NodeId id);

}  // namespace ebb::detail
