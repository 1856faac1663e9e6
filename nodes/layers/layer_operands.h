// How a layer checks its sizes and operands, and finds its parameters in their graph.
#pragma once

#include <ebb/spatial.h>

#include "framework/graph/recorder.h"

namespace ebb::detail {

/// The parameter in the graph of x.
inline Expr beside(const Operand& x, const Parameter& parameter, const char* action) {
  return recorder_of(x, action).parameter(state_of(parameter), x.where);
}

/// conv1d, conv2d or conv3d.
Expr conv_nd(std::size_t axes, const auto&... arguments) {
  if (axes == 2) return conv2d(arguments...);
  return axes == 1 ? conv1d(arguments...) : conv3d(arguments...);
}

inline void require_positive(const char* layer, const char* what, std::int64_t size,
                             Location where) {
  if (size < 1) fail_at(where, "{}: {} must be at least 1, not {}", layer, what, size);
}

/// The type of x, which must be floating and [width] or [batch, width].
inline const Type& require_rows(const char* layer, const char* what, const Operand& x,
                                std::int64_t width) {
  const Type& type = type_of(x, layer);
  const Shape& shape = type.shape;
  if (shape.rank() < 1 || shape.rank() > 2 || shape[-1] != width) {
    fail_at(x.where, "{0}: {1} must be [{2}] or [batch, {2}], not {3}", layer, what, width, shape);
  }
  if (!is_floating(type.dtype)) {
    fail_at(x.where, "{}: {} must be floating, not {}; embed or cast it first", layer, what,
            type.dtype);
  }
  return type;
}

/// An error unless x is a valid expression of the tape, with that shape.
inline void require_shape(const char* layer, const char* what, const Tape& tape, const Operand& x,
                          const Shape& shape) {
  const Shape& given = tape.type(tape.id_of(handle_of(x), layer, x.where)).shape;
  // The catalog stores equal types once, so comparing addresses usually settles it.
  if (&given != &shape && given != shape)
    fail_at(x.where, "{}: {} must be {}, not {}", layer, what, shape, given);
}

}  // namespace ebb::detail
