// The op that decodes a matrix, or some of its rows.
#include "framework/ir/decoding.h"

#include "framework/ir/batching.h"
#include "framework/ir/packing.h"

namespace ebb::detail {
namespace {

struct DecodingSettings {
  CodedSettings coded;
  std::int64_t dtype;
};

Shape decoded_shape(const Shape& matrix, const Shape* indices, std::int64_t columns) {
  Shape shape = indices ? *indices : Shape{matrix[0]};
  shape.push_back(columns);
  return shape;
}

constexpr Op decoding_op{
    .name = "decode",
    .infer =
        [](Inference& node) {
          const auto [coded, dtype] = node.attributes.as<DecodingSettings>();
          const Shape* indices = node.inputs.size() > 1 ? &node.inputs[1].shape : nullptr;
          node.give(decoded_shape(node.inputs[0].shape, indices, coded.columns),
                    static_cast<DType>(dtype));
        },
    .lower =
        [](Lowering& node) {
          node.give(lower_decoding(node, node.input(), node.attributes().as<CodedSettings>().row(),
                                   node.type().dtype,
                                   node.inputs() > 1 ? &node.input(1) : nullptr));
        },
    .batch =
        [](Batching& b) {
          b.give(record(b.op(), {b.x(0), b.x(1)}, b.attributes()));
        },
    .shared_operands = operand_bit(0),
    .traits = Op::cannot_loop,
    .pack = Packing::by_rows};

}  // namespace

Expr decoded(const Operand& matrix, const CodedRow& row, DType dtype,
             const std::optional<Expr>& indices) {
  const DecodingSettings settings{CodedSettings(row), static_cast<int>(dtype)};
  return indices ? record(decoding_op, {matrix, *indices}, Attributes::of(settings))
                 : record(decoding_op, {matrix}, Attributes::of(settings));
}

bool is_decoding(const Tape& tape, NodeId id) { return tape.signature(id).op == &decoding_op; }

View lower_decoding(Lowering& node, const View& matrix, const CodedRow& row, DType dtype,
                    const View* indices) {
  const View codes = node.dense(matrix);
  const View y = node.allocate(
      decoded_shape(matrix.shape, indices ? &indices->shape : nullptr, row.columns), dtype);
  const Decoding decoding{dtype, row, matrix.shape[0],
                          indices ? indices->shape.size() : matrix.shape[0], indices != nullptr};
  indices ? node.call(decoding, {codes, node.dense(*indices, DType::i64)}, y)
          : node.call(decoding, {codes}, y);
  return y;
}

}  // namespace ebb::detail
