// How a layer checks its sizes and operands, and finds its parameters in their graph.
#pragma once

#include <ebb/spatial.h>

#include "framework/graph/recorder.h"
#include "nodes/rules/composing.h"

namespace ebb::detail {

/// The parameter in the graph of x.
inline Expr beside(const Operand& x, const Parameter& parameter, const char* action) {
  return recorder_of(x, action).parameter(state_of(parameter), x.where);
}

Expr add_adapters(Expr y, const Operand& x, const ParameterState& weight, std::int64_t first_row);

/// y is x through the rows of `weight` from `first_row` on. This adds what their adapters give.
inline Expr adapted(Expr y, const Operand& x, const ParameterState& weight,
                    std::int64_t first_row = 0) {
  return weight.adapters.empty() ? std::move(y) : add_adapters(std::move(y), x, weight, first_row);
}

/// split() without its vectors, since a warm step must not allocate.
template <std::size_t Count>
std::array<Expr, Count> split_last_axis(const Operand& x,
                                        const std::array<std::int64_t, Count>& sizes) {
  std::array<std::int64_t, Count + 1> settings{type_of(x).shape.rank() - 1};
  for (std::size_t k = 0; k < Count; ++k) settings[k + 1] = sizes[k];
  std::array<Expr, Count> pieces{record_split(x, settings)};
  Tape& tape = Tape::of(handle_of(x), "split", x.where);
  for (NodeId k = 1; k < Count; ++k) pieces[k] = tape.expr(handle_of(pieces[0]).index + k);
  return pieces;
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
