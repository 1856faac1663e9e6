// Loss functions, with PyTorch's definitions. Classes lie on the last axis. A target or weight of 0
// adds nothing, even where the score is masked with -inf.
#pragma once

#include <ebb/expr.h>

#include <optional>

namespace ebb {

enum class Reduce : std::uint8_t { mean, sum, none };

struct LossOptions {
  Reduce reduction = Reduce::mean;
};

struct ClassLossOptions {
  /// The mean divides by the total weight of the labels that are not ignored.
  Reduce reduction = Reduce::mean;
  std::optional<Expr> weight = {};  ///< [classes]
  std::optional<std::int64_t> ignore_index = {};
  double label_smoothing = 0;  ///< the share of the target that is spread over all classes
};

/// -log_softmax(scores)[label], for scores [classes] or [1, classes].
Expr cross_entropy(Operand scores, Integer label);
/// The same for scores [..., classes] and labels [...] of type i32 or i64. A label out of range is
/// an error here and now, so labels that are neither an input nor an argmax are evaluated at once.
/// In place of labels it takes probabilities with the shape of the scores.
Expr cross_entropy(Operand scores, Operand labels, const ClassLossOptions& options = {});
/// The same for scores that are logarithms of probabilities already.
Expr nll_loss(Operand log_probabilities, Operand labels, const ClassLossOptions& options = {});

struct MarginLossOptions {
  Reduce reduction = Reduce::mean;
  std::optional<double> margin = {};  ///< by default 1, but 0 for margin_ranking_loss
};

/// The hinge loss: max(0, margin - scores[label] + scores[i]) for all other classes i, summed and
/// divided by the number of classes.
Expr multi_margin_loss(Operand scores, Operand labels, const MarginLossOptions& options = {});

// The operands of each of the following have one shape.

/// max(0, margin - target * (a - b)), where a target is 1 or -1.
Expr margin_ranking_loss(Operand a, Operand b, Operand target,
                         const MarginLossOptions& options = {});
/// x where the target is 1, and max(0, margin - x) where it is -1.
Expr hinge_embedding_loss(Operand x, Operand target, const MarginLossOptions& options = {});

Expr mse_loss(Operand x, Operand target, const LossOptions& options = {});
Expr l1_loss(Operand x, Operand target, const LossOptions& options = {});

struct HuberLossOptions {
  Reduce reduction = Reduce::mean;
  double delta = 1;  ///< the error at which the loss turns from square to linear
};

Expr huber_loss(Operand x, Operand target, const HuberLossOptions& options = {});
/// huber_loss over delta, which PyTorch calls beta here.
Expr smooth_l1_loss(Operand x, Operand target, const HuberLossOptions& options = {});

struct BinaryLossOptions {
  Reduce reduction = Reduce::mean;
  std::optional<Expr> weight = {};      ///< of each element; it broadcasts
  std::optional<Expr> pos_weight = {};  ///< of the positive term; it broadcasts
};

Expr binary_cross_entropy_with_logits(Operand scores, Operand target,
                                      const BinaryLossOptions& options = {});
/// Logarithms count as -100 at least. A probability outside [0, 1] gives NaN.
Expr binary_cross_entropy(Operand probabilities, Operand target,
                          const BinaryLossOptions& options = {});

struct PoissonLossOptions {
  Reduce reduction = Reduce::mean;
  bool log_input = true;  ///< x is the logarithm of the rate
  bool full = false;      ///< adds Stirling's approximation of log(target!)
  double epsilon = 1e-8;  ///< added to a rate before its logarithm is taken
};

Expr poisson_nll_loss(Operand x, Operand target, const PoissonLossOptions& options = {});

struct KlDivOptions {
  Reduce reduction = Reduce::mean;  ///< over all elements; the divergence itself is the sum
  bool log_target = false;
};

/// target * (log(target) - log_probabilities).
Expr kl_div(Operand log_probabilities, Operand target, const KlDivOptions& options = {});

struct CtcLossOptions {
  Reduce reduction = Reduce::mean;  ///< the mean divides by the number of labels
  std::int64_t blank = 0;
  bool zero_infinity = false;  ///< gives 0, not infinity, if the labels do not fit in the frames
};

/// Connectionist temporal classification of one sequence: log_probabilities [frames, classes] and
/// integer labels [length], none of them the blank.
Expr ctc_loss(Operand log_probabilities, Operand labels, const CtcLossOptions& options = {});

}  // namespace ebb
