// Reductions that are composed of others, and running totals.
#include <ebb/products.h>
#include <ebb/statistics.h>

#include <algorithm>
#include <cmath>

#include "nodes/rules/composing.h"
#include "nodes/rules/ragged.h"

namespace ebb {

using namespace detail;

namespace {

/// The exponents that have formulas of their own, and the rest.
enum class Power : std::uint8_t { zero, root, one, square, infinite, below_one, above_one };

Power power_of(double exponent) {
  if (exponent == 0) return Power::zero;
  if (exponent == 0.5) return Power::root;
  if (exponent == 1) return Power::one;
  if (exponent == 2) return Power::square;
  return std::isinf(exponent) ? Power::infinite
         : exponent < 1       ? Power::below_one
                              : Power::above_one;
}

/// x to a positive power, with a gradient of 0 at 0 even where the slope is infinite. The exponent
/// is needed only if its kind does not tell it.
Expr flat_at_zero_power(const Expr& x, Power power, const std::optional<Expr>& exponent = {}) {
  if (power == Power::one) return x;
  if (power == Power::square) return square(x);
  if (exponent && power == Power::above_one) return pow(x, *exponent);
  const Expr is_zero = equal(x, zero_for(x)), safe = unless(is_zero, x) + is_zero;
  return unless(is_zero, exponent ? pow(safe, *exponent) : sqrt(safe));
}

/// The variance, or its root.
Expr spread_along(const Operand& x, const Axes& axes, const VarianceOptions& options, Power power,
                  const char* action) {
  const auto body = [](Operand a, Operand divisor, const Axes& along, bool keep_dims, Power to) {
    const Expr wide = widened(a), deviations = wide - mean(wide, along, {.keep_dims = true});
    const Expr variance = sum(square(deviations), along, {keep_dims}) / divisor;
    return cast(flat_at_zero_power(variance, to), type_of(a).dtype);
  };
  const Shape& shape = floating_type(x, action).shape;
  const auto count = static_cast<double>(count_along(shape, axis_mask(x, axes, action)));
  return composite(action, body, x, std::max(count - options.correction, 0.0), axes,
                   options.keep_dims, power);
}

Expr raw_moment(const Operand& x, int order, const Axes& axes, ReduceOptions options) {
  floating_type(x, "moment");
  axis_mask(x, axes, "moment");
  return cast(mean(pow(widened(x), order), axes, options), type_of(x).dtype);
}

/// `powers` are the kinds of the exponent p and of its inverse.
Expr vector_norm(const Operand& x, const Axes& axes, ReduceOptions options,
                 std::array<Power, 2> powers, const std::optional<Expr>& p,
                 const std::optional<Expr>& inverse) {
  const DType dtype = floating_type(x, "norm").dtype;
  axis_mask(x, axes, "norm");
  if (powers[0] == Power::infinite) return max(abs(x), axes, options);
  if (powers[0] == Power::zero) return cast(sum(cast(x != 0, DType::f64), axes, options), dtype);
  const Expr wide = widened(x);
  const Expr terms =
      flat_at_zero_power(powers[0] == Power::square ? wide : abs(wide), powers[0], p);
  return cast(flat_at_zero_power(sum(terms, axes, options), powers[1], inverse), dtype);
}

Expr unit_vectors(const Operand& x, int axis, const Operand& epsilon) {
  const DType dtype = floating_type(x, "normalize").dtype;
  axis = resolve_axis(x, axis, "normalize");
  const Expr wide = widened(x);
  return cast(wide / at_least(norm(wide, axis, {.keep_dims = true}), epsilon), dtype);
}

Expr cosine_between(const Operand& a, const Operand& b, int axis, const Operand& epsilon) {
  // Only the product's type is used: it checks that the operands go together.
  const Expr both = a * b;
  const Type& type = type_of(both);
  axis = resolve_axis({both, a.where}, axis, "cosine_similarity");
  const auto unit = [&](const Operand& x) {
    return unit_vectors(broadcast_to(widened(x), type.shape), axis, epsilon);
  };
  return cast(sum(unit(a) * unit(b), axis), type.dtype);
}

[[gnu::cold]] Expr distances_between(const Operand& a, const Operand& b, Fixed p, bool exact) {
  const Type &left = floating_type(a, "cdist"), &right = floating_type(b, "cdist");
  if (std::min(left.shape.rank(), right.shape.rank()) < 2 || left.shape[-1] != right.shape[-1] ||
      left.dtype != right.dtype ||
      !broadcast_shapes(leading_axes(left.shape, 2), leading_axes(right.shape, 2))) {
    fail_at(a.where,
            "cdist: needs [..., m, width] and [..., n, width] of one type, not {} {} and {} {}",
            left.dtype, left.shape, right.dtype, right.shape);
  }
  if (std::isnan(p) || p < 0) fail_at(a.where, "cdist: p must be at least 0, not {}", double{p});
  const Expr x = widened(a), y = widened(b);
  if (p != 2 || exact || std::max(left.shape[-2], right.shape[-2]) <= 25) {
    // With the width first, kernels run along the points, which are usually more.
    const auto by_width = [](const Expr& points) {
      const Expr turned = transpose(points);
      return reshape(flatten(turned, -2), type_of(turned).shape);
    };
    const Expr differences = unsqueeze(by_width(x), -1) - unsqueeze(by_width(y), -2);
    return cast(norm(differences, -3, {.p = p}), left.dtype);
  }
  const Expr squares = unsqueeze(sum(square(x), -1), -1) + unsqueeze(sum(square(y), -1), -2) -
                       2 * matmul(x, transpose(y));
  return cast(flat_at_zero_power(clamp(squares, 0), Power::root), left.dtype);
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

Expr product_of(const Operand& x, const Axes& axes, ReduceOptions options) {
  const DType dtype = type_of(x).dtype;
  const std::int64_t mask = axis_mask(x, axes, "prod");
  Expr y = widened(x);
  for (int axis = type_of(x).shape.rank() - 1; axis >= 0; --axis) {
    if (!has_axis(mask, axis)) continue;
    y = product_along(y, axis);
    if (!options.keep_dims) y = squeeze(y, axis);
  }
  return cast(y, dtype);
}

struct ScanSettings {
  std::int64_t axis, backwards;
};

template <Scan::Kind Which>
void lower_scan(Lowering& node) {
  const auto [along, backwards] = node.attributes().as<ScanSettings>();
  const auto axis = static_cast<int>(along);
  const View x = node.dense(node.input()), y = node.allocate(x.shape, x.dtype);
  const std::int64_t outer = count_between(x.shape, 0, axis);
  const std::int64_t inner = count_between(x.shape, axis + 1, x.shape.rank());
  const Scan scan{x.dtype, backwards != 0, outer, x.shape[axis], inner, Which};
  node.inputs() > 1 ? node.call(scan, {x, node.dense(node.input(1))}, y) : node.call(scan, {x}, y);
  node.give(y);
}

template <Scan::Kind Which>
constexpr Op scan_op(const char* name, void (*gradient)(Backward&)) {
  return {.name = name,
          .infer = infer_elementwise,
          .gradient = gradient,
          .lower = lower_scan<Which>,
          .batch = batch_along_axis,
          .traits = Op::cannot_loop,
          .pack = Which == Scan::Kind::weighted_sum ? nullptr : pack_across_axis};
}

Expr running_sum(const Operand& x, const ScanSettings& settings) {
  static constexpr Op op = scan_op<Scan::Kind::sum>("cumsum", [](Backward& b) {
    b.give(0, running_sum(b.dy(), {b.attributes()[0], 1 - b.attributes()[1]}));
  });
  return record(op, {x}, Attributes::of(settings));
}

/// The gradient of each running total, with what the later ones send back through their factors.
/// Nothing is divided, so derivatives of any order are right at zeros too.
Expr sent_back(const Backward& node, const Expr& factors) {
  const auto [axis, backwards] = node.attributes().as<ScanSettings>();
  const auto along = static_cast<int>(axis);
  return weighted_cumsum(node.dy(), predecessors(factors, along, 0, backwards == 0), along,
                         backwards == 0);
}

Expr earlier_totals(const Backward& node, double first) {
  return predecessors(node.y(), static_cast<int>(node.attributes()[0]), first,
                      node.attributes()[1] != 0);
}

Expr running_product(const Operand& x, int axis) {
  static constexpr Op op = scan_op<Scan::Kind::product>(
      "cumprod", [](Backward& b) { b.give(0, sent_back(b, b.x()) * earlier_totals(b, 1)); });
  const Type& type = type_of(x);
  if (is_floating(type.dtype))
    return cast(record(op, {widened(x)}, Attributes::of(ScanSettings{axis, 0})), type.dtype);
  // Devices scan only floats, so each pass doubles the length of the products.
  Expr y = x;
  for (std::int64_t step = 1; step < type.shape[axis]; step *= 2)
    y *= pad_axis(y, axis, step, -step, constant_for(y, 1));
  return y;
}

/// Floats as they are, and all else as i64.
Operand counted(const Operand& x, const char* action) {
  return is_floating(type_of(x, action).dtype) ? x : Operand(cast(x, DType::i64), x.where);
}

}  // namespace

Expr var(Operand x) { return var({flatten(x), x.where}, 0); }
Expr stddev(Operand x) { return stddev({flatten(x), x.where}, 0); }
Expr moment(Operand x, Integer order) { return moment({flatten(x), x.where}, order, 0); }
Expr prod(Operand x) { return prod({flatten(x), x.where}, 0); }
Expr norm(Operand x) { return norm({flatten(x), x.where}, 0); }

Expr var(Operand x, const Axes& axes, const VarianceOptions& options) {
  return spread_along(x, axes, options, Power::one, "var");
}

Expr stddev(Operand x, const Axes& axes, const VarianceOptions& options) {
  return spread_along(x, axes, options, Power::root, "stddev");
}

Expr moment(Operand x, Integer order, const Axes& axes, const ReduceOptions& options) {
  return composite("moment", raw_moment, x, order, axes, options);
}

Expr prod(Operand x, const Axes& axes, const ReduceOptions& options) {
  return composite("prod", product_of, counted(x, "prod"), axes, options);
}

Expr norm(Operand x, const Axes& axes, const VectorNormOptions& options) {
  const double p = options.p;
  if (std::isnan(p) || p < 0) fail_at(x.where, "norm: p must be at least 0, not {}", p);
  const auto if_needed = [](double exponent) {
    return power_of(exponent) >= Power::below_one ? std::optional(exponent) : std::nullopt;
  };
  return composite("norm", vector_norm, x, axes, ReduceOptions{options.keep_dims},
                   std::array{power_of(p), power_of(1 / p)}, if_needed(p), if_needed(1 / p));
}

Expr normalize(Operand x, Axis axis, double epsilon) {
  return composite("normalize", unit_vectors, x, axis, epsilon);
}

Expr cosine_similarity(Operand a, Operand b, Axis axis, double epsilon) {
  return composite("cosine_similarity", cosine_between, a, b, axis, epsilon);
}

Expr cdist(Operand a, Operand b, const DistanceOptions& options) {
  return composite("cdist", distances_between, a, b, Fixed(options.p), options.exact);
}

Expr cumsum(Operand x, Axis axis) {
  const ScanSettings settings{resolve_axis(x, axis, "cumsum"), 0};
  if (is_floating(type_of(x).dtype)) return running_sum(x, settings);
  const auto body = [](Operand a, const ScanSettings& along) {
    return exact_sums(a, type_of(a).shape[static_cast<int>(along.axis)],
                      [&](const Expr& floats) { return running_sum(floats, along); });
  };
  return composite("cumsum", body, x, settings);
}

Expr cumprod(Operand x, Axis axis) {
  return composite("cumprod", running_product, counted(x, "cumprod"),
                   resolve_axis(x, axis, "cumprod"));
}

Expr detail::predecessors(const Expr& x, int axis, double first, bool backwards) {
  if (type_of(x).shape[axis] <= 1) return constant_for(x, first, type_of(x).shape);
  const Expr value = constant_for(x, first);
  return backwards ? pad_axis(pad_axis(x, axis, -1, 0), axis, 0, 1, value)
                   : pad_axis(pad_axis(x, axis, 0, -1), axis, 1, 0, value);
}

Expr detail::weighted_cumsum(const Expr& x, const Expr& factors, int axis, bool backwards) {
  static constexpr Op op = scan_op<Scan::Kind::weighted_sum>("weighted_cumsum", [](Backward& b) {
    const Expr totals = sent_back(b, b.x(1));
    b.give(0, totals);
    if (b.wants(1)) b.give(1, totals * earlier_totals(b, 0));
  });
  return record(op, {x, factors}, Attributes::of(ScanSettings{axis, backwards}));
}

}  // namespace ebb
