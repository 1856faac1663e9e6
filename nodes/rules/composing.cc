// The smallest of the parts that ops are composed from.
#include "nodes/rules/composing.h"

#include <numeric>

namespace ebb::detail {
namespace {

void infer_positions(Inference& node) {
  infer_given_type(node);
  const std::int64_t count = node.outputs[0].shape[0];
  if (count > std::int64_t{1} << 34) fail("an axis of {} is too long; the most is 2^34", count);
}

View listed_numbers(Lowering& node, std::int64_t count, std::int64_t step) {
  List<Row> rows(static_cast<std::size_t>(count), {View::no_buffer});
  for (std::size_t i = 0; i < rows.size(); ++i) {
    rows[i].byte_offset = i * static_cast<std::size_t>(step);
  }
  return node.integers(rows);
}

/// The host lists the numbers. A long run is the sums of two short lists.
void lower_positions(Lowering& node) {
  constexpr std::int64_t width = 4096;
  const std::int64_t count = node.type().shape[0], lines = (count + width - 1) / width;
  const View low = listed_numbers(node, std::min(count, width), 1);
  if (lines == 1) return node.give(node.program({&low, 1}, [](const Scalar* x) { return x[0]; }));
  const View high = node.reshape(listed_numbers(node, lines, width), {lines, 1});
  const View sums = node.allocate({lines, width}, DType::f64);
  node.program(sums, std::array{high, low}, [](const Scalar* x) { return x[0] + x[1]; });
  node.give(narrow(node.reshape(sums, {lines * width}), 0, 0, count));
}

}  // namespace

const Type& floating_type(const Operand& x, const char* action) {
  const Type& type = type_of(x, action);
  if (!is_floating(type.dtype)) {
    fail_at(x.where, "{}: needs floating operands, not {}; cast them first", action, type.dtype);
  }
  return type;
}

const Shape& shape_with_axes(const Operand& x, int least, const char* action) {
  const Shape& shape = type_of(x, action).shape;
  if (shape.rank() < least) {
    fail_at(x.where, "{}: needs at least {} {}, not the shape {}", action, least,
            least == 1 ? "axis" : "axes", shape);
  }
  return shape;
}

Expr constant_for(const Operand& like, double value, const Shape& shape) {
  Tape& tape = Tape::of(handle_of(like), "constant", like.where);
  const Type& type = type_of(like);
  return fill(tape, tape.catalog().intern({shape, type.dtype, type.device}), value);
}

Expr positions(const Operand& like, std::int64_t count, DType dtype) {
  static constexpr Op op{.name = "arange", .infer = infer_positions, .lower = lower_positions};
  Tape& tape = Tape::of(handle_of(like), op.name, like.where);
  const std::int64_t type = tape.catalog().intern({{count}, dtype, type_of(like).device});
  return tape.expr(tape.record(op, {}, Attributes::of(type), like.where));
}

Expr along_axis(const Expr& vector, int axis, int rank) {
  Shape shape = type_of(vector).shape;
  for (int later = axis + 1; later < rank; ++later) shape.push_back(1);
  return reshape(vector, shape);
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
