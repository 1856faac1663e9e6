// The exact product of 8-bit integers, for quantized models from ONNX.
#include <ebb/products.h>

#include "devices/memory/device_state.h"
#include "nodes/rules/composing.h"

namespace ebb::detail {
namespace {

void lower_byte_product(Lowering& node) {
  const View &a = node.input(0), &b = node.input(1),
             y = node.allocate(node.type().shape, node.type().dtype);
  const auto factor = [&](std::size_t i) {
    return ByteProduct::Factor{node.input(i).dtype == DType::i8,
                               node.input(i + 2).shape.size() == 1};
  };
  const ByteProduct product{
      y.dtype, leading_axes(a.shape, 1).size(), b.shape[1], b.shape[0], factor(0), factor(1)};
  node.call(product,
            {node.dense(a), node.dense(b), node.dense(node.input(2)), node.dense(node.input(3))},
            y);
  node.give(y);
}

void batch_byte_product(Batching& node) {
  const Expr a = node.batched(0);
  Expr zero = broadcasting_operand(node, 2);
  if (type_of(zero).shape.size() != 1)
    zero = broadcast_to(zero, joined(leading_axes(type_of(a).shape, 1), {1}));
  node.give(record(node.op(), {a, node.x(1), zero, node.x(3)}, node.attributes()));
}

/// The operands are those of the primitive, and the attribute is the result's type.
constexpr Op byte_product_op{
    .name = "byte_product",
    .infer =
        [](Inference& node) {
          node.give(joined(leading_axes(node.inputs[0].shape, 1), {node.inputs[1].shape[1]}),
                    static_cast<DType>(node.attributes[0]));
        },
    .lower = lower_byte_product,
    .batch = batch_byte_product,
    .shared_operands = operand_bit(1) | operand_bit(3),
    .traits = Op::cannot_loop};

}  // namespace

bool multiplies_bytes(const Device& device) {
  return state_of(device).backend().offers(ByteProduct{});
}

Expr byte_product(const Expr& a, const Expr& b, const Expr& a_zero, const Expr& b_zero,
                  DType dtype) {
  const auto type = static_cast<std::int64_t>(dtype);
  return record(byte_product_op, {a, b, a_zero, b_zero}, Attributes::of(type));
}

}  // namespace ebb::detail
