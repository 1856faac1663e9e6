// The one op behind all norms. A group is the elements that share one mean and one variance.
// Only the sums over groups need kernels of their own; the rest is programs, which fuse.
#include "nodes/reductions/standardize.h"

#include <bit>

#include "nodes/rules/composing.h"

namespace ebb::detail {
namespace {

struct NormSettings {
  std::int64_t axes, norm;
  Fixed epsilon;
  bool is(Norm kind) const { return norm == static_cast<std::int64_t>(kind); }
};

Shape with_axes_kept(Shape shape, std::int64_t axes) {
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (has_axis(axes, axis)) shape[axis] = 1;
  }
  return shape;
}

/// Whether a weight that broadcasts to `rank` axes is the same throughout each group.
bool is_uniform(const Shape& weight, int rank, std::int64_t axes) {
  return count_along(weight, axes >> (rank - weight.rank())) == 1;
}

/// An operand's axes in an order that makes it [outer, length, inner], with each group along
/// `length`. That is the order of its memory if the group's axes are neighbours there.
struct Grouping {
  Grouping(const View& x, std::int64_t axes)
      : order(memory_order(x)), statistic(with_axes_kept(x.shape, axes)) {
    if (measure(x.shape, axes)) return;
    order = identity_permutation;
    std::stable_partition(order.begin(), order.begin() + x.shape.rank(),
                          [&](int axis) { return !has_axis(axes, axis); });
    measure(x.shape, axes);
  }

  /// Sets the three sizes. False if the group's axes are not neighbours in this order.
  bool measure(const Shape& shape, std::int64_t axes) {
    outer = length = inner = 1;
    for (const int axis : std::span(order).first(static_cast<std::size_t>(shape.rank()))) {
      if (has_axis(axes, axis) && shape[axis] != 1 && inner != 1) return false;
      (has_axis(axes, axis) ? length : length == 1 ? outer : inner) *= shape[axis];
    }
    return true;
  }

  /// A new value of the operand's shape or the statistic's, laid out in this order.
  View allocate(Lowering& node, const Shape& shape, DType dtype) const {
    return permute(node.allocate(permute(View{.shape = shape}, order).shape, dtype),
                   inverse(order));
  }

  View sum(Lowering& node, const View& terms) const {
    const View x = node.dense(permute(terms, order));
    const View total = allocate(node, statistic, compute_type(x.dtype));
    node.call(Reduction{Reduction::Kind::sum, x.dtype, outer, length, inner}, {x},
              permute(total, order));
    return total;
  }

  /// Each group's sum of `formula` on the inputs, the first of which has the operand's shape.
  template <std::size_t Count, class Formula>
  View sum(Lowering& node, const std::array<View, Count>& inputs, const Formula& formula) const {
    const View terms = allocate(node, inputs[0].shape, compute_type(inputs[0].dtype));
    node.program(terms, inputs, formula);
    return sum(node, terms);
  }

  /// Both results of the device's own kernel, if it has one. The inputs are those of that kind.
  std::optional<std::pair<View, View>> statistics(Lowering& node, Statistics::Kind kind) const {
    const Statistics primitive{kind, node.input().dtype, outer, length, inner};
    if (!node.offers(primitive)) return {};
    const auto input = [&](std::size_t i) { return node.dense(permute(node.input(i), order)); };
    const View first = allocate(node, statistic, DType::f32);
    const View second = allocate(node, statistic, DType::f32);
    const std::initializer_list<View> results{permute(first, order), permute(second, order)};
    if (kind == Statistics::Kind::moments) {
      node.call(primitive, {input(0)}, results);
    } else {
      node.call(primitive, {input(0), input(1), input(2)}, results);
    }
    return std::pair(first, second);
  }

  Permutation order;
  Shape statistic;
  std::int64_t outer = 1, length = 1, inner = 1;
};

/// A program into a new row-major value of the compute type, shaped like the first input.
template <std::size_t Count, class Formula>
View statistic_of(Lowering& node, const std::array<View, Count>& inputs, const Formula& formula) {
  const View result = node.allocate(inputs[0].shape, compute_type(inputs[0].dtype));
  node.program(result, inputs, formula);
  return result;
}

void centered_sums_gradient(Backward& node) {
  const Expr d0 = node.dy(0), d1 = node.dy(1), mean = node.x(2);
  const DType dtype = node.x_type().dtype;
  if (node.wants(0)) node.give(0, cast(d0 + d1 * (widened(node.x(1)) - mean), dtype));
  if (node.wants(1)) node.give(1, cast(d1 * widened(node.x(0)), dtype));
  if (node.wants(2)) node.give(2, -d1 * node.y(0));
}

void lower_centered_sums(Lowering& node) {
  const Grouping groups(node.input(1), node.attributes()[0]);
  if (const auto both = groups.statistics(node, Statistics::Kind::centered_sums)) {
    node.give(both->first);
    return node.give(both->second);
  }
  node.give(groups.sum(node, node.input(0)));
  node.give(groups.sum(node, std::array{node.input(0), node.input(1), node.input(2)},
                       [](const Scalar* v) { return v[0] * (v[1] - v[2]); }));
}

/// Operands: g, x and each group's mean. Outputs: each group's sums of g and of g * (x - mean).
constexpr Op centered_sums_op{
    .name = "norm_gradient",
    .infer = [](Inference& node) { node.outputs.assign(2, node.inputs[2]); },
    .gradient = centered_sums_gradient,
    .lower = lower_centered_sums,
    .batch = batch_along_axes};

/// Operands: g, x, each group's mean and scale, and a weight for each element of a group.
void lower_affine_sums(Lowering& node) {
  const View &g = node.input(0), &x = node.input(1), &mean = node.input(2), &scale = node.input(3);
  const View& weight = node.input(4);
  const std::int64_t axes = node.attributes()[0];
  const std::int64_t rows = mean.shape.size(), length = weight.shape.size();
  const Statistics primitive{Statistics::Kind::affine_sums, x.dtype, rows, length, 1};
  if (node.offers(primitive)) {
    const auto input = [&](std::size_t i) { return node.dense(node.input(i)); };
    std::array<View, 4> sums;
    for (std::size_t k = 0; k < 4; ++k) sums[k] = node.allocate(node.type(k).shape, DType::f32);
    node.call(primitive, {input(0), input(1), input(2), input(3), input(4)},
              {sums[0], sums[1], sums[2], sums[3]});
    for (const View& sum : sums) node.give(sum);
    return;
  }
  const Grouping groups(x, axes), columns(x, ~axes);
  node.give(groups.sum(node, std::array{g, weight}, [](const Scalar* v) { return v[0] * v[1]; }));
  node.give(groups.sum(node, std::array{g, x, mean, weight},
                       [](const Scalar* v) { return v[0] * v[3] * (v[1] - v[2]); }));
  node.give(columns.sum(node, g));
  node.give(columns.sum(node, std::array{g, x, mean, scale},
                        [](const Scalar* v) { return v[0] * (v[1] - v[2]) * v[3]; }));
}

void affine_sums_gradient(Backward& node) {
  const Expr g = widened(node.x(0)), distance = widened(node.x(1)) - node.x(2);
  const Expr scale = node.x(3), weight = node.x(4);
  const Expr by_row = node.dy(0) + node.dy(1) * distance;
  const Expr of_distance = g * (weight * node.dy(1) + node.dy(3) * scale);
  const std::array slopes{weight * by_row + node.dy(2) + node.dy(3) * distance * scale, of_distance,
                          -of_distance, g * distance * node.dy(3), g * by_row};
  for (std::size_t i = 0; i < slopes.size(); ++i) {
    const Type type = node.x_type(i);
    if (node.wants(i)) node.give(i, cast(sum_to(slopes[i], type.shape), type.dtype));
  }
}

void infer_affine_sums(Inference& node) {
  const Type& by_group = node.inputs[2];
  const Type by_column{with_axes_kept(node.inputs[0].shape, ~node.attributes[0]), by_group.dtype,
                       by_group.device};
  node.outputs = {by_group, by_group, by_column, by_column};
}

/// All the sums of a layer norm's gradient, as Statistics::Kind::affine_sums lists them.
constexpr Op affine_sums_op{"norm_gradient", infer_affine_sums, affine_sums_gradient,
                            lower_affine_sums};

/// Whether a norm is large, over its last axes, and with a weight for each element of a group.
bool takes_affine_sums(const Shape& x, const Shape& weight, std::int64_t axes) {
  const int first = std::countr_zero(static_cast<std::uint64_t>(axes));
  return x.size() >= (1 << 16) && first > 0 && first < x.rank() &&
         axes == (1 << x.rank()) - (1 << first) && weight == axes_between(x, first, x.rank());
}

void infer_norm(Inference& node) {
  const Type& x = node.inputs[0];
  const auto settings = node.attributes.as<NormSettings>();
  if (!is_floating(x.dtype)) fail("needs a floating operand, not {}; cast it first", x.dtype);
  for (const Type& affine : {node.inputs[1], node.inputs[2]}) {
    if (affine.dtype == compute_type(x.dtype)) continue;
    fail("the operands are {} and {}; cast one, or set the graph's precision", x.dtype,
         affine.dtype);
  }
  node.give(x.shape);
  for (int k = settings.is(Norm::tracked) ? 3 : 2; k > 0; --k) {
    node.give(with_axes_kept(x.shape, settings.axes), compute_type(x.dtype));
  }
}

/// Each group's mean, or 0 for RMS norm, and the mean square of the distance from that.
std::pair<View, View> lower_moments(Lowering& node, const Grouping& groups, bool centered) {
  const View& x = node.input(0);
  const View zero{.dtype = compute_type(x.dtype), .shape = groups.statistic};
  if (const auto both = groups.statistics(node, Statistics::Kind::moments)) {
    if (centered) return *both;
    return {zero, statistic_of(node, std::array{both->first, both->second},
                               [](const Scalar* v) { return v[0] * v[0] + v[1]; })};
  }
  const auto average = [&](const View& total) {
    return statistic_of(node, std::array{total},
                        [&](const Scalar* v) { return v[0] / static_cast<double>(groups.length); });
  };
  const View mean = centered ? average(groups.sum(node, x)) : zero;
  return {mean, average(groups.sum(node, std::array{x, mean}, [](const Scalar* v) {
            const Scalar distance = v[0] - v[1];
            return distance * distance;
          }))};
}

void lower_norm(Lowering& node) {
  const auto settings = node.attributes().as<NormSettings>();
  const View &x = node.input(0), &weight = node.input(1), &bias = node.input(2);
  const Grouping groups(x, settings.axes);
  const auto [mean, variance] = lower_moments(node, groups, !settings.is(Norm::rms));
  const View scale = statistic_of(node, std::array{variance}, [&](const Scalar* v) {
    return 1 / sqrt(v[0] + double{settings.epsilon});
  });
  const Layout layout = node.layout_like({&x, 1}, x.shape);
  const View y = node.allocate(x.shape, x.dtype, layout);
  if (is_uniform(weight.shape, x.shape.rank(), settings.axes)) {
    const View factor =
        statistic_of(node, std::array{scale, weight}, [](const Scalar* v) { return v[0] * v[1]; });
    node.program(y, std::array{x, mean, factor, bias},
                 [](const Scalar* v) { return (v[0] - v[1]) * v[2] + v[3]; });
  } else {
    const View unit = node.allocate(x.shape, scale.dtype, layout);
    node.program(unit, std::array{x, mean, scale},
                 [](const Scalar* v) { return (v[0] - v[1]) * v[2]; });
    node.program(y, std::array{unit, weight, bias},
                 [](const Scalar* v) { return v[0] * v[1] + v[2]; });
  }
  for (const View& output : {y, mean, scale}) node.give(output);
  if (!settings.is(Norm::tracked)) return;
  const auto count = static_cast<double>(groups.length);
  node.give(statistic_of(node, std::array{variance},
                         [&](const Scalar* v) { return v[0] * (count / (count - 1)); }));
}

/// Each widened() is recorded next to its use, so that it fuses there and is never stored.
void norm_gradient(Backward& node) {
  const auto settings = node.attributes().as<NormSettings>();
  const Type& type = node.x_type();
  const Expr x = node.x(0), weight = node.x(1), mean = node.y(1), scale = node.y(2), dy = node.dy();
  const bool uniform = is_uniform(node.x_type(1).shape, type.shape.rank(), settings.axes);
  const auto give_sum = [&](std::size_t i, const Expr& terms) {
    if (node.wants(i)) node.give(i, widened(sum_to(terms, node.x_type(i).shape)));
  };
  // A weight that is the same throughout a group can wait until after the sums.
  Expr g = dy;
  List<Expr> sums;
  const Shape bias = node.x_type(2).shape;
  if (!uniform && node.wants(1) && (!node.wants(2) || bias == node.x_type(1).shape) &&
      takes_affine_sums(type.shape, node.x_type(1).shape, settings.axes)) {
    sums = outputs_of(record_list(affine_sums_op, std::array{dy, x, mean, scale, weight},
                                  Attributes::of(settings.axes)));
    give_sum(2, sums[2]);
    give_sum(1, sums[3]);
    g = widened(dy) * weight;
  } else {
    if (!uniform) {
      const Expr wide = widened(dy);
      g = cast(wide * weight, type.dtype);
      give_sum(1, cast(wide * (widened(x) - mean) * scale, type.dtype));
    }
    sums = outputs_of(record(centered_sums_op, {g, x, mean}, Attributes::of(settings.axes)));
    give_sum(2, uniform && is_uniform(bias, type.shape.rank(), settings.axes) ? sums[0] : dy);
  }
  if (uniform) give_sum(1, sums[1] * scale);
  if (!node.wants(0)) return;

  if (uniform) sums = {sums[0] * weight, sums[1] * weight};
  const auto count = static_cast<double>(count_along(type.shape, settings.axes));
  const Expr direct = uniform ? scale * weight : scale;
  const Expr slope = (sums[1] + node.dy(2)) * scale * scale * scale / count;
  if (settings.is(Norm::rms)) {
    return node.give(0, cast(widened(g) * direct - widened(x) * slope, type.dtype));
  }
  const Expr shift = (node.dy(1) - scale * sums[0]) / count;
  node.give(0, cast(widened(g) * direct - (widened(x) - mean) * slope + shift, type.dtype));
}

void batch_norms(Batching& node) {
  auto settings = node.attributes().as<NormSettings>();
  settings.axes <<= 1;
  const Expr first = record(
      node.op(), {node.batched(0), broadcasting_operand(node, 1), broadcasting_operand(node, 2)},
      Attributes::of(settings));
  for (const Expr& output : outputs_of(first)) node.give(output);
}

}  // namespace

Expr standardize(Norm norm, const Operand& x, std::int64_t axes, const Expr& weight,
                 const Expr& bias, double epsilon) {
  static constexpr Op op{"norm", infer_norm, norm_gradient, lower_norm, batch_norms};
  const NormSettings settings{axes, static_cast<std::int64_t>(norm), Fixed(epsilon)};
  return record(op, {x, widened(weight), widened(bias)}, Attributes::of(settings));
}

}  // namespace ebb::detail
