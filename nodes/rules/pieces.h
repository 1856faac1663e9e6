// split() into a fixed number of pieces, for layers whose warm steps must not allocate.
#pragma once

#include <array>

#include "framework/ir/tape.h"

namespace ebb::detail {

/// `settings` is the axis, from 0, and then the sizes. Gives the first piece.
Expr record_split(const Operand& x, std::span<const std::int64_t> settings);

template <std::size_t Count>
std::array<Expr, Count> split_last_axis(const Operand& x,
                                        const std::array<std::int64_t, Count>& sizes) {
  std::array<std::int64_t, Count + 1> settings{type_of(x).shape.rank() - 1};
  for (std::size_t k = 0; k < Count; ++k) settings[k + 1] = sizes[k];
  std::array<Expr, Count> pieces{record_split(x, settings)};
  const Handle first = handle_of(pieces[0]);
  Tape& tape = Tape::of(first, "split", x.where);
  for (NodeId k = 1; k < Count; ++k) pieces[k] = tape.expr(first.index + k);
  return pieces;
}

}  // namespace ebb::detail
