// Putting the elements of a strided array in row-major order.
#pragma once

#include <cstring>

#include "framework/formats/safetensors_header.h"

namespace ebb::detail {

/// In elements.
inline Shape row_major_strides(const Shape& shape) {
  Shape strides = shape;
  std::int64_t stride = 1;
  for (int axis = shape.rank(); axis-- > 0; stride *= shape[axis]) strides[axis] = stride;
  return strides;
}

/// Fills `to` with the array's row-major bytes from `offset` on. It has at least one axis.
inline void gather_strided(const std::byte* from, const TensorEntry& array, const Shape& strides,
                           std::size_t offset, std::span<std::byte> to) {
  const std::size_t width = size_of(array.dtype), length = array.shape[-1],
                    step = strides[-1] * width;
  for (std::size_t element = offset / width; !to.empty();) {
    const std::byte* source = from;
    std::size_t rest = element;
    for (int axis = array.shape.rank(); axis-- > 0; rest /= array.shape[axis])
      source += rest % array.shape[axis] * strides[axis] * width;
    const std::size_t count = std::min(length - element % length, to.size() / width);
    const auto copy = [&](std::size_t bytes) {
      for (std::size_t i = 0; i < count; ++i) std::memcpy(&to[i * bytes], source + i * step, bytes);
    };
    // A constant size makes each copy one instruction.
    width == 4 ? copy(4) : width == 2 ? copy(2) : copy(width);
    element += count;
    to = to.subspan(count * width);
  }
}

}  // namespace ebb::detail
