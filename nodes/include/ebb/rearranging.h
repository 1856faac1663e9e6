// Windows, padding and repetition, for values of any type. Negative axes count from the end.
#pragma once

#include <ebb/shaping.h>

namespace ebb {

/// Every `step`th position from `start` up to but not including `stop`. The step is at least 1.
Expr slice(Operand x, Axis axis, Integer start, Integer stop, Integer step);
/// One position of an axis, without that axis. A negative one counts from the end.
Expr select(Operand x, Axis axis, Integer position);
/// select() at every position.
std::vector<Expr> unbind(Operand x, Axis axis = 0);
/// Windows of `size` elements, `step` apart. `axis` counts them, and they lie on a new last axis.
Expr unfold(Operand x, Axis axis, Integer size, Integer step);

/// [..., rows, columns] to [..., length]. Offset 1 is just above the main diagonal.
Expr diagonal(Operand x, Integer offset = 0);
/// [..., length] to diagonal matrices [..., length, length].
Expr diag_embed(Operand x);

enum class PadMode : std::uint8_t { constant, reflect, replicate, circular };

struct PadOptions {
  PadMode mode = PadMode::constant;
  long double value = 0;  ///< of a type that holds every i64
};

/// `cells` holds pairs {before, after}, starting with the last axis. A negative number crops.
Expr pad(Operand x, const std::vector<std::int64_t>& cells, const PadOptions& options = {});

Expr flip(Operand x, const Axes& axes);
/// Moves elements `shift` places on along an axis; those that fall off come in at the start.
Expr roll(Operand x, Integer shift, Axis axis);
/// Repeats x along its last axes. With more counts than axes, x gets new first ones.
Expr tile(Operand x, const Shape& counts);
/// Repeats each position of an axis `count` times running.
Expr repeat_interleave(Operand x, Integer count, Axis axis);

}  // namespace ebb
