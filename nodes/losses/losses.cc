// Losses over classes.
#include <ebb/activations.h>
#include <ebb/losses.h>

#include "nodes/rules/composing.h"
#include "nodes/rules/ragged.h"

namespace ebb {

using namespace detail;

namespace {

constexpr const char* cross_entropy_name = "cross_entropy";

/// The label's score is found by a sum, which joins the softmax's own pass over the row.
void lower_cross_entropy(Lowering& node) {
  const View x = lower_widened(node, node.input());
  const int last = x.shape.rank() - 1;
  const View selected = lower_selection(node, x, node.input(1), x.shape[last], x.dtype);
  const View score = lower_reduction(node, Reduction::Kind::sum, selected, std::int64_t{1} << last);
  const SoftmaxParts parts(node, x, last);
  const View losses = lower_wide(node, std::array{parts.total, score, parts.peak},
                                 [](const Scalar* v) { return log(v[0]) - (v[1] - v[2]); });
  node.give(node.reshape(losses, node.type().shape));
}

void batch_cross_entropy(Batching& node) {
  if (node.is_batched(0)) return Batching::same_op(node);
  const int last = node.x_shape().rank() - 1;
  const Expr picked =
      take_from_shared(log_softmax(widened(node.x())), last, unsqueeze(node.x(1), -1), last);
  node.give(cast(-squeeze(picked, -1), type_of(node.x()).dtype));
}

bool pack_cross_entropy(Packing& node) {
  if (node.x_axes() == node.y_axes()) return Packing::by_rows(node);
  const AxisSet all = axes_before(node.x_shape().rank());
  const Segmenting classes(node, axis_bit(node.x_shape().rank() - 1));
  if (node.x_axes() != all || !classes.is_worthwhile()) return false;
  return give_taken(node, cast(-pack_softmax(classes, node.x(), true), node.x_type().dtype), all,
                    all >> 1);
}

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
    .lower = lower_cross_entropy,
    .batch = batch_cross_entropy,
    .pack = pack_cross_entropy};

void check_class_options(const Operand& scores, const ClassLossOptions& options,
                         const char* action) {
  require_fraction(action, "label_smoothing", options.label_smoothing, scores.where);
  if (!options.weight) return;
  const Shape &given = type_of({*options.weight, scores.where}, action).shape,
              &all = type_of(scores).shape;
  if (given != Shape{all[-1]}) {
    fail_at(scores.where, "{}: the scores {} need a weight [{}], not {}", action, all, all[-1],
            given);
  }
}

/// The value, if labels are smoothed.
std::optional<double> if_smoothed(const ClassLossOptions& options, double value) {
  return options.label_smoothing > 0 ? std::optional(value) : std::nullopt;
}

/// The loss of `scores` that are either raw or log probabilities. Of a smoothed label, the share
/// `kept` stays with its class, and the share `smoothing` goes to all classes.
Expr weighted_label_loss(const Operand& scores, const Operand& labels, bool raw,
                         std::optional<Expr> weights, const std::optional<Expr>& kept,
                         const std::optional<Expr>& smoothing,
                         std::optional<std::int64_t> ignore_index, Reduce reduction) {
  if (weights) weights = widened(*weights);
  const Shape& rows = type_of(labels).shape;
  Expr counted = weights ? reshape(take(*weights, 0, flatten(labels)), rows)
                         : constant_for(scores, 1, rows, compute_type(type_of(scores).dtype));
  const Expr x = widened(scores);
  Expr losses = raw ? record(cross_entropy_op, {x, labels})
                    : -squeeze(take(x, rows.rank(), unsqueeze(labels, -1), rows.rank()), -1);
  if (weights) losses = weigh(counted, losses);
  if (kept && smoothing) {
    const Expr logs = raw ? log_softmax(x) : x;
    losses = weigh(*kept, losses) - *smoothing * mean(weights ? weigh(*weights, logs) : logs, -1);
  }
  if (ignore_index) {
    const Expr ignored = labels == *ignore_index;
    losses = where(ignored, 0, losses);
    counted = where(ignored, 0, counted);
  }
  losses =
      reduction == Reduce::mean ? sum(losses) / sum(counted) : reduce_losses(losses, reduction);
  return cast(losses, type_of(scores).dtype);
}

/// weighted_label_loss() as one node, for labels that have been checked.
Expr label_loss(const Operand& scores, const Operand& labels, bool raw,
                const ClassLossOptions& options, const char* action) {
  check_class_options(scores, options, action);
  const double smoothing = options.label_smoothing;
  return composite(action, weighted_label_loss, scores, labels, raw, options.weight,
                   if_smoothed(options, 1 - smoothing), if_smoothed(options, smoothing),
                   options.ignore_index, options.reduction);
}

Expr probability_loss(const Operand& scores, const Operand& targets,
                      const ClassLossOptions& options) {
  const auto body = [](Operand x, Operand target, const std::optional<Expr>& weights,
                       const std::optional<Expr>& kept, const std::optional<Expr>& for_each_class,
                       Reduce reduction) {
    Expr shares = widened(target);
    if (kept && for_each_class) shares = *kept * shares + *for_each_class;
    if (weights) shares *= widened(*weights);
    const Expr losses = -sum(weigh(shares, log_softmax(widened(x))), -1);
    return cast(reduce_losses(losses, reduction), type_of(x).dtype);
  };
  const auto classes = static_cast<double>(floating_type(scores, cross_entropy_name).shape[-1]);
  check_class_options(scores, options, cross_entropy_name);
  if (options.ignore_index) {
    fail_at(scores.where, "cross_entropy: ignore_index needs integer labels, not probabilities");
  }
  const double smoothing = options.label_smoothing;
  return composite(cross_entropy_name, body, scores, targets, options.weight,
                   if_smoothed(options, 1 - smoothing), if_smoothed(options, smoothing / classes),
                   options.reduction);
}

Expr reduced_cross_entropy(const Operand& scores, const Operand& labels, Reduce reduction) {
  return reduce_losses(record(cross_entropy_op, {scores, labels}), reduction);
}

Expr margin_loss(const Operand& scores, const Operand& labels, const Operand& margin,
                 Reduce reduction) {
  const Type& type = type_of(scores);
  const Expr x = widened(scores), column = unsqueeze(labels, -1);
  const Expr excess = relu(x - take_along(x, type.shape.rank() - 1, column) + margin);
  const Expr is_label = column == positions(x, type.shape[-1], type_of(labels).dtype);
  return cast(reduce_losses(mean(where(is_label, 0, excess), -1), reduction), type.dtype);
}

}  // namespace

Expr detail::reduce_losses(const Expr& losses, Reduce reduction) {
  if (reduction == Reduce::none || type_of(losses).shape.rank() == 0) return losses;
  return reduction == Reduce::sum ? sum(losses) : mean(losses);
}

Expr cross_entropy(Operand scores, Operand labels, const ClassLossOptions& options) {
  const Shape& shape = type_of(scores, cross_entropy_name).shape;
  const Type& given = type_of(labels, cross_entropy_name);
  if (is_floating(given.dtype) && given.shape.rank() > 0 && given.shape == shape) {
    return probability_loss(scores, labels, options);
  }
  check_one_for_each_row(scores, labels, cross_entropy_name, "scores", "label",
                         options.ignore_index);
  if (options.weight || options.ignore_index || options.label_smoothing != 0) {
    return label_loss(scores, labels, true, options, cross_entropy_name);
  }
  // One label gives the same node as an integer does, so that the two forms share a batch.
  if (given.shape.rank() == 0) return record(cross_entropy_op, {scores, labels});
  return composite(cross_entropy_name, reduced_cross_entropy, scores, labels, options.reduction);
}

Expr nll_loss(Operand log_probabilities, Operand labels, const ClassLossOptions& options) {
  check_one_for_each_row(log_probabilities, labels, "nll_loss", "scores", "label",
                         options.ignore_index);
  return label_loss(log_probabilities, labels, false, options, "nll_loss");
}

Expr multi_margin_loss(Operand scores, Operand labels, const MarginLossOptions& options) {
  constexpr const char* name = "multi_margin_loss";
  check_one_for_each_row(scores, labels, name, "scores", "label");
  return composite(name, margin_loss, scores, labels, options.margin.value_or(1),
                   options.reduction);
}

Expr cross_entropy(Operand scores, Integer label) {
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
