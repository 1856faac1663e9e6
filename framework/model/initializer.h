// Drawing a parameter's first values.
#pragma once

#include <ebb/init.h>
#include <ebb/shape.h>

#include <span>

#include "devices/base/philox.h"
#include "devices/base/private_access.h"

namespace ebb::detail {

/// Whether its elements depend on each other, so that draw() must make them all at once.
inline bool is_drawn_whole(const Initializer& initializer) {
  return state_of(initializer).kind == InitializerRule::Kind::orthogonal;
}

/// Elements `first` onward, a multiple of 4, of a parameter with `shape`.
void draw(const Initializer& initializer, const Shape& shape, const RandomStream& stream,
          std::size_t first, std::span<double> values);

}  // namespace ebb::detail
