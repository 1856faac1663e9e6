// Loss functions.
#include <ebb/activations.h>
#include <ebb/losses.h>

#include "nodes/definition.h"
#include "nodes/indices.h"

namespace ebb {

using namespace detail;

namespace {

constexpr const char* cross_entropy_name = "cross_entropy";

}  // namespace

Expr cross_entropy(Operand scores, Operand labels, const LossOptions& options) {
  const Tape::Site site(scores, cross_entropy_name);
  check_one_for_each_row(scores, labels, cross_entropy_name, "scores", "label");
  Expr losses = -pick_unchecked(log_softmax(scores), labels);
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
  return cross_entropy({flatten(scores), scores.where},
                       index_beside(scores, label, cross_entropy_name));
}

}  // namespace ebb
