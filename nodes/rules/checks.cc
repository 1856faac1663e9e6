// Checks of an op's arguments.
#include "nodes/rules/checks.h"

#include "framework/graph/recorder.h"
#include "nodes/rules/shapes.h"

namespace ebb::detail {
namespace {

/// The node of `indices`, which must be integers in the graph of x.
NodeId index_node(const Operand& x, const Operand& indices, const char* action, const char* name) {
  const Tape& tape = recorder_of(x, action).tape();
  tape.id_of(handle_of(x), action, x.where);  // An error if a cell uses x from outside.
  const NodeId id = tape.id_of(handle_of(indices), action, x.where);
  if (const DType dtype = tape.type(id).dtype; dtype != DType::i64 && dtype != DType::i32) {
    fail_at(x.where,
            "{}: each {} must be i32 or i64, not {}; make the input from a vector of integers",
            action, name, dtype);
  }
  return id;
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

void require_fraction(const char* action, const char* what, double value, Location where) {
  if (value >= 0 && value <= 1) return;
  fail_at(where, "{}: {} must be in [0, 1], not {}", action, what, value);
}

int resolve_axis(const Operand& x, std::int64_t axis, const char* action, int added) {
  const Shape& shape = type_of(x, action).shape;
  const int rank = shape.rank() + added;
  if (rank > max_rank) fail_at(x.where, "{}: a shape has at most {} axes", action, max_rank);
  if (axis < -rank || axis >= rank) {
    fail_at(x.where, "{}: the axis {} is out of range for the shape {}", action, axis, shape);
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::int64_t axis_mask(const Operand& x, const Axes& axes, const char* action) {
  std::int64_t mask = 0;
  for (const std::int64_t given : axes) {
    const int axis = resolve_axis(x, given, action);
    if (has_axis(mask, axis)) fail_at(x.where, "{}: the axis {} is listed twice", action, axis);
    mask |= std::int64_t{1} << axis;
  }
  return mask;
}

const Shape& check_indices_below(const Operand& x, const Operand& indices, std::int64_t limit,
                                 const char* action) {
  const NodeId id = index_node(x, indices, action, "index");
  recorder_of(x, action).check_indices(id, limit, action, x.where);
  return type_of(indices).shape;
}

void check_one_for_each_row(const Operand& x, const Operand& indices, const char* action,
                            const char* rows_name, const char* index_name,
                            std::optional<std::int64_t> exempt) {
  const Shape& rows = floating_type(x, action).shape;
  const NodeId id = index_node(x, indices, action, index_name);
  const Shape& given = type_of(indices).shape;
  if (rows.rank() == 0 || given != leading_axes(rows, 1)) {
    fail_at(x.where, "{}: the {} {} need one {} for each row, but got {}", action, rows_name, rows,
            index_name, given);
  }
  recorder_of(x, action).check_indices(id, rows[-1], action, x.where, exempt);
}

}  // namespace ebb::detail
