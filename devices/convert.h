// Conversion between element types in host memory.
#pragma once

#include <ebb/dtype.h>

#include <cstddef>

namespace ebb::detail {

/// Converts `count` dense elements. Floats round to nearest even. A float becomes an integer by
/// truncation, saturating, with NaN as 0; integers wrap; anything but 0 is true.
void convert(const void* from, DType from_type, void* to, DType to_type, std::size_t count);

}  // namespace ebb::detail
