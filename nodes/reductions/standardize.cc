// The one op behind all norms. A group is the elements that share one mean and one variance.
// It is all programs and sums, which fuse.
#include "nodes/reductions/standardize.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "nodes/rules/composing.h"
#include "nodes/rules/ragged.h"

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

/// The axes among `axes` along which an operand that broadcasts to `rank` axes does not change.
std::int64_t uniform_axes(const Shape& operand, int rank, std::int64_t axes) {
  for (int axis = 0; axis < operand.rank(); ++axis) {
    if (operand[axis] != 1) axes &= ~(std::int64_t{1} << (axis + rank - operand.rank()));
  }
  return axes;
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

/// Whether each group is one run of memory. A program can then pass over it twice for the price of
/// once.
bool has_groups_in_rows(const View& x, std::int64_t axes) {
  const Permutation order = memory_order(x);
  const auto is_summed = [&](int axis) { return has_axis(axes, axis); };
  const auto* first = std::ranges::find_if(order.begin(), order.begin() + x.shape.rank(),
                                           [&](int axis) { return x.shape[axis] > 1; });
  return std::is_partitioned(first, order.begin() + x.shape.rank(), std::not_fn(is_summed));
}

/// A number near each group's mean: the median of three medians of three elements, which fewer than
/// four outliers cannot move. They lie at no common distance, so that they are different pixels
/// even if a batch's images are one axis.
View lower_center(Lowering& node, const View& x, std::int64_t axes) {
  const auto sample = [&](int i) {
    View one = x;
    for (int axis = 0; axis < x.shape.rank(); ++axis) {
      const double place = std::fmod(i * std::sqrt(axis + 0.5), 1) * double(x.shape[axis]);
      if (has_axis(axes, axis)) one = narrow(one, axis, static_cast<std::int64_t>(place), 1);
    }
    return one;
  };
  const auto median = [&](const auto& of, int i) {
    return lower_wide(node, std::array{of(i), of(i + 1), of(i + 2)}, [](const Scalar* v) {
      return max(min(v[0], v[1]), min(max(v[0], v[1]), v[2]));
    });
  };
  return median([&](int i) { return median(sample, 3 * i + 1); }, 0);
}

/// Each group's mean, or 0 for RMS norm, and the mean square of the distance from that.
std::pair<View, View> lower_moments(Lowering& node, const View& x, std::int64_t axes,
                                    bool centered) {
  const auto count = static_cast<double>(count_along(x.shape, axes));
  const auto total = [&](const View& terms) {
    return lower_reduction(node, Reduction::Kind::sum, terms, axes);
  };
  const auto average = [&](const View& sum) {
    return lower_wide(node, std::array{sum}, [&](const Scalar* v) { return v[0] / count; });
  };
  const auto distance_from = [&](const View& center) {
    return lower_wide(node, std::array{x, center}, [](const Scalar* v) { return v[0] - v[1]; });
  };
  const auto squares = [&](const View& terms) {
    return total(lower_wide(node, std::array{terms}, [](const Scalar* v) { return v[0] * v[0]; }));
  };
  if (!centered) {
    return {{.dtype = compute_type(x.dtype), .shape = with_axes_kept(x.shape, axes)},
            average(squares(x))};
  }
  if (count < 3 || has_groups_in_rows(x, axes)) {
    const View mean = average(total(lower_widened(node, x)));
    return {mean, average(squares(distance_from(mean)))};
  }
  // One pass. The sums are of distances from a center, so that they hardly cancel.
  const View center = lower_center(node, x, axes), distance = distance_from(center);
  const View first = total(distance), second = squares(distance), shift = average(first);
  return {lower_wide(node, std::array{shift, center}, [](const Scalar* v) { return v[0] + v[1]; }),
          lower_wide(node, std::array{second, shift},
                     [&](const Scalar* v) { return max(v[0] / count - v[1] * v[1], 0); })};
}

void lower_norm(Lowering& node) {
  const auto settings = node.attributes().as<NormSettings>();
  const View &x = node.input(0), &weight = node.input(1), &bias = node.input(2);
  const auto [mean, variance] = lower_moments(node, x, settings.axes, !settings.is(Norm::rms));
  const View scale = lower_wide(node, std::array{variance}, [&](const Scalar* v) {
    return 1 / sqrt(v[0] + double{settings.epsilon});
  });
  if (uniform_axes(weight.shape, x.shape.rank(), settings.axes) == settings.axes) {
    const View factor =
        lower_wide(node, std::array{scale, weight}, [](const Scalar* v) { return v[0] * v[1]; });
    node.give(node.program(std::array{x, mean, factor, bias},
                           [](const Scalar* v) { return (v[0] - v[1]) * v[2] + v[3]; }));
  } else {
    const View unit = lower_wide(node, std::array{x, mean, scale},
                                 [](const Scalar* v) { return (v[0] - v[1]) * v[2]; });
    node.give(node.program(std::array{unit, weight, bias},
                           [](const Scalar* v) { return v[0] * v[1] + v[2]; }));
  }
  node.give(mean);
  node.give(scale);
  if (!settings.is(Norm::tracked)) return;
  const auto count = static_cast<double>(count_along(x.shape, settings.axes));
  node.give(lower_wide(node, std::array{variance},
                       [&](const Scalar* v) { return v[0] * (count / (count - 1)); }));
}

/// All sums start along the axes of a group that the weight and the bias do not have. So those of a
/// batch or group norm leave small values, from which the rest follows.
void norm_gradient(Backward& node) {
  const auto settings = node.attributes().as<NormSettings>();
  const Type type = node.x_type();
  const Shape weights = node.x_type(1).shape, biases = node.x_type(2).shape;
  const Expr x = node.x(0), weight = node.x(1), mean = node.y(1), scale = node.y(2), dy = node.dy();
  const bool centered = !settings.is(Norm::rms);
  const auto distance = [&] { return centered ? widened(x) - mean : widened(x); };
  const int rank = type.shape.rank();
  const Shape partial = with_axes_kept(
      type.shape, uniform_axes(biases, rank, uniform_axes(weights, rank, settings.axes)));
  const Shape groups = with_axes_kept(type.shape, settings.axes);
  const Expr products = sum_to(widened(dy) * distance(), partial);
  const Expr plain = centered || node.wants(2) ? sum_to(widened(dy), partial) : Expr();
  if (node.wants(1)) node.give(1, sum_to(products * scale, weights));
  if (node.wants(2)) node.give(2, sum_to(plain, biases));
  if (!node.wants(0)) return;

  const auto count = static_cast<double>(count_along(type.shape, settings.axes));
  const Expr slope =
      (sum_to(products * weight, groups) + node.dy(2)) * scale * scale * scale / count;
  const Expr shift =
      centered ? (node.dy(1) - scale * sum_to(plain * weight, groups)) / count : Expr();
  // This comes first, so that the sums are done before the rest starts and none of it is stored.
  const Expr indirect = distance() * slope;
  const Expr direct =
      partial == type.shape ? widened(dy) * weight * scale : widened(dy) * (scale * weight);
  const Expr dx = direct - indirect;
  node.give(0, cast(centered ? dx + shift : dx, type.dtype));
}

void batch_norms(Batching& node) {
  auto settings = node.attributes().as<NormSettings>();
  settings.axes <<= 1;
  const Expr first = record(
      node.op(), {node.batched(0), broadcasting_operand(node, 1), broadcasting_operand(node, 2)},
      Attributes::of(settings));
  for (const Expr& output : outputs_of(first)) node.give(output);
}

bool pack_norms(Packing& node) {
  return (node.x_axes() & node.attributes().as<NormSettings>().axes) == 0 &&
         pack_broadcasting(node);
}

}  // namespace

Expr standardize(Norm norm, const Operand& x, std::int64_t axes, const Expr& weight,
                 const Expr& bias, double epsilon) {
  static constexpr Op op{.name = "norm",
                         .infer = infer_norm,
                         .gradient = norm_gradient,
                         .lower = lower_norm,
                         .batch = batch_norms,
                         .pack = pack_norms};
  const NormSettings settings{axes, static_cast<std::int64_t>(norm), Fixed(epsilon)};
  return record(op, {x, widened(weight), widened(bias)}, Attributes::of(settings));
}

}  // namespace ebb::detail
