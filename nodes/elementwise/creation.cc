// Constants, and draws. One op gives uniform numbers, and the other draws are formulas of those.
#include <ebb/activations.h>
#include <ebb/creation.h>
#include <ebb/gather.h>
#include <ebb/gradient_flow.h>
#include <ebb/sorting.h>
#include <ebb/statistics.h>

#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "framework/graph/recorder.h"
#include "nodes/rules/composing.h"
#include "nodes/rules/ragged.h"

namespace ebb {

using namespace detail;

namespace {

bool pack_uniform(Packing& node) {
  static constexpr Op op{.name = "rand", .infer = infer_given_type, .lower = [](Lowering& l) {
                           l.give(lower_ragged_draws(l, l.input(0), l.input(1), l.attributes()[1]));
                         }};
  const std::optional<std::int64_t> outer = positions_before(node.y_shape(), node.y_axes());
  const std::int64_t type = node.tape().catalog().intern(
      {node.y_pack_shape(), node.y_type().dtype, node.y_type().device});
  return outer && node.give(record(op, {node.x_over(0, 0), result_offsets(node)},
                                   Attributes::of(std::array{type, *outer})));
}

/// The operand is a random stream or, in a batch, one for each row. Attribute: one row's type.
constexpr Op uniform_op{
    .name = "rand",
    .infer =
        [](Inference& node) {
          infer_given_type(node);
          const Shape& streams = node.inputs[0].shape;
          if (streams.rank() > 1)
            node.outputs[0].shape = with_rows(streams[0], node.outputs[0].shape);
        },
    .lower =
        [](Lowering& node) {
          const View draws = node.draws(node.input(), node.type().shape, node.type().dtype);
          node.give(node.program({&draws, 1}, [](const Scalar* u) { return u[0]; }));
        },
    .batch = Batching::same_op,
    .pack = pack_uniform,
    .size_attributes = 1};

/// Uniform draws with the shape and device of x, in f32 at least.
Expr wide_uniform(const Operand& x, const char* action) {
  Type type = floating_type(x, action);
  type.dtype = compute_type(type.dtype);
  Tape& tape = Tape::of(handle_of(x), action, x.where);
  return record(uniform_op, {tape.recorder()->random_stream(type.device, x.where)},
                Attributes::of(std::int64_t{tape.catalog().intern(type)}));
}

/// The same with 48 bits. Floats hold all of those only near 0, so a rare event must be tested for
/// as a small draw, not as one near 1.
Expr fine_uniform(const Operand& x, const char* action) {
  static constexpr Binary op{"rand", [](Scalar coarse, Scalar fine) {
                               const Scalar u = coarse + fine * 0x1p-24;
                               return select(u < 1, u, coarse);
                             }};
  return record(op, {wide_uniform(x, action), wide_uniform(x, action)});
}

Expr wide_gumbel(const Operand& x, const char* action) {
  // A draw of 0 stands for the middle of its interval, so that the result is finite.
  static constexpr Unary op{"gumbel", [](Scalar u) { return -log(-log1p(-max(u, 0x1p-49))); },
                            nullptr};
  return record(op, {fine_uniform(x, action)});
}

/// Scores whose greatest in each row is a draw from their softmax.
Expr perturbed(const Operand& scores, const char* action) {
  if (shape_with_axes(scores, 1, action)[-1] == 0) {
    fail_at(scores.where, "{}: there is no class to draw in {}", action, type_of(scores).shape);
  }
  // Scores that are far from 0 would round the noise away.
  const Expr noise = wide_gumbel(scores, action), wide = widened(scores);
  return wide - finite_peak(wide, -1) + noise;
}

/// `count` classes for each row of weights, with replacement, by a search of their running sums.
/// Unlike a greatest perturbed score, a draw stores nothing for each class.
Expr search_classes(const Expr& weights, std::int64_t count, const char* action) {
  static constexpr Op as_classes{
      .name = "multinomial",
      .infer = [](Inference& node) { node.give(node.inputs[0].shape, DType::i64); },
      .lower = [](Lowering& node) { node.give(node.input()); },
      .batch = Batching::same_op,
      .traits = Op::gives_indices};
  Shape shape = type_of(weights).shape;
  const int last = shape.rank() - 1;
  const std::int64_t classes = std::exchange(shape[last], count);
  Expr wide = relu(cast(detach(weights), DType::f64));
  // Narrower weights cannot overflow their sums.
  if (type_of(weights).dtype == DType::f64) wide = wide / clamp(finite_peak(wide, last), 1);
  const Expr sums = cumsum(wide, last), total = slice(sums, last, -1, classes);
  Expr found = constant_for(wide, 0, shape);
  // A row gives its first NaN, or else its first infinity, and with no weight at all its start.
  const Expr drawn = fine_uniform(found, action) * total;
  const Expr target =
      where(isnan(total), HUGE_VAL,
            where(total > 0, where(isinf(total), std::numeric_limits<double>::max(), drawn), -1));
  // Comparing with all the sums takes far fewer kernels than halving does.
  const bool compares_all =
      count * type_of(weights).shape.size() <= (is_on_gpu(weights) ? 1 << 21 : 1 << 13);
  if (compares_all)
    found = sum(less_equal(unsqueeze(slice(sums, last, 0, -1), -2), unsqueeze(target, -1)), -1);
  for (auto step = std::bit_floor(static_cast<std::uint64_t>(classes - 1));
       !compares_all && step > 0; step /= 2) {
    const Expr next =
        clamp(found + static_cast<double>(step), {}, static_cast<double>(classes - 1));
    found = where(take_along(sums, last, cast(next - 1, DType::i64)) <= target, next, found);
  }
  return record(as_classes, {found}, Attributes::of(classes));
}

Expr drop_channels(const Operand& x, double probability, int axes, const char* action) {
  const Tape::Site site(x, action);
  floating_type(x, action);
  Shape channels = shape_with_axes(x, axes + 1, action);
  for (int axis = -axes; axis < 0; ++axis) channels[axis] = 1;
  const Expr ones = constant_for(x, 1, channels), mask = dropout({ones, x.where}, probability);
  return handle_of(mask).index == handle_of(ones).index ? Expr(x) : x * mask;
}

}  // namespace

Expr zeros_like(Operand x) { return constant_for(x, 0, type_of(x, "zeros_like").shape); }
Expr ones_like(Operand x) { return constant_for(x, 1, type_of(x, "ones_like").shape); }

Expr full_like(Operand x, long double value) {
  const Tape::Site site(x, "full_like");
  return broadcast_to(scalar_like(x, value, "full_like"), type_of(x).shape);
}

Expr arange(Graph& graph, Integer count, const InputOptions& options, Location where) {
  if (count < 0) fail_at(where, "arange: cannot count to {}", std::int64_t{count});
  const Expr like =
      graph.zeros({count}, {options.dtype.value_or(DType::i64), options.device}, where);
  if (!is_floating(like.dtype()) && count - 1 > traits_of(like.dtype()).highest) {
    fail_at(where, "arange: {} cannot hold the number {}", like.dtype(), count - 1);
  }
  return positions({like, where}, count, like.dtype());
}

[[gnu::cold]] Expr linspace(Graph& graph, double start, double end, Integer count,
                            const InputOptions& options, Location where) {
  if (count < 0 || !std::isfinite(end - start))
    fail_at(where, "linspace: cannot space {} numbers from {} to {}", count, start, end);
  const Expr like = graph.zeros({count}, options, where);
  const Tape::Site site({like, where}, "linspace");
  // Each half counts from its own end, which then is exact.
  const auto last = static_cast<double>(std::max<std::int64_t>(count - 1, 1));
  const Expr places = positions(like, count);
  const double step = (end - start) / last;
  return cast(ebb::where(places <= last / 2, start + step * places, end - step * (last - places)),
              like.dtype());
}

Expr eye(Graph& graph, Integer size, const InputOptions& options, Location where) {
  const Expr like = graph.zeros({size, size}, options, where);
  const Tape::Site site({like, where}, "eye");
  const Expr places = positions(like, size);
  return cast(unsqueeze(places, 1) == places, like.dtype());
}

Expr rand(Graph& graph, const Shape& shape, const InputOptions& options, Location where) {
  return rand_like({graph.zeros(shape, options, where), where});
}

Expr rand_like(Operand x) {
  const Tape::Site site(x, "rand");
  Expr draws = wide_uniform(x, "rand");
  const DType dtype = type_of(x).dtype;
  if (!is_low_precision(dtype)) return draws;
  // Rounding to 16 bits must not reach 1.
  return cast(clamp(draws, {}, 1 - traits_of(dtype).rounding_unit), dtype);
}

Expr randn(Graph& graph, const Shape& shape, const InputOptions& options, Location where) {
  return randn_like({graph.zeros(shape, options, where), where});
}

Expr randn_like(Operand x) {
  static constexpr Binary box_muller{"randn", [](Scalar u, Scalar v) {
                                       return sqrt(-2 * log1p(-u)) * cos(2 * std::numbers::pi * v);
                                     }};
  const Tape::Site site(x, "randn");
  return cast(record(box_muller, {wide_uniform(x, "randn"), wide_uniform(x, "randn")}),
              type_of(x).dtype);
}

Expr gumbel_like(Operand x) {
  const Tape::Site site(x, "gumbel_like");
  return cast(wide_gumbel(x, "gumbel_like"), type_of(x).dtype);
}

Expr bernoulli(Operand probabilities) {
  const Tape::Site site(probabilities, "bernoulli");
  const Expr draws = fine_uniform(probabilities, "bernoulli");
  return cast(less(draws, widened(detach(probabilities))), type_of(probabilities).dtype);
}

Expr categorical(Operand scores, const CategoricalOptions& options) {
  constexpr const char* name = "categorical";
  const Tape::Site site(scores, name);
  const auto [temperature, top_k, top_p] = options;
  const bool valid =
      std::isfinite(temperature) && temperature >= 0 && top_k >= 0 && top_p > 0 && top_p <= 1;
  if (!valid) {
    fail_at(scores.where,
            "{}: needs a finite temperature and a top_k of at least 0, and a top_p in (0, 1]",
            name);
  }
  floating_type(scores, name);
  const std::int64_t classes = shape_with_axes(scores, 1, name)[-1];
  if (temperature == 0) return argmax(scores, -1);
  // In f32 it must become neither 0 nor an infinity.
  const auto in_range = [](double number) { return std::clamp(number, 1e-30, 1e30); };
  Expr wide = scores;
  if (temperature != 1)
    wide = (widened(scores) - finite_peak(widened(scores), -1)) / in_range(temperature);
  const std::int64_t kept = top_k == 0 ? classes : std::min<std::int64_t>(top_k, classes);
  if (classes > 0 && (kept < classes || top_p < 1)) {
    Expr best = topk(wide = widened(detach(wide)), kept).values;
    if (top_p < 1) {
      const Expr shares = softmax(best);
      best = where(cumsum(shares, -1) - shares < in_range(top_p), best, HUGE_VAL);
    }
    wide = where(wide < min(best, -1, {.keep_dims = true}), -HUGE_VAL, wide);
  }
  return argmax(perturbed({wide, scores.where}, name), -1);
}

Expr multinomial(Operand weights, Integer count, const MultinomialOptions& options) {
  constexpr const char* name = "multinomial";
  const Tape::Site site(weights, name);
  const Shape& shape = shape_with_axes(weights, 1, name);
  if (count < 1 || (!options.replacement && count > shape[-1])) {
    fail_at(weights.where, "multinomial: cannot draw {} of {} classes{}", count, shape[-1],
            options.replacement ? "" : " without replacement");
  }
  floating_type(weights, name);
  if (count == 1 ? shape[-1] > 512 : options.replacement && shape[-1] > 0)
    return search_classes(weights, count, name);
  // Anomaly mode would stop at the logarithm of 0 or less.
  const Expr wide = widened(weights), is_out = less_equal(wide, zero_for(wide));
  const Expr scores =
      where(is_out, -std::numeric_limits<double>::infinity(), log(unless(is_out, wide) + is_out));
  const Expr noisy = perturbed({scores, weights.where}, name);
  return count == 1 ? argmax(noisy, -1, {.keep_dims = true}) : topk(noisy, count).indices;
}

Expr gumbel_softmax(Operand scores, const GumbelSoftmaxOptions& options) {
  constexpr const char* name = "gumbel_softmax";
  const Tape::Site site(scores, name);
  if (std::isnan(options.temperature) || options.temperature <= 0) {
    fail_at(scores.where, "{}: the temperature must be positive, not {}", name,
            options.temperature);
  }
  const Type& type = type_of(scores);
  const Expr noisy = perturbed(scores, name);
  Expr soft = cast(softmax(noisy / options.temperature), type.dtype);
  if (!options.hard) return soft;
  return straight_through(one_hot(argmax(noisy, -1), type.shape[-1], type.dtype), soft);
}

Expr dropout1d(Operand x, double probability) {
  return drop_channels(x, probability, 1, "dropout1d");
}
Expr dropout2d(Operand x, double probability) {
  return drop_channels(x, probability, 2, "dropout2d");
}
Expr dropout3d(Operand x, double probability) {
  return drop_channels(x, probability, 3, "dropout3d");
}

}  // namespace ebb
