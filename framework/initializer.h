// Drawing a parameter's first values.
#pragma once

#include <ebb/init.h>
#include <ebb/shape.h>

#include <span>

#include "devices/philox.h"

namespace ebb::detail {

/// Elements `first` onward, a multiple of 4, of a parameter with `shape`.
void draw(const Initializer& initializer, const Shape& shape, const RandomStream& stream,
          std::size_t first, std::span<double> values);

}  // namespace ebb::detail
