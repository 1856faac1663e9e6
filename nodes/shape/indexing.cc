// Choosing elements and rows by index, and the scatters that are their gradients.
#include <ebb/indexing.h>
#include <ebb/logic.h>

#include "framework/graph/recorder.h"
#include "framework/ir/decoding.h"
#include "nodes/rules/composing.h"
#include "nodes/rules/ragged.h"

namespace ebb {

using namespace detail;

namespace {

View add_indexing(Lowering& node, Indexing primitive, const View& values, const View& positions) {
  const View x = node.dense(values), indices = node.dense(positions);
  const View y = node.allocate(node.type().shape, x.dtype);
  primitive.dtype = x.dtype;
  primitive.index_type = indices.dtype;
  node.call(primitive, {x, indices}, y);
  return y;
}

void lower_spread(Lowering& node) {
  const View picked = node.reshape(node.input(0), with_ones(node.input(0).shape, 1));
  node.give(lower_selection(node, picked, node.input(1), node.type().shape[-1], node.type().dtype));
}

void lower_pick(Lowering& node) {
  const Indexing primitive{.outer = node.input(1).shape.size(), .length = node.input(0).shape[-1]};
  node.give(add_indexing(node, primitive, node.input(0), node.input(1)));
}

void lower_rows(Lowering& node, Indexing::Kind kind, const Shape& table) {
  const Indexing primitive{.kind = kind,
                           .length = table[0],
                           .inner = without_rows(table).size(),
                           .count = node.input(1).shape.size()};
  node.give(add_indexing(node, primitive, node.input(0), node.input(1)));
}

void batch_pick(Batching& node) {
  if (node.is_batched(0)) return Batching::same_op(node);
  node.give(squeeze(take_from_shared(node.x(0), node.x_shape().rank() - 1, unsqueeze(node.x(1), -1),
                                     node.x_shape().rank() - 1),
                    -1));
}

bool pack_pick(Packing& node) {
  const AxisSet all = axes_before(node.x_shape().rank());
  if (node.x_axes() == node.y_axes()) return Packing::by_rows(node);
  return give_taken(node, node.x_over(0, all), all, all >> 1);
}

Expr pick_unchecked(Operand x, Operand indices) {
  static constexpr Op op{
      .name = "pick",
      .infer = [](Inference& node) { node.give(node.inputs[1].shape); },
      .gradient = [](Backward& b) { b.give(0, spread(b.dy(), b.x(1), b.x_type().shape[-1])); },
      .lower = lower_pick,
      .batch = batch_pick,
      .pack = pack_pick};
  return record(op, {x, indices});
}

Expr rows_unchecked(Operand table, Operand indices);

/// A table of zeros with the rows added in. For a parameter's gradient that table is never made:
/// the planner has the rows added straight to the gradient.
Expr add_rows(Operand rows, Operand indices, TypeId table) {
  static constexpr Op op{
      .name = "embedding_gradient",
      .infer = infer_given_type,
      .gradient = [](Backward& b) { b.give(0, rows_unchecked(b.dy(), b.x(1))); },
      .lower = [](Lowering& l) { lower_rows(l, Indexing::Kind::scatter_add, l.type().shape); },
      .batch =
          [](Batching& b) {
            const Shape lists{b.rows(), b.x_shape(1).size()};
            const Expr all = reshape(b.batched(0), joined(lists, without_rows(b.y_shape())));
            b.give(put(all, 1, reshape(b.batched(1), lists), b.y_shape()[0], 1));
          },
      .traits = Op::cannot_loop};
  return record(op, {rows, indices}, Attributes::of(std::int64_t{table}));
}

Expr rows_unchecked(Operand table, Operand indices) {
  static constexpr Op op{
      .name = "embedding",
      .infer =
          [](Inference& node) {
            node.give(joined(node.inputs[1].shape, without_rows(node.inputs[0].shape)));
          },
      .gradient =
          [](Backward& b) {
            b.give(0, add_rows(b.dy(), b.x(1), b.tape().catalog().intern(b.x_type())));
          },
      .lower = [](Lowering& l) { lower_rows(l, Indexing::Kind::gather, l.input().shape); },
      .batch = [](Batching& b) { b.give(rows_unchecked(b.x(0), b.x(1))); },
      .shared_operands = operand_bit(0),
      .pack = Packing::by_rows};
  return record(op, {table, indices});
}

}  // namespace

Expr detail::index_beside(const Operand& x, std::int64_t index, const char* action) {
  return recorder_of(x, action).index(index, type_of(x).device, x.where);
}

View detail::lower_selection(Lowering& node, const View& x, const View& indices,
                             std::int64_t length, DType dtype) {
  const DType exact = length > 1 << 24 ? DType::f64 : compute_type(dtype);
  const View column = node.reshape(node.dense(indices, exact), with_ones(indices.shape, 1));
  const View y = node.allocate_like({&x, 1}, joined(indices.shape, {length}), dtype);
  node.program(y, std::array{x, column, node.positions(length, exact)},
               [](const Scalar* v) { return select(equal(v[1], v[2]), v[0], 0); });
  return y;
}

Expr detail::spread(Operand picked, Operand indices, std::int64_t length) {
  static constexpr Op op{
      .name = "spread",
      .infer =
          [](Inference& node) { node.give(joined(node.inputs[0].shape, {node.attributes[0]})); },
      .gradient = [](Backward& b) { b.give(0, pick_unchecked(b.dy(), b.x(1))); },
      .lower = lower_spread,
      .batch = Batching::same_op};
  return record(op, {picked, indices}, Attributes::of(length));
}

Expr pick(Operand x, Operand indices) {
  check_one_for_each_row(x, indices, "pick", "values", "index");
  return pick_unchecked(x, indices);
}

Expr pick(Operand x, Integer index) { return pick(x, index_beside(x, index, "pick")); }

Expr embedding(Operand table, Operand indices) {
  const Shape& shape = floating_type(table, "embedding").shape;
  if (shape.rank() == 0)
    fail_at(table.where, "embedding: the table must have rows, not be a scalar");
  check_indices_below(table, indices, shape[0], "embedding");
  return rows_unchecked(table, indices);
}

Expr embedding(Operand table, Integer index) {
  return embedding(table, index_beside(table, index, "embedding"));
}

Embedding::Embedding(const Scope& scope, Integer rows, Integer width,
                     const EmbeddingOptions& options) {
  if (rows < 0 || width < 0) {
    fail("Embedding: cannot have {} rows of width {}", std::int64_t{rows}, std::int64_t{width});
  }
  InitializerRule rule = state_of(options.initializer);
  if (options.padding_idx) {
    const std::int64_t given = *options.padding_idx;
    if (given < -rows || given >= rows)
      fail("Embedding: the padding_idx {} is not one of {} rows", given, std::int64_t{rows});
    rule.zero_row = padding_ = given < 0 ? given + rows : given;
  }
  weight_ = scope.add("weight", {rows, width}, PrivateAccess::make<Initializer>(rule));
  state_of(weight_).sparse = options.sparse;
  state_of(weight_).is_table = true;
}

Expr Embedding::operator()(Operand indices) const {
  Recorder& recorder = recorder_of(indices, "embedding");
  ParameterState& table = state_of(weight_);
  const std::optional<CodedRow> row = table.coded_row();
  if (!row) {
    Expr rows = recorder.look_up(weight_, indices, embedding);
    if (padding_ < 0) return rows;
    const Tape::Site site(indices, "embedding");
    return where(unsqueeze(indices == padding_, -1), detach(rows), rows);
  }
  const Expr stored = recorder.stored(table, indices.where);
  check_indices_below({stored, indices.where}, indices, table.shape[0], "embedding");
  const Tape::Site site(indices, "embedding");
  return decoded(stored, *row, recorder.shown_type(table), Expr(indices));
}

Expr Embedding::operator()(Graph& graph, Integer index, Location where) const {
  Recorder& state = recorder_of(graph);
  ParameterState& table = state_of(weight_);
  // Per-sample code comes here for every word, and this way has less to check.
  if (!state.is_tracing() && !table.is_coded() && index >= 0 && index < table.shape[0] &&
      index != padding_) {
    return state.look_up(table, index, rows_unchecked, where);
  }
  return (*this)(
      {state.index(index, state.tape().catalog().id_of(weight_.device()), where), where});
}

}  // namespace ebb
