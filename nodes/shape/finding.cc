// Ops whose shapes depend on values. They read how many elements of a mask are true.
#include <ebb/gather.h>
#include <ebb/sorting.h>
#include <ebb/statistics.h>

#include "nodes/rules/composing.h"

namespace ebb {

using namespace detail;

namespace {

void lower_finding(Lowering& node) {
  const View mask = node.dense(node.input()), places = node.allocate(node.type().shape, DType::i64);
  node.call(Finding{.extents = mask.shape, .count = places.shape[0]}, {mask}, places);
  node.give(places);
}

/// The coordinates [count, rank]. The mask is kept, so that they outlast an update as a value that
/// was read.
Expr find_true(const Operand& mask, const char* action) {
  static constexpr Op op{
      .name = "nonzero",
      .infer =
          [](Inference& node) {
            node.give({node.attributes[0], node.inputs[0].shape.rank()}, DType::i64);
          },
      .lower = lower_finding,
      .traits = Op::cannot_loop};
  recorder_of(mask, action).keep(handle_of(mask).index, mask.where);
  const std::int64_t count = sum(mask).to_vector<std::int64_t>(mask.where)[0];
  const Tape::Site site(mask, action);
  return record(op, {mask}, Attributes::of(count));
}

}  // namespace

Expr nonzero(Operand x) {
  recorder_of(x, "nonzero").require_outside_cell("nonzero", x.where);
  return find_true({cast(x, DType::boolean), x.where}, "nonzero");
}

Unique unique(Operand x) {
  recorder_of(x, "unique").require_outside_cell("unique", x.where);
  const Shape shape = type_of(x).shape;
  const std::int64_t size = shape.size();
  const auto placed = [&](const Expr& value) { return Operand(value, x.where); };
  const auto [values, order] = sort(placed(flatten(x)));
  if (size == 0) return {values, reshape(placed(order), shape), order};
  const Expr changes = slice(placed(values), 0, 1, size) != slice(placed(values), 0, 0, size - 1);
  const Expr is_first = pad_axis(changes, 0, 1, 0, constant_for(changes, 1));
  const Expr found = find_true(placed(is_first), "unique");
  const Tape::Site site(x, "unique");
  const Expr starts = flatten(found);
  const Expr ranks = cumsum(cast(is_first, size < 1 << 24 ? DType::f32 : DType::f64), 0) - 1;
  const Expr ends = pad_axis(pad_axis(starts, 0, -1, 0), 0, 0, 1,
                             constant_for(starts, static_cast<double>(size)));
  return {take(values, 0, starts), reshape(cast(put(ranks, 0, order, size), DType::i64), shape),
          ends - starts};
}

}  // namespace ebb
