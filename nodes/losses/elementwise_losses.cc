// Losses that compare each element with its own target.
#include <ebb/activations.h>
#include <ebb/losses.h>

#include <cmath>
#include <numbers>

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

/// Reduces formula(x, target, arguments...), which is computed in f32 at least. The formula and its
/// arguments are as for composite().
template <class Formula, class... Arguments>
Expr pairwise_loss(const char* name, Reduce reduction, Formula /*formula*/, const Operand& x,
                   const Operand& target, const Arguments&... arguments) {
  const auto body = [](Operand a, Operand t, const char* action, Reduce how, const auto&... rest) {
    require_alike(a, t, action);
    const Expr wide = widened(a), losses = Formula{}(wide, widened(t), rest...);
    if (type_of(losses).shape != type_of(a).shape) {
      fail_at(a.where, "{}: the weights must broadcast to {}", action, type_of(a).shape);
    }
    return cast(reduce_losses(losses, how), type_of(a).dtype);
  };
  return composite(name, body, x, target, name, reduction, arguments...);
}

Expr huber(const Operand& x, const Operand& target, const HuberLossOptions& options, double scale,
           const char* action) {
  if (!std::isfinite(options.delta) || options.delta <= 0) {
    fail_at(x.where, "{}: delta must be positive and finite, not {}", action, options.delta);
  }
  const auto formula = [](Operand a, Operand t, Operand delta, Operand factor) {
    static constexpr Binary op{"huber_loss",
                               [](Scalar error, Scalar limit) {
                                 const Scalar near = min(abs(error), limit);
                                 return near * (abs(error) - 0.5 * near);
                               },
                               [](auto& error, auto& limit, auto&, auto& dy) {
                                 return dy * at_most(at_least(error, -limit), limit);
                               }};
    return record(op, {a - t, delta}) * factor;
  };
  return pairwise_loss(action, options.reduction, formula, x, target, options.delta, scale);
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
  const auto formula = [](Operand a, Operand t) { return square(a - t); };
  return pairwise_loss("mse_loss", options.reduction, formula, x, target);
}

Expr l1_loss(Operand x, Operand target, const LossOptions& options) {
  const auto formula = [](Operand a, Operand t) { return abs(a - t); };
  return pairwise_loss("l1_loss", options.reduction, formula, x, target);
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
  const auto formula = [](Operand p, Operand q, Operand t, Operand margin) {
    return clamp(margin - widened(t) * (p - q), 0);
  };
  return pairwise_loss(name, options.reduction, formula, a, b, target, options.margin.value_or(0));
}

Expr hinge_embedding_loss(Operand x, Operand target, const MarginLossOptions& options) {
  const auto formula = [](Operand a, Operand t, Operand margin) {
    return where(t != 1, clamp(margin - a, 0), 0) + where(t != -1, a, 0);
  };
  return pairwise_loss("hinge_embedding_loss", options.reduction, formula, x, target,
                       options.margin.value_or(1));
}

Expr binary_cross_entropy_with_logits(Operand scores, Operand target,
                                      const BinaryLossOptions& options) {
  const auto formula = [](Operand a, Operand t, const auto& weight, const auto& pos_weight) {
    const Expr positive = weighted(weigh(t, softplus(-a)), pos_weight);
    return weighted(positive + weigh(1 - t, softplus(a)), weight);
  };
  return pairwise_loss("binary_cross_entropy_with_logits", options.reduction, formula, scores,
                       target, options.weight, options.pos_weight);
}

Expr binary_cross_entropy(Operand probabilities, Operand target, const BinaryLossOptions& options) {
  const auto formula = [](Operand p, Operand t, const auto& weight, const auto& pos_weight) {
    const Expr positive = weighted(weigh(t, surprise(p)), pos_weight);
    return weighted(positive + weigh(1 - t, surprise(1 - p)), weight);
  };
  return pairwise_loss("binary_cross_entropy", options.reduction, formula, probabilities, target,
                       options.weight, options.pos_weight);
}

Expr poisson_nll_loss(Operand x, Operand target, const PoissonLossOptions& options) {
  // With no epsilon, x is the logarithm of the rate.
  const auto formula = [](Operand a, Operand t, const std::optional<Expr>& epsilon, bool full) {
    Expr losses = epsilon ? a - weigh(t, log(a + *epsilon)) : exp(a) - weigh(t, a);
    if (!full) return losses;
    const Expr count = clamp(t, 1);
    const Expr stirling = count * log(count) - count + 0.5 * log(2 * std::numbers::pi * count);
    return losses + where(t > 1, stirling, 0);
  };
  return pairwise_loss("poisson_nll_loss", options.reduction, formula, x, target,
                       options.log_input ? std::nullopt : std::optional(options.epsilon),
                       options.full);
}

Expr kl_div(Operand log_probabilities, Operand target, const KlDivOptions& options) {
  const auto formula = [](Operand a, Operand t, bool log_target) {
    if (!log_target) return times_own_log(t) - weigh(t, a);
    const Expr share = exp(t), masked = equal(share, zero_for(t));
    return share * (unless(masked, t) - unless(masked, a));
  };
  return pairwise_loss("kl_div", options.reduction, formula, log_probabilities, target,
                       options.log_target);
}

}  // namespace ebb
