// Conversion between element types in host memory.
#pragma once

#include <ebb/dtype.h>

#include <cstddef>
#include <cstdint>

namespace ebb::detail {

/// Converts `count` dense elements. Floats round to nearest even. A float becomes an integer by
/// truncation, saturating, with NaN as 0; integers wrap; anything but 0 is true.
void convert(const void* from, DType from_type, void* to, DType to_type, std::size_t count);

/// Whether the type has that very number. bool has them all, as any value but 0 is true.
bool holds(DType dtype, std::int64_t number);

/// An error if the elements are integers, and `to_type` does not hold one of them.
void require_exact(const void* from, DType from_type, DType to_type, std::size_t count);

}  // namespace ebb::detail
