// Ops whose shapes depend on values. They read how many elements of a mask are true.
#include <ebb/functions.h>
#include <ebb/gather.h>
#include <ebb/sorting.h>
#include <ebb/statistics.h>

#include "nodes/rules/composing.h"

namespace ebb {

using namespace detail;

namespace {

struct Found {
  Expr positions;  ///< i64, of the true elements
  Expr ranks;      ///< in floats: for each element, how many up to and with it are true, less 1
};

/// `mask` is a vector. It is kept, so that the results outlast an update as a value that was read.
Found find_true(const Operand& mask, const char* action) {
  recorder_of(mask, action).keep(handle_of(mask).index, mask.where);
  const std::int64_t size = type_of(mask).shape[0];
  const std::int64_t count = sum(mask).to_vector<std::int64_t>(mask.where)[0];
  const Tape::Site site(mask, action);
  const DType real = size < 1 << 24 ? DType::f32 : DType::f64;
  const Expr ranks = cumsum(cast(mask, real), 0) - 1;
  const Expr places = cast(where(mask, ranks, -1), DType::i64);
  return {cast(put(positions(mask, size, real), 0, places, count), DType::i64), ranks};
}

}  // namespace

Expr nonzero(Operand x) {
  recorder_of(x, "nonzero").require_outside_cell("nonzero", x.where);
  const Shape shape = type_of(x).shape;
  const Operand mask(flatten({cast(x, DType::boolean), x.where}), x.where);
  Expr rest = find_true(mask, "nonzero").positions;
  const Tape::Site site(x, "nonzero");
  if (shape.rank() == 0 || type_of(rest).shape[0] == 0)
    return constant_for(rest, 0, {type_of(rest).shape[0], shape.rank()});
  std::vector<Expr> coordinates(shape.rank());
  for (int axis = shape.rank() - 1; axis > 0; --axis) {
    const Expr outer = floor_divide(rest, shape[axis]);
    coordinates[axis] = rest - outer * shape[axis];
    rest = outer;
  }
  coordinates[0] = rest;
  return stack(coordinates, 1);
}

Unique unique(Operand x) {
  recorder_of(x, "unique").require_outside_cell("unique", x.where);
  const Shape shape = type_of(x).shape;
  const std::int64_t size = shape.size();
  const auto placed = [&](const Expr& value) { return Operand(value, x.where); };
  const auto [values, order] = sort(placed(flatten(x)));
  if (size == 0) return {values, reshape(placed(order), shape), order};
  const Expr changes = slice(placed(values), 0, 1, size) != slice(placed(values), 0, 0, size - 1);
  const auto [starts, ranks] =
      find_true(placed(pad_axis(changes, 0, 1, 0, constant_for(changes, 1))), "unique");
  const Tape::Site site(x, "unique");
  const Expr ends = pad_axis(pad_axis(starts, 0, -1, 0), 0, 0, 1,
                             constant_for(starts, static_cast<double>(size)));
  return {take(values, 0, starts), reshape(cast(put(ranks, 0, order, size), DType::i64), shape),
          ends - starts};
}

}  // namespace ebb
