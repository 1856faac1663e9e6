// Leaves, constants, detach, cast and to_device.
#include "framework/ir/core_ops.h"

#include <algorithm>
#include <bit>

#include "devices/base/convert.h"
#include "framework/ir/batching.h"
#include "framework/ir/differentiate.h"
#include "framework/ir/lowering.h"
#include "framework/ir/packing.h"

namespace ebb {
namespace detail {
namespace {

/// Scalars may differ in their values, as the counts of a mean do.
bool pack_fill(Packing& node) {
  Type type = node.y_type();
  if (type.shape.rank() > 0) {
    type.shape = node.y_pack_shape();
    return node.give(
        fill(node.tape(), node.tape().catalog().intern(type), node.attributes().as<double>(1)));
  }
  List<std::int64_t> values(node.members());
  for (std::size_t member = 0; member < values.size(); ++member)
    values[member] = node.attributes(member)[1];
  return node.give(cast_exactly(node.numbers_by_row(std::move(values), DType::f64), type.dtype));
}

/// Attributes: the type and the value.
constexpr Op fill_op_for(std::uint64_t size_attributes) {
  return {.name = "fill",
          .infer = infer_given_type,
          .lower = [](Lowering& l) { l.give(l.constant(l.attributes().as<double>(1))); },
          .pack = pack_fill,
          .size_attributes = size_attributes};
}
constexpr Op fill_op = fill_op_for(operand_bit(0)), number_op = fill_op_for(operand_bit(1));

/// Where the members' axes change their order, so do the rows.
bool pack_permute(Packing& node) {
  const auto order = node.attributes().as<Permutation>();
  const AxisSet axes = node.x_axes();
  List<int> moved;
  std::ranges::copy_if(order, std::back_inserter(moved),
                       [&](int axis) { return axes & axis_bit(axis); });
  if (std::ranges::is_sorted(moved)) return Packing::by_rows(node);
  List<RowRun> runs;
  for (std::size_t member = 0; member < node.members(); ++member) {
    const Place first = node.place_of(0, member, axes);
    for_each_row(node.x_shape(0, member), axes, moved, [&](std::int64_t row) {
      runs.push_back({first.after(row), 1});
    });
  }
  const BatchValue rows{handle_of(node.gather(runs, node.x_type(), axes)).index, true};
  return node.give_by_rows({&rows, 1}, node.attributes());
}

void infer_same_type(Inference& node) { node.give(node.inputs[0].shape); }

constexpr Op cast_op{
    .name = "cast",
    .infer =
        [](Inference& node) {
          node.give(node.inputs[0].shape, static_cast<DType>(node.attributes[0]));
        },
    .gradient = [](Backward& b) { b.give(0, cast_exactly(b.dy(), b.x_type().dtype)); },
    .lower = [](Lowering& l) { l.give(l.input()); },  // give() converts.
    .batch = Batching::same_op,
    .traits = Op::is_view,
    .pack = Packing::by_rows};

Expr move_to(const Operand& x, DeviceId device) {
  static constexpr Op op{
      .name = "to_device",
      .infer =
          [](Inference& node) {
            infer_same_type(node);
            node.outputs[0].device = static_cast<DeviceId>(node.attributes[0]);
          },
      .gradient = [](Backward& b) { b.give(0, move_to(b.dy(), b.x_type().device)); },
      .lower = [](Lowering& l) { l.give(l.transfer(l.input())); },
      .batch = Batching::same_op,
      .traits = Op::keeps_elements | Op::is_view | Op::cannot_loop,
      .pack = Packing::by_rows};
  if (type_of(x, op.name).device == device) return x;
  return record(op, {x}, Attributes::of(std::int64_t{device}));
}

}  // namespace

void infer_given_type(Inference& node) {
  node.outputs.push_back(node.catalog.type(static_cast<TypeId>(node.attributes[0])));
}

NodeId record_leaf(Tape& tape, TypeId type, Location where) {
  return tape.append(tape.catalog().leaf_signature(type), {}, where);
}

Expr fill(Tape& tape, TypeId type, double value) {
  // Rounded now, so that it is the same whether a kernel holds it or reads it from memory.
  value = rounded_to(tape.catalog().type(type).dtype, value);
  const std::array<std::int64_t, 2> settings{type, std::bit_cast<std::int64_t>(value)};
  const Op& op = tape.catalog().type(type).shape.rank() > 0 ? fill_op : number_op;
  return tape.expr(tape.record(op, {}, Attributes::of(settings), {}));
}

Expr fill_integer(Tape& tape, TypeId type, std::int64_t value) {
  if (holds(DType::f64, value)) return fill(tape, type, static_cast<double>(value));
  // A program's constants are doubles, so this one is the difference of two.
  static constexpr Op op{
      .name = "fill",
      .infer = infer_same_type,
      .lower = [](Lowering& l) { l.give(l.program([](const Scalar* x) { return x[0] - x[1]; })); },
      .batch = Batching::same_op};
  const std::int64_t low = value & 0x7FF;
  return record(op, {fill(tape, type, static_cast<double>(value - low)),
                     fill(tape, type, static_cast<double>(-low))});
}

std::optional<double> fill_value(const Tape& tape, NodeId id) {
  if (const Op* op = tape.signature(id).op; op != &fill_op && op != &number_op) return {};
  return std::bit_cast<double>(tape.signature(id).attributes[1]);
}

bool is_cast(const Tape& tape, NodeId id) { return tape.signature(id).op == &cast_op; }

Expr cast_exactly(const Operand& x, DType dtype) {
  if (type_of(x, cast_op.name).dtype == dtype) return x;
  return record(cast_op, {x}, Attributes::of(static_cast<std::int64_t>(dtype)));
}

Expr reshape_to(Operand x, TypeId type) {
  static constexpr Op op{
      .name = "reshape",
      .infer = infer_given_type,
      .gradient =
          [](Backward& b) { b.give(0, reshape_to(b.dy(), b.tape().catalog().intern(b.x_type()))); },
      .lower = [](Lowering& l) { l.give(l.reshape(l.input(), l.type().shape)); }};
  return record(op, {x}, Attributes::of(std::int64_t{type}));
}

Expr reorder(const Operand& x, const Permutation& order) {
  static constexpr Op op{
      .name = "permute",
      .infer =
          [](Inference& node) {
            const Shape& from = node.inputs[0].shape;
            node.give(permute(View{.shape = from}, node.attributes.as<Permutation>()).shape);
          },
      .gradient =
          [](Backward& b) {
            b.give(0, reorder(b.dy(), inverse(b.attributes().as<Permutation>())));
          },
      .lower = [](Lowering& l) { l.give(permute(l.input(), l.attributes().as<Permutation>())); },
      .batch =
          [](Batching& b) {
            const auto each = b.attributes().as<Permutation>();
            Permutation shifted{};
            std::transform(each.begin(), each.end() - 1, shifted.begin() + 1,
                           [](int axis) { return axis + 1; });
            b.give(reorder(b.x(), shifted));
          },
      .traits = Op::keeps_elements | Op::is_view,
      .pack = pack_permute};
  return record(op, {x}, Attributes::of(order));
}

Expr add_terms(Operand a, Operand b) {
  static constexpr Op op{
      .name = "add",
      .infer = infer_same_type,
      .gradient =
          [](Backward& node) {
            node.give(0, node.dy());
            node.give(1, node.dy());
          },
      .lower = [](Lowering& l) { l.give(l.program([](const Scalar* x) { return x[0] + x[1]; })); },
      .batch = Batching::same_op};
  return record(op, {a, b});
}

}  // namespace detail

using namespace detail;

Expr detach(Operand x) {
  static constexpr Op op{.name = "detach",
                         .infer = infer_same_type,
                         .lower = [](Lowering& l) { l.give(l.input()); },
                         .batch = Batching::same_op,
                         .traits = Op::keeps_elements,
                         .pack = Packing::by_rows};
  return record(op, {x});
}

Expr to_device(Operand x, const Device& device) {
  return move_to(x, Tape::of(handle_of(x), "to_device", x.where).catalog().id_of(device));
}

}  // namespace ebb
