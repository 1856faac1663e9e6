// Normalisation.
#include "nodes/onnx/call.h"

namespace ebb::detail::onnx {
namespace {

double epsilon_in(const Call& call) { return call.number("epsilon", 1e-5); }

/// Ebb's norms take statistics in f32 at least.
void check_stash_type(const Call& call) {
  if (call.integer("stash_type", 1) != 1) fail("a stash_type other than FLOAT is not supported");
}

void record_batch_norm(Call& call) {
  if (!call.flag("spatial", true)) fail("spatial = 0 is not supported");
  const Expr x = widened(call.x());
  const int rank = x.shape().rank();
  const Shape line{rank < 2 ? 1 : x.shape()[1]}, column = with_ones(line, rank - 2);
  const auto input = [&](std::size_t i, const Shape& shape) {
    return reshape(cast(call.x(i), x.dtype()), shape);
  };
  // Before opset 14, a node that names its statistics is in training mode.
  const bool names_statistics = call.opset() < 14 && call.named_outputs() > 1;
  if (!call.flag("training_mode", names_statistics) || call.flag("is_test")) {
    const Expr factor = input(1, column) * rsqrt(input(4, column) + epsilon_in(call));
    const Expr shift = input(2, column) - input(3, column) * factor;
    return call.give(cast(x * factor + shift, call.x().dtype()));
  }
  call.give(batch_norm(call.x(), input(1, line), input(2, line), {epsilon_in(call)}));
  Integers others = counting(rank);
  others.erase(others.begin() + 1);
  const double kept = call.number("momentum", 0.9);
  call.give(cast(input(3, line) * kept + mean(x, others) * (1 - kept), call.x(3).dtype()));
  call.give(cast(input(4, line) * kept + var(x, others, {.correction = 0}) * (1 - kept),
                 call.x(4).dtype()));
}

void record_layer_norm(Call& call) {
  check_stash_type(call);
  const Expr x = call.x();
  const int axis = call.axis(-1);
  const Shape last = spliced(x.shape(), 0, axis);
  const NormOptions options{epsilon_in(call)};
  if (call.shape(1) == last && call.has_input(2) && call.shape(2) == last) {
    call.give(layer_norm(x, call.x(1), call.x(2), options));
  } else {
    const Expr y = layer_norm(x, call.recording().filled(last, x.dtype(), 1), options) * call.x(1);
    call.give(call.has_input(2) ? y + call.x(2) : y);
  }
  if (!call.wants(1) && !call.wants(2)) return;
  Integers axes = counting(x.shape().rank());
  axes.erase(axes.begin(), axes.begin() + axis);
  const Expr wide = widened(x);
  const DType stash = call.recording().type_for(DType::f32);
  call.give(cast(mean(wide, axes, {.keep_dims = true}), stash));
  call.give(
      cast(rsqrt(var(wide, axes, {.correction = 0, .keep_dims = true}) + epsilon_in(call)), stash));
}

void record_rms_norm(Call& call) {
  check_stash_type(call);
  const Shape last = spliced(call.shape(), 0, call.axis(-1));
  const DType dtype = call.x(1).dtype();
  const NormOptions options{epsilon_in(call)};
  if (call.shape(1) == last && call.x().dtype() == dtype) {
    return call.give(rms_norm(call.x(), call.x(1), options));
  }
  const Expr ones = call.recording().filled(last, call.x().dtype(), 1);
  call.give(cast(rms_norm(call.x(), ones, options), dtype) * call.x(1));
}

void record_group_norm(Call& call) {
  check_stash_type(call);
  const std::int64_t channels = call.shape()[1], groups = call.integer("num_groups");
  if (groups < 1) fail("num_groups is {}", groups);
  // Before opset 21 there is one weight for each group, not each channel.
  const auto weights = [&](std::size_t i) {
    const bool by_group = call.opset() < 21 && call.shape(i) == Shape{groups};
    return by_group ? repeat_interleave(call.x(i), channels / groups, 0) : call.x(i);
  };
  call.give(group_norm(call.x(), groups, weights(1), weights(2), {epsilon_in(call)}));
}

void record_instance_norm(Call& call) {
  call.give(group_norm(call.x(), call.shape()[1], call.x(1), call.x(2), {epsilon_in(call)}));
}

void record_lp_norm(Call& call) {
  const std::int64_t p = call.integer("p", 2);
  if (p != 1 && p != 2) fail("p = {} is not supported", p);
  const Expr length = norm(call.x(), call.axis(-1), {static_cast<double>(p), true});
  call.give(call.x() / where(length == 0, 1, length));
}

void record_local_response_norm(Call& call) {
  const std::int64_t size = call.integer("size");
  if (size < 1) fail("the size is {}", size);
  const Expr x = widened(call.x());
  const Expr squares = pad(transpose(square(x), 1, -1), {(size - 1) / 2, size / 2});
  const Expr level = transpose(mean(unfold(squares, -1, size, 1), -1), 1, -1);
  const Expr divisor =
      pow(call.number("bias", 1) + call.number("alpha", 1e-4) * level, call.number("beta", 0.75));
  call.give(cast(x / divisor, call.x().dtype()));
}

void record_mean_variance_norm(Call& call) {
  const Expr x = widened(call.x());
  Integers axes = call.has("axes") ? call.list("axes") : Integers{0, 2, 3};
  if (axes.empty()) axes = counting(x.shape().rank());
  const Expr deviation = stddev(x, axes, {.correction = 0, .keep_dims = true});
  call.give(
      cast((x - mean(x, axes, {.keep_dims = true})) / (deviation + call.number("epsilon", 1e-9)),
           call.x().dtype()));
}

}  // namespace

std::span<const Operator> norm_operators() {
  static constexpr auto table = std::to_array<Operator>({
      {"BatchNormalization", 5, "epsilon is_test momentum spatial training_mode",
       record_batch_norm},
      {"GroupNormalization", 3, "epsilon num_groups stash_type", record_group_norm},
      {"InstanceNormalization", 3, "epsilon", record_instance_norm},
      {"LRN", 1, "alpha beta bias size", record_local_response_norm},
      {"LayerNormalization", 3, "axis epsilon stash_type", record_layer_norm},
      {"LpNormalization", 1, "axis p", record_lp_norm},
      {"MeanVarianceNormalization", 1, "axes epsilon", record_mean_variance_norm},
      {"RMSNormalization", 2, "axis epsilon stash_type", record_rms_norm},
  });
  return table;
}

}  // namespace ebb::detail::onnx
