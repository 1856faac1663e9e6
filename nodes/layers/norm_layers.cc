// The layers that hold a norm's weights, and batch norm's running statistics.
#include "nodes/layers/layer_operands.h"
#include "nodes/reductions/standardize.h"
#include "nodes/rules/composing.h"

namespace ebb {

using namespace detail;

namespace {

// These check options on their way to the base class, before it adds any parameter.
const NormLayerOptions& checked_groups(std::int64_t groups, std::int64_t channels,
                                       const NormLayerOptions& options) {
  if (groups < 1 || channels % groups != 0) {
    fail("GroupNorm: {} groups do not divide {} channels", groups, channels);
  }
  return options;
}

NormLayerOptions checked_momentum(const BatchNormOptions& options) {
  require_fraction("BatchNorm", "the momentum", options.momentum);
  return {options.epsilon, options.affine};
}

}  // namespace

NormLayer::NormLayer(const char* name, const Scope& scope, const Shape& shape,
                     const NormLayerOptions& options)
    : name_(name), shape_(shape), options_{options.epsilon} {
  epsilon_of(options_, name);
  if (shape.rank() == 0) fail("{}: the shape needs at least one axis", name);
  for (const std::int64_t size : shape) require_positive(name, "a size", size, {});
  if (!options.affine) return;
  const ParameterTransaction transaction(scope);
  weight_ = scope.add("weight", shape, init::constant(1));
  if (options.bias) bias_ = scope.add("bias", shape, init::constant(0));
}

std::pair<Expr, Expr> NormLayer::affine(const Operand& x) const {
  const auto value_of = [&](const std::optional<Parameter>& parameter, double otherwise) {
    return parameter ? recorder_of(x, name_).master(state_of(*parameter), x.where)
                     : filled_beside(x, shape_, otherwise);
  };
  return {value_of(weight_, 1), value_of(bias_, 0)};
}

LayerNorm::LayerNorm(const Scope& scope, const Shape& shape, const NormLayerOptions& options)
    : NormLayer("LayerNorm", scope, shape, options) {}

Expr LayerNorm::operator()(Operand x) const {
  const auto [weight, bias] = affine(x);
  return layer_norm(x, weight, bias, norm_options());
}

RMSNorm::RMSNorm(const Scope& scope, Integer width, const NormLayerOptions& options)
    : NormLayer("RMSNorm", scope, {width}, {options.epsilon, options.affine, false}) {}

Expr RMSNorm::operator()(Operand x) const { return rms_norm(x, affine(x).first, norm_options()); }

GroupNorm::GroupNorm(const Scope& scope, Integer groups, Integer channels,
                     const NormLayerOptions& options)
    : NormLayer("GroupNorm", scope, {channels}, checked_groups(groups, channels, options)),
      groups_(groups) {}

Expr GroupNorm::operator()(Operand x) const {
  const auto [weight, bias] = affine(x);
  return group_norm(x, groups_, weight, bias, norm_options());
}

BatchNorm::BatchNorm(const Scope& scope, Integer channels, const BatchNormOptions& options)
    : BatchNorm(scope, channels, options, detail::ParameterTransaction(scope)) {}

BatchNorm::BatchNorm(const Scope& scope, Integer channels, const BatchNormOptions& options,
                     const detail::ParameterTransaction& /*transaction*/)
    : NormLayer("BatchNorm", scope, {channels}, checked_momentum(options)),
      momentum_(options.momentum),
      mean_(scope.add_buffer("running_mean", {channels}, init::constant(0))),
      variance_(scope.add_buffer("running_var", {channels}, init::constant(1))),
      batches_(scope.add_buffer("num_batches_tracked", {}, init::constant(0),
                                {state_of(scope).context().device("cpu"), DType::i64})) {}

Expr BatchNorm::along(const Operand& x, int channel_axis) const {
  const Tape::Site site(x, name());
  Recorder& graph = recorder_of(x, name());
  const auto [weight, bias] = affine(x);
  if (graph.training) {
    Expr y = standardize_channels(Norm::tracked, x, channel_axis, weight, bias, norm_options());
    const auto output = [&](NodeId k) { return graph.tape().expr(handle_of(y).index + k); };
    graph.update_statistics({{mean_, output(1)}, {variance_, output(3)}}, momentum_, batches_,
                            x.where);
    return y;
  }
  // Detached, so that what is recorded now can still be differentiated once they have moved on.
  const auto running = [&](const Parameter& buffer) {
    return detach(graph.master(state_of(buffer), x.where));
  };
  const auto column = [&](const Expr& values) {
    return per_channel(x, channel_axis, values, name());
  };
  const Fixed epsilon(epsilon_of(norm_options(), name()));
  // As one product and one sum, it costs about what a convolution's bias would.
  const Expr factor = weight / sqrt(running(variance_) + double{epsilon});
  const Expr shift = bias - running(mean_) * factor;
  Expr y = cast(widened(x) * column(factor) + column(shift), type_of(x).dtype);
  if (graph.lists_layers()) {
    graph.witness()->layers.push_back({"BatchNorm",
                                       {x, weight, bias, running(mean_), running(variance_)},
                                       {y},
                                       {channel_axis, std::bit_cast<std::int64_t>(epsilon)},
                                       x.where,
                                       graph.tape().size()});
  }
  return y;
}

Expr BatchNorm2d::operator()(Operand images) const {
  const Shape& shape = type_of(images, "BatchNorm2d").shape;
  if (shape.rank() != 3 && shape.rank() != 4) {
    fail_at(images.where,
            "BatchNorm2d: needs [channels, height, width] or [batch, channels, height, width], not "
            "{}",
            shape);
  }
  return along(images, shape.rank() - 3);
}

}  // namespace ebb
