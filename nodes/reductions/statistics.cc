// Reductions that are composed of others, and running sums.
#include <ebb/statistics.h>

#include <algorithm>
#include <cmath>

#include "nodes/rules/composing.h"

namespace ebb {

using namespace detail;

namespace {

/// x to a positive power, with a gradient of 0 at 0 even where the slope is infinite.
Expr flat_at_zero_power(const Expr& x, double exponent) {
  if (exponent == 1) return x;
  if (exponent > 1) return pow(x, exponent);
  const Expr is_zero = equal(x, zero_for(x)), safe = unless(is_zero, x) + is_zero;
  return unless(is_zero, exponent == 0.5 ? sqrt(safe) : pow(safe, exponent));
}

/// In f32 at least.
Expr wide_variance(const Operand& x, const Axes& axes, const VarianceOptions& options,
                   const char* action) {
  const Shape& shape = floating_type(x, action).shape;
  axis_mask(x, axes, action);
  double count = 1;
  for (const std::int64_t axis : axes) count *= static_cast<double>(shape[static_cast<int>(axis)]);
  const Expr wide = widened(x), deviations = wide - mean(wide, axes, {.keep_dims = true});
  return sum(square(deviations), axes, {options.keep_dims}) /
         std::max(count - options.correction, 0.0);
}

/// Multiplies halves together, so the gradient needs no division and is right at zeros too.
Expr product_along(Expr x, int axis) {
  if (type_of(x).shape[axis] == 0) return sum(x, axis, {.keep_dims = true}) + 1;
  for (std::int64_t size = 0; (size = type_of(x).shape[axis]) > 1;) {
    const std::vector<Expr> halves =
        chunk(pad_axis(x, axis, 0, size % 2, constant_for(x, 1)), 2, axis);
    x = halves[0] * halves[1];
  }
  return x;
}

struct ScanSettings {
  std::int64_t axis, backwards;
};

Expr running_sum(const Operand& x, const ScanSettings& settings) {
  static constexpr Op op{
      .name = "cumsum",
      .infer = infer_elementwise,
      .gradient =
          [](Backward& b) {
            b.give(0, running_sum(b.dy(), {b.attributes()[0], 1 - b.attributes()[1]}));
          },
      .lower =
          [](Lowering& node) {
            const auto axis = static_cast<int>(node.attributes()[0]);
            const View from = node.dense(node.input());
            const View to = node.allocate(from.shape, from.dtype);
            const Shape& shape = from.shape;
            node.call(
                Scan{from.dtype, node.attributes()[1] != 0, axes_between(shape, 0, axis).size(),
                     shape[axis], axes_between(shape, axis + 1, shape.rank()).size()},
                {from}, to);
            node.give(to);
          },
      .batch =
          [](Batching& b) {
            b.give(running_sum(b.x(), {b.attributes()[0] + 1, b.attributes()[1]}));
          },
      .traits = Op::cannot_loop};
  return record(op, {x}, Attributes::of(settings));
}

}  // namespace

Expr var(Operand x) { return var({flatten(x), x.where}, 0); }
Expr stddev(Operand x) { return stddev({flatten(x), x.where}, 0); }
Expr moment(Operand x, int order) { return moment({flatten(x), x.where}, order, 0); }
Expr prod(Operand x) { return prod({flatten(x), x.where}, 0); }
Expr norm(Operand x) { return norm({flatten(x), x.where}, 0); }

Expr var(Operand x, const Axes& axes, const VarianceOptions& options) {
  const Tape::Site site(x, "var");
  return cast(wide_variance(x, axes, options, "var"), type_of(x).dtype);
}

Expr stddev(Operand x, const Axes& axes, const VarianceOptions& options) {
  const Tape::Site site(x, "stddev");
  return cast(flat_at_zero_power(wide_variance(x, axes, options, "stddev"), 0.5), type_of(x).dtype);
}

Expr moment(Operand x, int order, const Axes& axes, const ReduceOptions& options) {
  const Tape::Site site(x, "moment");
  axis_mask(x, axes, "moment");
  return cast(mean(pow(widened(x), order), axes, options), type_of(x).dtype);
}

Expr prod(Operand x, const Axes& axes, const ReduceOptions& options) {
  const Tape::Site site(x, "prod");
  const DType dtype = floating_type(x, "prod").dtype;
  const std::int64_t mask = axis_mask(x, axes, "prod");
  Expr y = widened(x);
  for (int axis = type_of(x).shape.rank() - 1; axis >= 0; --axis) {
    if (!has_axis(mask, axis)) continue;
    y = product_along(y, axis);
    if (!options.keep_dims) y = squeeze(y, axis);
  }
  return cast(y, dtype);
}

Expr norm(Operand x, const Axes& axes, const VectorNormOptions& options) {
  const Tape::Site site(x, "norm");
  const DType dtype = floating_type(x, "norm").dtype;
  axis_mask(x, axes, "norm");
  const double p = options.p;
  if (std::isnan(p) || p < 0) fail_at(x.where, "norm: p must be at least 0, not {}", p);
  const ReduceOptions reduce{options.keep_dims};
  if (std::isinf(p)) return max(abs(x), axes, reduce);
  if (p == 0) return cast(sum(cast(x != 0, DType::f64), axes, reduce), dtype);
  const Expr wide = widened(x), powers = p == 2 ? square(wide) : flat_at_zero_power(abs(wide), p);
  return cast(flat_at_zero_power(sum(powers, axes, reduce), 1 / p), dtype);
}

Expr normalize(Operand x, int axis, double epsilon) {
  const Tape::Site site(x, "normalize");
  const DType dtype = floating_type(x, "normalize").dtype;
  axis = resolve_axis(x, axis, "normalize");
  const Expr wide = widened(x);
  return cast(wide / clamp(norm(wide, axis, {.keep_dims = true}), epsilon), dtype);
}

Expr cosine_similarity(Operand a, Operand b, int axis, double epsilon) {
  constexpr const char* name = "cosine_similarity";
  const Tape::Site site(a, name);
  // Only the product's type is used: it checks that the operands go together.
  const Expr both = a * b;
  const Type& type = type_of(both);
  axis = resolve_axis({both, a.where}, axis, name);
  const auto unit = [&](const Operand& x) {
    return normalize(broadcast_to(widened(x), type.shape), axis, epsilon);
  };
  return cast(sum(unit(a) * unit(b), axis), type.dtype);
}

Expr cumsum(Operand x, int axis) { return running_sum(x, {resolve_axis(x, axis, "cumsum"), 0}); }

}  // namespace ebb
