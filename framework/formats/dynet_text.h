// Models as DyNet 2's TextFileSaver writes them.
#pragma once

#include "framework/formats/host_array.h"

namespace ebb::detail {

/// Arrays are f32 and have the shapes that the file gives. Gradients are left out. The second
/// record of one name gets "#2" after it, and so on.
void read_dynet_file(const std::string& path, const TakeArray& take);

}  // namespace ebb::detail
