// Layer, RMS, group, batch and weight norm: each chooses its axes and shapes its weights.
#include <cmath>
#include <limits>

#include "nodes/reductions/standardize.h"
#include "nodes/rules/composing.h"

namespace ebb {

using namespace detail;

namespace {

/// The axes from `first` on.
std::int64_t axes_from(int first, int rank) {
  return (std::int64_t{1} << rank) - (std::int64_t{1} << first);
}

Expr over_last_axes(const Operand& x, const std::optional<Expr>& weight,
                    const std::optional<Expr>& bias, Norm norm, Fixed epsilon, const char* action) {
  const Shape& shape = type_of(x).shape;
  const Shape last = weight ? type_of(*weight).shape : Shape{shape[resolve_axis(x, -1, action)]};
  const int first = shape.rank() - last.rank();
  if (first < 0 || last.rank() == 0 || axes_between(shape, first, shape.rank()) != last) {
    fail_at(x.where, "{}: the operand {} must end with the weight's shape {}, of at least one axis",
            action, shape, last);
  }
  if (bias && type_of(*bias).shape != last) {
    fail_at(x.where, "{}: the weight {} needs a bias of that shape, not {}", action, last,
            type_of(*bias).shape);
  }
  const Expr factors = weight ? *weight : filled_beside(x, last, 1);
  return standardize(norm, x, axes_from(first, shape.rank()), factors,
                     bias ? *bias : filled_beside(x, last, 0), epsilon);
}

Expr norm_of_rows(Norm norm, const Operand& x, const std::optional<Expr>& weight,
                  const std::optional<Expr>& bias, NormOptions options) {
  const char* action = norm == Norm::rms ? "rms_norm" : "layer_norm";
  if (norm == Norm::rms && !options.epsilon) {
    options.epsilon = type_of(x, action).dtype == DType::f64
                          ? std::numeric_limits<double>::epsilon()
                          : std::numeric_limits<float>::epsilon();
  }
  return composite(action, over_last_axes, x, weight, bias, norm,
                   Fixed(epsilon_of(options, action, x.where)), action);
}

Expr over_groups(const Operand& x, std::int64_t count, const std::optional<Expr>& weight,
                 const std::optional<Expr>& bias, Fixed epsilon, const char* action) {
  const Shape& shape = type_of(x).shape;
  const auto column = [&](const std::optional<Expr>& given, double otherwise) {
    return per_channel(
        x, 1, given ? *given : filled_beside(x, {shape[resolve_axis(x, 1, action)]}, otherwise),
        action);
  };
  const Expr factors = column(weight, 1), terms = column(bias, 0);
  if (count < 1 || shape[1] % count != 0) {
    fail_at(x.where, "group_norm: {} groups do not divide {} channels", count, shape[1]);
  }
  const Shape each{count, shape[1] / count, 1};
  const Expr grouped =
      reshape(x, {shape[0], each[0], each[1], count_between(shape, 2, shape.rank())});
  return reshape(standardize(Norm::centered, grouped, axes_from(2, 4), reshape(factors, each),
                             reshape(terms, each), epsilon),
                 shape);
}

Expr norm_of_groups(const Operand& x, std::int64_t count, const std::optional<Expr>& weight,
                    const std::optional<Expr>& bias, const NormOptions& options,
                    const char* action = "group_norm") {
  return composite(action, over_groups, x, count, weight, bias,
                   Fixed(epsilon_of(options, action, x.where)), action);
}

Expr norm_of_instances(const Operand& x, const std::optional<Expr>& weight,
                       const std::optional<Expr>& bias, const NormOptions& options) {
  constexpr const char* action = "instance_norm";
  const std::int64_t channels = shape_with_axes(x, 3, action)[1];
  return norm_of_groups(x, std::max<std::int64_t>(channels, 1), weight, bias, options, action);
}

Expr rows_of_length(const Operand& direction, const Operand& length) {
  const Shape &shape = type_of(direction).shape, &given = type_of(length).shape;
  if (shape.rank() == 0 || given.rank() == 0 || given[0] != shape[0] || given.size() != shape[0]) {
    fail_at(direction.where, "weight_norm: the direction {} needs one length for each row, not {}",
            shape, given);
  }
  const auto count = static_cast<double>(count_between(shape, 1, shape.rank()));
  const Expr rms = widened(flatten(length)) / std::sqrt(count);
  return standardize(Norm::rms, direction, axes_from(1, shape.rank()),
                     per_channel(direction, 0, rms, "weight_norm"), filled_beside(direction, {}, 0),
                     0);
}

}  // namespace

Expr detail::filled_beside(const Operand& x, const Shape& shape, double value) {
  return constant_for(x, value, shape, compute_type(type_of(x, "norm").dtype));
}

double detail::epsilon_of(const NormOptions& options, const char* action, Location where) {
  const double epsilon = options.epsilon.value_or(1e-5);
  if (!std::isfinite(epsilon) || epsilon < 0) {
    fail_at(where, "{}: epsilon must be finite and at least 0, not {}", action, epsilon);
  }
  return epsilon;
}

Expr detail::per_channel(const Operand& x, int axis, const Expr& values, const char* action) {
  const Shape &shape = type_of(x, action).shape, &given = type_of({values, x.where}, action).shape;
  if (shape.rank() <= axis || given != Shape{shape[axis]}) {
    fail_at(x.where, "{}: the operand {} has its channels on axis {}, but the weights are {}",
            action, shape, axis, given);
  }
  return along_axis(values, axis, shape.rank());
}

Expr detail::standardize_channels(Norm norm, const Operand& x, int axis, const Expr& weight,
                                  const Expr& bias, const NormOptions& options) {
  const char* action = "batch_norm";
  const Expr factors = per_channel(x, axis, weight, action);
  const Shape& shape = type_of(x).shape;
  if (shape[axis] > 0 && shape.size() < 2 * shape[axis]) {
    fail_at(x.where,
            "batch_norm: training needs more than one value for each channel, but the operand is "
            "{}; stack the samples first, or call graph.set_training(false)",
            shape);
  }
  return standardize(norm, x, axes_from(0, shape.rank()) - (1 << axis), factors,
                     per_channel(x, axis, bias, action), epsilon_of(options, action, x.where));
}

Expr layer_norm(Operand x, const NormOptions& options) {
  return norm_of_rows(Norm::centered, x, {}, {}, options);
}

Expr layer_norm(Operand x, Operand weight, const NormOptions& options) {
  return norm_of_rows(Norm::centered, x, weight, {}, options);
}

Expr layer_norm(Operand x, Operand weight, Operand bias, const NormOptions& options) {
  return norm_of_rows(Norm::centered, x, weight, bias, options);
}

Expr rms_norm(Operand x, const NormOptions& options) {
  return norm_of_rows(Norm::rms, x, {}, {}, options);
}

Expr rms_norm(Operand x, Operand weight, const NormOptions& options) {
  return norm_of_rows(Norm::rms, x, weight, {}, options);
}

Expr group_norm(Operand x, Integer groups, const NormOptions& options) {
  return norm_of_groups(x, groups, {}, {}, options);
}

Expr group_norm(Operand x, Integer groups, Operand weight, Operand bias,
                const NormOptions& options) {
  return norm_of_groups(x, groups, weight, bias, options);
}

Expr instance_norm(Operand x, const NormOptions& options) {
  return norm_of_instances(x, {}, {}, options);
}

Expr instance_norm(Operand x, Operand weight, Operand bias, const NormOptions& options) {
  return norm_of_instances(x, weight, bias, options);
}

Expr batch_norm(Operand x, Operand weight, Operand bias, const NormOptions& options) {
  const auto body = [](Operand a, Operand factors, Operand terms, Fixed epsilon) {
    return standardize_channels(Norm::centered, a, 1, factors, terms, {.epsilon = epsilon});
  };
  return composite("batch_norm", body, x, weight, bias,
                   Fixed(epsilon_of(options, "batch_norm", x.where)));
}

Expr weight_norm(Operand direction, Operand length) {
  return composite("weight_norm", rows_of_length, direction, length);
}

}  // namespace ebb
