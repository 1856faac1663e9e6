// Leaves, constants, detach, cast and to_device.
#include "framework/ir/core_ops.h"

#include <bit>

#include "devices/base/convert.h"
#include "framework/ir/batching.h"
#include "framework/ir/differentiate.h"
#include "framework/ir/lowering.h"

namespace ebb {
namespace detail {
namespace {

constexpr Op fill_op{.name = "fill", .infer = infer_given_type, .lower = [](Lowering& l) {
                       l.give(l.constant(std::bit_cast<double>(l.attributes()[1])));
                     }};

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
    .traits = Op::is_view};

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
      .traits = Op::keeps_elements | Op::is_view | Op::cannot_loop};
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
  return tape.expr(tape.record(fill_op, {}, Attributes::of(settings), {}));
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
  if (tape.signature(id).op != &fill_op) return {};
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
                         .traits = Op::keeps_elements};
  return record(op, {x});
}

Expr to_device(Operand x, const Device& device) {
  return move_to(x, Tape::of(handle_of(x), "to_device", x.where).catalog().id_of(device));
}

}  // namespace ebb
