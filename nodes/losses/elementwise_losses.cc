// Losses that compare each element with its own target.
#include <ebb/activations.h>

#include <cmath>
#include <numbers>

#include "nodes/losses/loss_reduction.h"
#include "nodes/rules/composing.h"

namespace ebb {

using namespace detail;

namespace {

/// Broadcasting is refused, since [n] against [n, 1] is nearly always a mistake.
void require_alike(const Operand& x, const Operand& other, const char* action) {
  const Type &a = floating_type(x, action), &b = type_of(other, action);
  if (a.shape != b.shape || a.dtype != b.dtype) {
    fail_at(x.where, "{}: the operands must be alike, not {} {} and {} {}; {} one of them", action,
            a.dtype, a.shape, b.dtype, b.shape, a.shape != b.shape ? "reshape" : "cast");
  }
}

/// Reduces formula(x, target), which is computed in f32 at least.
template <class Formula>
Expr pairwise_loss(const Operand& x, const Operand& target, Reduce reduction, const char* action,
                   const Formula& formula) {
  const Tape::Site site(x, action);
  require_alike(x, target, action);
  const Expr losses = formula(widened(x), widened(target));
  if (type_of(losses).shape != type_of(x).shape) {
    fail_at(x.where, "{}: the weights must broadcast to {}", action, type_of(x).shape);
  }
  return cast(reduce_losses(losses, reduction), type_of(x).dtype);
}

Expr huber(const Operand& x, const Operand& target, const HuberLossOptions& options, double scale,
           const char* action) {
  if (!std::isfinite(options.delta) || options.delta <= 0) {
    fail_at(x.where, "{}: delta must be positive and finite, not {}", action, options.delta);
  }
  return pairwise_loss(x, target, options.reduction, action, [&](const Expr& a, const Expr& t) {
    const Expr error = a - t, near = clamp(error, -options.delta, options.delta);
    return near * (error - 0.5 * near) * scale;
  });
}

Expr weighted(const Expr& x, const std::optional<Expr>& weight) {
  return weight ? weigh(widened(*weight), x) : x;
}

/// -log(p), up to 100. The gradient stays finite at 0 too.
Expr surprise(const Expr& p) {
  static constexpr Unary op{"binary_cross_entropy", [](Scalar a) { return min(-log(a), 100); },
                            [](auto& a, auto&, auto& dy) { return -dy / clamp(a, 1e-12F); }};
  return record(op, {p});
}

/// x * log(x), and 0 at 0.
Expr times_own_log(const Expr& x) { return x * log(x + equal(x, zero_for(x))); }

}  // namespace

Expr mse_loss(Operand x, Operand target, const LossOptions& options) {
  return pairwise_loss(x, target, options.reduction, "mse_loss",
                       [](const Expr& a, const Expr& t) { return square(a - t); });
}

Expr l1_loss(Operand x, Operand target, const LossOptions& options) {
  return pairwise_loss(x, target, options.reduction, "l1_loss",
                       [](const Expr& a, const Expr& t) { return abs(a - t); });
}

Expr huber_loss(Operand x, Operand target, const HuberLossOptions& options) {
  return huber(x, target, options, 1, "huber_loss");
}

Expr smooth_l1_loss(Operand x, Operand target, const HuberLossOptions& options) {
  if (options.delta == 0) return l1_loss(x, target, {options.reduction});
  return huber(x, target, options, 1 / options.delta, "smooth_l1_loss");
}

Expr margin_ranking_loss(Operand a, Operand b, Operand target, const MarginLossOptions& options) {
  constexpr const char* name = "margin_ranking_loss";
  require_alike(a, target, name);
  return pairwise_loss(a, b, options.reduction, name, [&](const Expr& p, const Expr& q) {
    return clamp(options.margin.value_or(0) - widened(target) * (p - q), 0);
  });
}

Expr hinge_embedding_loss(Operand x, Operand target, const MarginLossOptions& options) {
  return pairwise_loss(x, target, options.reduction, "hinge_embedding_loss",
                       [&](const Expr& a, const Expr& t) {
                         const Expr short_by = clamp(options.margin.value_or(1) - a, 0);
                         return where(t != 1, short_by, 0) + where(t != -1, a, 0);
                       });
}

Expr binary_cross_entropy_with_logits(Operand scores, Operand target,
                                      const BinaryLossOptions& options) {
  return pairwise_loss(scores, target, options.reduction, "binary_cross_entropy_with_logits",
                       [&](const Expr& a, const Expr& t) {
                         const Expr positive = weighted(weigh(t, softplus(-a)), options.pos_weight);
                         return weighted(positive + weigh(1 - t, softplus(a)), options.weight);
                       });
}

Expr binary_cross_entropy(Operand probabilities, Operand target, const BinaryLossOptions& options) {
  return pairwise_loss(probabilities, target, options.reduction, "binary_cross_entropy",
                       [&](const Expr& p, const Expr& t) {
                         const Expr positive = weighted(weigh(t, surprise(p)), options.pos_weight);
                         return weighted(positive + weigh(1 - t, surprise(1 - p)), options.weight);
                       });
}

Expr poisson_nll_loss(Operand x, Operand target, const PoissonLossOptions& options) {
  return pairwise_loss(
      x, target, options.reduction, "poisson_nll_loss", [&](const Expr& a, const Expr& t) {
        Expr losses =
            options.log_input ? exp(a) - weigh(t, a) : a - weigh(t, log(a + options.epsilon));
        if (!options.full) return losses;
        const Expr count = clamp(t, 1);
        const Expr stirling = count * log(count) - count + 0.5 * log(2 * std::numbers::pi * count);
        return losses + where(t > 1, stirling, 0);
      });
}

Expr kl_div(Operand log_probabilities, Operand target, const KlDivOptions& options) {
  return pairwise_loss(log_probabilities, target, options.reduction, "kl_div",
                       [&](const Expr& a, const Expr& t) {
                         if (!options.log_target) return times_own_log(t) - weigh(t, a);
                         const Expr share = exp(t), masked = equal(share, zero_for(t));
                         return share * (unless(masked, t) - unless(masked, a));
                       });
}

}  // namespace ebb
