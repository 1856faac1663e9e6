// Loss functions.
#include <ebb/activations.h>
#include <ebb/losses.h>

#include "framework/graph_state.h"
#include "nodes/definition.h"

namespace ebb {

using namespace detail;

namespace {

Expr spread(Operand picked, Operand indices, std::int64_t length);

void lower_indexing(Lowering& node, Indexing::Kind kind, std::int64_t length) {
  const View x = node.computable(node.input(0));
  const View indices = node.dense(node.input(1), node.input(1).dtype);
  const View y = node.allocate(node.type().shape, x.dtype);
  node.call(Indexing{kind, x.dtype, indices.dtype, indices.shape.size(), length, 1, 1},
            {x, indices}, y);
  node.give(y);
}

/// One element of each row of x [..., length], by indices [...].
Expr pick(Operand x, Operand indices) {
  static constexpr Op op{
      .name = "pick",
      .infer = [](Inference& node) { node.give(node.inputs[1].shape); },
      .gradient = [](Backward& b) { b.give(0, spread(b.dy(), b.x(1), b.x_type().shape[-1])); },
      .lower = [](Lowering& l) { lower_indexing(l, Indexing::Kind::gather, l.input().shape[-1]); }};
  return record(op, {x, indices});
}

/// Rows of zeros, each with one element set.
Expr spread(Operand picked, Operand indices, std::int64_t length) {
  static constexpr Op op{
      .name = "spread",
      .infer =
          [](Inference& node) { node.give(joined(node.inputs[0].shape, {node.attributes[0]})); },
      .gradient = [](Backward& b) { b.give(0, pick(b.dy(), b.x(1))); },
      .lower =
          [](Lowering& l) { lower_indexing(l, Indexing::Kind::scatter_add, l.attributes()[0]); }};
  return record(op, {picked, indices}, Attributes::of(length));
}

constexpr const char* cross_entropy_name = "cross_entropy";

void check_labels(const Operand& scores, const Operand& labels) {
  Tape& tape = Tape::of(scores.handle, cross_entropy_name, scores.where);
  const NodeId id = tape.id_of(labels.handle, cross_entropy_name, scores.where);
  const Type &rows = type_of(scores), &indices = tape.type(id);
  if (indices.dtype != DType::i64 && indices.dtype != DType::i32) {
    fail_at(scores.where, "cross_entropy: the labels must be i32 or i64, not {}", indices.dtype);
  }
  if (rows.shape.rank() == 0 ||
      indices.shape != axes_between(rows.shape, 0, rows.shape.rank() - 1)) {
    fail_at(scores.where,
            "cross_entropy: the scores {} need one label for each row, but the "
            "labels are {}",
            rows.shape, indices.shape);
  }
  tape.graph()->check_indices(id, rows.shape[-1], cross_entropy_name, scores.where);
}

}  // namespace

Expr cross_entropy(Operand scores, Operand labels, const LossOptions& options) {
  const Tape::Site site(scores, cross_entropy_name);
  check_labels(scores, labels);
  Expr losses = -pick(log_softmax(scores), labels);
  if (options.reduction == Reduce::none || type_of(labels).shape.rank() == 0) return losses;
  return options.reduction == Reduce::sum ? sum(losses) : mean(losses);
}

Expr cross_entropy(Operand scores, Integer label) {
  const Tape::Site site(scores, cross_entropy_name);
  const Type& type = type_of(scores, cross_entropy_name);
  if (type.shape.rank() == 0 || type.shape.size() != type.shape[-1]) {
    fail_at(scores.where,
            "cross_entropy: one label needs one row of scores, not {}; pass a label "
            "for each row as an integer input",
            type.shape);
  }
  GraphState& graph = *Tape::of(scores.handle, cross_entropy_name, scores.where).graph();
  const std::array<std::int64_t, 1> value{label};
  return cross_entropy({flatten(scores), scores.where},
                       graph.input({{}, DType::i64, type.device}, value, scores.where));
}

}  // namespace ebb
