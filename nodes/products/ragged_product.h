// Products of matrices whose sizes differ from sample to sample.
#pragma once

#include "framework/ir/packing.h"

namespace ebb::detail {

bool pack_matmul(Packing& node);

}  // namespace ebb::detail
