// Connectionist temporal classification: the forward recurrence as a cell. Its gradient, which is
// the usual backward recurrence, follows from that.
#include <ebb/cell.h>
#include <ebb/functions.h>
#include <ebb/losses.h>
#include <ebb/rearranging.h>

#include <limits>

#include "framework/graph/recorder.h"
#include "nodes/rules/composing.h"

namespace ebb {

using namespace detail;

namespace {

/// Stands for the logarithm of 0, whose gradients would be NaN.
constexpr double impossible = -1e30;

/// A state is a label or a blank around one. `paths` [states] is the log probability of having come
/// to each. A state follows itself, the one before it and, where `skips` is 0, the one before that.
Expr next_paths(const Expr& paths, const Expr& skips, const Expr& frame) {
  const auto behind = [&](std::int64_t places) {
    return pad_axis(paths, 0, places, -places, constant_for(paths, impossible));
  };
  return logaddexp(logaddexp(paths, behind(1)), behind(2) + skips) + frame;
}

}  // namespace

Expr ctc_loss(Operand log_probabilities, Operand labels, const CtcLossOptions& options) {
  constexpr const char* name = "ctc_loss";
  const Tape::Site site(log_probabilities, name);
  const Type& type = floating_type(log_probabilities, name);
  const Shape& given = type_of(labels, name).shape;
  if (type.shape.rank() != 2 || type.shape[0] == 0 || given.rank() != 1) {
    fail_at(labels.where,
            "ctc_loss: needs one sequence, [frames, classes] and [length], not {} and {}",
            type.shape, given);
  }
  if (options.blank < 0 || options.blank >= type.shape[1]) {
    fail_at(labels.where, "ctc_loss: the blank {} is not one of {} classes", options.blank,
            type.shape[1]);
  }
  check_indices_below(log_probabilities, labels, type.shape[1], name);
  Recorder& graph = recorder_of(labels, name);
  if (given[0] > 0 &&
      graph.is_known_among(handle_of(labels).index, options.blank, name, labels.where)) {
    fail_at(labels.where, "ctc_loss: the labels hold the blank, {}; pass them without padding",
            options.blank);
  }

  const Expr blank = constant_for(labels, static_cast<double>(options.blank));
  const Expr classes =
      pad_axis(flatten(pad_axis(unsqueeze(labels, 1), 1, 1, 0, blank)), 0, 0, 1, blank);
  // The sums grow with the frames, and the gradient is made of their differences, so it takes f64.
  const Expr scores =
      clamp(cast(take(widened(log_probabilities), 1, classes), DType::f64), impossible);
  const Expr never = constant_for(scores, impossible), zero = zero_for(scores);
  // The blank between two labels can be skipped only if they differ.
  const Expr skips = where(classes == pad_axis(classes, 0, 2, -2, blank), never, zero);

  static const auto step = cell(next_paths);
  Expr paths = pad_axis(constant_for(scores, 0, {1}), 0, 0, 2 * given[0], never);
  for (const Expr& frame : unbind(scores)) paths = step(paths, skips, frame);

  const Expr loss = -logsumexp(slice(paths, 0, given[0] == 0 ? 0 : -2, 2 * given[0] + 1));
  const double unfit = options.zero_infinity ? 0 : std::numeric_limits<double>::infinity();
  const std::int64_t divisor =
      options.reduction == Reduce::mean ? std::max<std::int64_t>(given[0], 1) : 1;
  return cast(where(loss > -impossible / 2, unfit, loss) / static_cast<double>(divisor),
              type.dtype);
}

}  // namespace ebb
