// Losses over classes.
#include <ebb/activations.h>
#include <ebb/losses.h>

#include <cmath>

#include "nodes/losses/loss_reduction.h"
#include "nodes/rules/composing.h"
#include "nodes/rules/indices.h"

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
          // In 16 bits, a likely label's probability would round to 1 and cancel.
          const Expr dy = widened(b.dy());
          const Expr weights = type_of(dy).shape.rank() == 0 ? dy : unsqueeze(dy, -1);
          const Expr expected = weigh(weights, softmax(widened(b.x())));
          b.give(0, cast(expected - spread(dy, b.x(1), b.x_type().shape[-1]), b.x_type().dtype));
        },
    .lower =
        [](Lowering& node) {
          const View x = node.dense(node.input());
          const View logs = node.allocate(x.shape, compute_type(x.dtype));
          node.call(Softmax{x.dtype, true, node.type().shape.size(), x.shape[-1]}, {x}, logs);
          const View picked = lower_pick(node, logs, node.input(1));
          node.give(node.program({&picked, 1}, [](const Scalar* log) { return -log[0]; }));
        },
    .batch = Batching::same_op};

/// The weights of the classes in f32 at least, if there are any. Checks the other options too.
std::optional<Expr> class_weights(const Operand& scores, const ClassLossOptions& options,
                                  const char* action) {
  const double smoothing = options.label_smoothing;
  if (std::isnan(smoothing) || smoothing < 0 || smoothing > 1) {
    fail_at(scores.where, "{}: label_smoothing must be in [0, 1], not {}", action, smoothing);
  }
  if (!options.weight) return {};
  const Shape &given = type_of({*options.weight, scores.where}, action).shape,
              &all = type_of(scores).shape;
  if (given != Shape{all[-1]}) {
    fail_at(scores.where, "{}: the scores {} need a weight [{}], not {}", action, all, all[-1],
            given);
  }
  return widened(*options.weight);
}

/// The loss for checked labels, of `scores` that are either raw or log probabilities.
Expr label_loss(const Operand& scores, const Operand& labels, bool raw,
                const ClassLossOptions& options, const char* action) {
  const std::optional<Expr> weights = class_weights(scores, options, action);
  const double smoothing = options.label_smoothing;
  const Shape& rows = type_of(labels).shape;
  const Expr x = widened(scores), logs = raw && smoothing > 0 ? log_softmax(x) : x;
  Expr losses = raw && smoothing == 0
                    ? record(cross_entropy_op, {x, labels})
                    : -squeeze(take(logs, rows.rank(), unsqueeze(labels, -1), rows.rank()), -1);
  Expr counted =
      weights ? reshape(take(*weights, 0, flatten(labels)), rows) : constant_for(x, 1, rows);
  if (weights) losses = weigh(counted, losses);
  if (smoothing > 0) {
    losses = weigh(scalar_like(x, 1 - smoothing, action), losses) -
             smoothing * mean(weights ? weigh(*weights, logs) : logs, -1);
  }
  if (options.ignore_index) {
    const Expr ignored = labels == *options.ignore_index;
    losses = where(ignored, 0, losses);
    counted = where(ignored, 0, counted);
  }
  losses = options.reduction == Reduce::mean ? sum(losses) / sum(counted)
                                             : reduce_losses(losses, options.reduction);
  return cast(losses, type_of(scores).dtype);
}

Expr probability_loss(const Operand& scores, const Operand& targets,
                      const ClassLossOptions& options) {
  const Type& type = floating_type(scores, cross_entropy_name);
  const std::optional<Expr> weights = class_weights(scores, options, cross_entropy_name);
  if (options.ignore_index) {
    fail_at(scores.where, "cross_entropy: ignore_index needs integer labels, not probabilities");
  }
  Expr shares = widened(targets);
  if (const double smoothing = options.label_smoothing; smoothing > 0) {
    shares = (1 - smoothing) * shares + smoothing / static_cast<double>(type.shape[-1]);
  }
  if (weights) shares *= *weights;
  const Expr losses = -sum(weigh(shares, log_softmax(widened(scores))), -1);
  return cast(reduce_losses(losses, options.reduction), type.dtype);
}

}  // namespace

Expr cross_entropy(Operand scores, Operand labels, const ClassLossOptions& options) {
  const Tape::Site site(scores, cross_entropy_name);
  const Type& given = type_of(labels, cross_entropy_name);
  if (is_floating(given.dtype) && given.shape.rank() > 0 && given.shape == type_of(scores).shape) {
    return probability_loss(scores, labels, options);
  }
  check_one_for_each_row(scores, labels, cross_entropy_name, "scores", "label",
                         options.ignore_index);
  if (options.weight || options.ignore_index || options.label_smoothing != 0) {
    return label_loss(scores, labels, true, options, cross_entropy_name);
  }
  return reduce_losses(record(cross_entropy_op, {scores, labels}), options.reduction);
}

Expr nll_loss(Operand log_probabilities, Operand labels, const ClassLossOptions& options) {
  const Tape::Site site(log_probabilities, "nll_loss");
  check_one_for_each_row(log_probabilities, labels, "nll_loss", "scores", "label",
                         options.ignore_index);
  return label_loss(log_probabilities, labels, false, options, "nll_loss");
}

Expr multi_margin_loss(Operand scores, Operand labels, const MarginLossOptions& options) {
  constexpr const char* name = "multi_margin_loss";
  const Tape::Site site(scores, name);
  check_one_for_each_row(scores, labels, name, "scores", "label");
  const Type& type = type_of(scores);
  const Expr x = widened(scores), column = unsqueeze(labels, -1);
  const Expr excess =
      relu(x - take_along(x, type.shape.rank() - 1, column) + options.margin.value_or(1));
  const Expr is_label = column == positions(x, type.shape[-1], type_of(labels).dtype);
  return cast(reduce_losses(mean(where(is_label, 0, excess), -1), options.reduction), type.dtype);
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
