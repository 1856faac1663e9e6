// Loss functions.
#include <ebb/activations.h>
#include <ebb/losses.h>

#include "nodes/definition.h"
#include "nodes/indices.h"

namespace ebb {

using namespace detail;

namespace {

constexpr const char* cross_entropy_name = "cross_entropy";

/// One node rather than three, as per-sample code records one for every word.
constexpr Op cross_entropy_op{
    .name = cross_entropy_name,
    .infer = [](Inference& node) { node.give(node.inputs[1].shape); },
    .gradient =
        [](Backward& b) {
          const Expr dy = b.dy(), weights = type_of(dy).shape.rank() == 0 ? dy : unsqueeze(dy, -1);
          b.give(0, softmax(b.x()) * weights - spread(dy, b.x(1), b.x_type().shape[-1]));
        },
    .lower =
        [](Lowering& node) {
          const View x = node.computable(node.input()), logs = node.allocate(x.shape, x.dtype);
          node.call(Softmax{x.dtype, true, node.type().shape.size(), x.shape[-1]}, {x}, logs);
          const View picked = lower_pick(node, logs, node.input(1));
          node.give(node.map({&picked, 1}, [](const Scalar* log) { return -log[0]; }));
        },
    .batch = Batching::same_op};

}  // namespace

Expr cross_entropy(Operand scores, Operand labels, const LossOptions& options) {
  const Tape::Site site(scores, cross_entropy_name);
  check_one_for_each_row(scores, labels, cross_entropy_name, "scores", "label");
  Expr losses = record(cross_entropy_op, {scores, labels});
  if (options.reduction == Reduce::none || type_of(labels).shape.rank() == 0) return losses;
  return options.reduction == Reduce::sum ? sum(losses) : mean(losses);
}

Expr cross_entropy(Operand scores, Integer label) {
  const Tape::Site site(scores, cross_entropy_name);
  const Type& type = type_of(scores, cross_entropy_name);
  // Per-sample code comes here for every word, and this way has less to check.
  if (type.shape.rank() == 1 && is_floating(type.dtype) && label >= 0 && label < type.shape[0]) {
    return record(cross_entropy_op, {scores, index_beside(scores, label, cross_entropy_name)});
  }
  if (type.shape.rank() == 0 || type.shape.size() != type.shape[-1]) {
    fail_at(scores.where,
            "cross_entropy: one label needs one row of scores, not {}; pass a label "
            "for each row as an integer input",
            type.shape);
  }
  return cross_entropy({type.shape.rank() == 1 ? Expr(scores) : flatten(scores), scores.where},
                       index_beside(scores, label, cross_entropy_name));
}

}  // namespace ebb
