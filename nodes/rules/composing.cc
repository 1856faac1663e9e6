// The smallest of the parts that ops are composed from.
#include "nodes/rules/composing.h"
#include "nodes/rules/ragged.h"

#include <numeric>

namespace ebb::detail {
namespace {

void infer_positions(Inference& node) {
  infer_given_type(node);
  const std::int64_t count = node.outputs[0].shape[0];
  if (count > std::int64_t{1} << 34) fail("an axis of {} is too long; the most is 2^34", count);
}

void lower_positions(Lowering& node) {
  const View numbers = node.positions(node.type().shape[0], DType::f64);
  node.give(node.program({&numbers, 1}, [](const Scalar* x) { return x[0]; }));
}

bool pack_positions(Packing& node) {
  // Longer ones are cheaper to compute than to send.
  if (node.y_rows() > 1 << 20) return false;
  List<std::int64_t> words;
  for (std::size_t member = 0; member < node.members(); ++member) {
    for (std::int64_t i = 0; i < node.y_shape(0, member)[0]; ++i)
      words.push_back(std::bit_cast<std::int64_t>(static_cast<double>(i)));
  }
  return node.give(
      unsqueeze(cast(node.numbers_by_row(std::move(words), DType::f64), node.y_type().dtype), 1));
}

/// Records the op on operands that all have the batch axis, with another first attribute.
void batch_with_first_attribute(Batching& node, std::int64_t first) {
  const Attributes each = node.attributes();
  List<std::int64_t> words(each.size(), first);
  for (std::size_t i = 1; i < words.size(); ++i) words[i] = each[i];
  const Expr y = record_list(node.op(), node.all_batched(), std::span<const std::int64_t>(words));
  for (const Expr& output : outputs_of(y)) node.give(output);
}

}  // namespace

void batch_along_axis(Batching& node) {
  batch_with_first_attribute(node, node.attributes()[0] + 1);
}
void batch_along_axes(Batching& node) {
  batch_with_first_attribute(node, node.attributes()[0] << 1);
}

Expr align_rows(Operand batch, int rank) {
  const Shape& shape = type_of(batch).shape;
  return reshape(batch, spliced(shape, 1, 1, with_ones({}, rank + 1 - shape.rank())));
}

Expr broadcasting_operand(const Batching& node, std::size_t i) {
  Expr x = node.unguarded(i);
  if (node.is_batched(i)) return align_rows(x, node.y_shape().rank());
  if (!node.is_exposed(i)) return x;
  const Expr rows =
      align_rows(broadcast_to(x, with_rows(node.rows(), node.x_shape(i))), node.y_shape().rank());
  return mute_padding(node.routes(), rows, node.row_count().real);
}

Expr constant_for(const Operand& like, double value, const Shape& shape,
                  std::optional<DType> dtype) {
  Tape& tape = Tape::of(handle_of(like), "constant", like.where);
  const Type& type = type_of(like);
  return fill(tape, tape.catalog().intern({shape, dtype.value_or(type.dtype), type.device}), value);
}

bool is_on_gpu(const Operand& x) {
  const Catalog& catalog = Tape::of(handle_of(x), "device", x.where).catalog();
  return catalog.devices()[type_of(x).device].is_gpu();
}

Expr positions(const Operand& like, std::int64_t count, DType dtype) {
  static constexpr Op op{.name = "arange",
                         .infer = infer_positions,
                         .lower = lower_positions,
                         .pack = pack_positions,
                         .size_attributes = 1};
  Tape& tape = Tape::of(handle_of(like), op.name, like.where);
  const std::int64_t type = tape.catalog().intern({{count}, dtype, type_of(like).device});
  return tape.expr(tape.record(op, {}, Attributes::of(type), like.where));
}

Expr along_axis(const Expr& vector, int axis, int rank) {
  return reshape(vector, with_ones(type_of(vector).shape, rank - axis - 1));
}

Expr move_axis(const Expr& x, int from, int to) {
  if (from == to) return x;
  std::vector<int> order(static_cast<std::size_t>(type_of(x).shape.rank()));
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return permute(x, order);
}

}  // namespace ebb::detail
