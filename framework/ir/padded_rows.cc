// Ops on a batch and a mask of its real rows.
#include "framework/ir/padded_rows.h"

#include <limits>

#include "framework/ir/differentiate.h"
#include "framework/ir/lowering.h"

namespace ebb::detail {
namespace {

constexpr char padding_name[] = "padding";  // NOLINT(*-avoid-c-arrays)

Tape& tape_of_batch(const Expr& batch) { return Tape::of(handle_of(batch), padding_name, {}); }

void infer_like_batch(Inference& node) { node.give(node.inputs[0].shape); }

/// Gives `formula(element, is_real)`.
template <class Formula>
void lower_by_mask(Lowering& node, const Formula& formula) {
  Shape column{node.type().shape[0]};
  while (column.rank() < node.type().shape.rank()) column.push_back(1);
  node.give(node.program(std::array{node.input(), node.reshape(node.input(1), column)},
                         [&](const Scalar* x) { return formula(x[0], x[1]); }));
}

/// The pieces of a concatenation are masked apart, since each then fuses with what makes it.
NodeId record_masked(Routes& routes, Tape& tape, const Op& op, NodeId batch, NodeId mask) {
  if (const Signature& own = tape.signature(batch);
      own.op->has(Op::joins) && own.attributes[0] > 0) {
    List<NodeId> pieces(tape.operands(batch).begin(), tape.operands(batch).end());
    for (NodeId& piece : pieces) piece = record_masked(routes, tape, op, piece, mask);
    return routes.once(tape[batch].signature, pieces);
  }
  const std::array operands{batch, mask};
  const auto type_of = [&](std::size_t i) { return tape[operands.at(i)].type; };
  return routes.once(tape.catalog().intern(op, {}, 2, type_of), operands);
}

constexpr Op zero_padding_op{
    .name = padding_name, .infer = infer_like_batch, .lower = [](Lowering& node) {
      lower_by_mask(node, [](Scalar x, Scalar is_real) { return select(is_real, x, 0); });
    }};

void mute_gradient(Backward& node) {
  Tape& tape = node.tape();
  const NodeId mask = handle_of(node.x(1)).index;
  // No route adds anything to padding.
  if (Routes::route_of(tape, handle_of(node.dy()).index)) return node.give(0, node.dy());
  node.give(0, tape.expr(record_masked(*Routes::numbers_of(tape, mask)->owner, tape,
                                       zero_padding_op, handle_of(node.dy()).index, mask)));
}

NodeId mask_for(Routes& routes, const Expr& batch, std::int64_t real) {
  return routes.mask(real, type_of(batch).shape[0], type_of(batch).device);
}

}  // namespace

Expr mute_padding(Routes& routes, const Expr& batch, std::int64_t real) {
  static constexpr Op op{.name = padding_name,
                         .infer = infer_like_batch,
                         .gradient = mute_gradient,
                         .lower = [](Lowering& node) { node.give(node.input()); }};
  Tape& tape = tape_of_batch(batch);
  if (real == type_of(batch).shape[0] || !needs_gradient(tape, handle_of(batch).index))
    return batch;
  return record(op, {batch, tape.expr(mask_for(routes, batch, real))});
}

Expr finite_padding(Routes& routes, const Expr& batch, std::int64_t real) {
  static constexpr Op op{.name = padding_name,
                         .infer = infer_like_batch,
                         .gradient = [](Backward& node) { node.give(0, node.dy()); },
                         .lower =
                             [](Lowering& node) {
                               lower_by_mask(node, [](Scalar x, Scalar is_real) {
                                 const double infinity = std::numeric_limits<double>::infinity();
                                 return select(is_real + (abs(x) < infinity), x, 0);
                               });
                             }};
  if (real == type_of(batch).shape[0] || !is_floating(type_of(batch).dtype)) return batch;
  Tape& tape = tape_of_batch(batch);
  return tape.expr(
      record_masked(routes, tape, op, handle_of(batch).index, mask_for(routes, batch, real)));
}

Expr zero_padding(Routes& routes, const Expr& batch, std::int64_t real) {
  return record(zero_padding_op, {batch, tape_of_batch(batch).expr(mask_for(routes, batch, real))});
}

bool is_padding_op(const Tape& tape, NodeId id) {
  return tape.signature(id).op->name == padding_name;
}

}  // namespace ebb::detail
