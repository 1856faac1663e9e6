// Layers that hold the parameters of one op.
#include <ebb/layers.h>
#include <ebb/products.h>

#include <cmath>

#include "nodes/layers/layer_operands.h"
#include "nodes/rules/composing.h"

namespace ebb {

using namespace detail;

namespace {

void require_counts(const char* layer, std::int64_t inputs, std::int64_t outputs,
                    std::int64_t groups = 1) {
  if (inputs < 0 || outputs < 0) {
    fail("{}: cannot have {} inputs and {} outputs", layer, inputs, outputs);
  }
  if (groups < 1 || inputs % groups != 0 || outputs % groups != 0) {
    fail("{}: {} groups do not divide both {} inputs and {} outputs", layer, groups, inputs,
         outputs);
  }
}

/// `channels`, and then the window's size along each of `axes` axes.
Shape filter_shape(const char* layer, Shape channels, const Sizes& window, int axes) {
  if (window.count() != 1 && window.count() != axes) {
    fail("{}: the window needs one size, or one for each of {} axes, not {} sizes", layer, axes,
         window.count());
  }
  for (int axis = 0; axis < axes; ++axis) {
    require_positive(layer, "the window", window[axis], {});
    channels.push_back(window[axis]);
  }
  return channels;
}

/// Adds a weight and perhaps a bias, both uniform within 1 / sqrt(fan in) of 0.
void add_weights(const Scope& scope, const Shape& shape, std::int64_t outputs, bool with_bias,
                 Parameter& weight, std::optional<Parameter>& bias) {
  const std::int64_t size = shape.size();
  const std::int64_t fan_in = size > 0 ? size / shape[0] : 1;
  const double bound = 1 / std::sqrt(static_cast<double>(fan_in));
  const ParameterTransaction transaction(scope);
  weight = scope.add("weight", shape, init::uniform(-bound, bound));
  if (with_bias) bias = scope.add("bias", {outputs}, init::uniform(-bound, bound));
}

}  // namespace

Linear::Linear(const Scope& scope, Integer inputs, Integer outputs, const LinearOptions& options) {
  require_counts("Linear", inputs, outputs);
  add_weights(scope, {outputs, inputs}, outputs, options.bias, weight_, bias_);
  state_of(weight_).is_linear = true;
}

Linear::Linear(Parameter weight, std::optional<Parameter> bias) {
  weight_ = std::move(weight);
  bias_ = std::move(bias);
  const Shape& shape = weight_.shape();
  if (shape.rank() != 2) fail("Linear: the weight must be [outputs, inputs], not {}", shape);
  if (bias_ && bias_->shape() != Shape{shape[0]}) {
    fail("Linear: the weight {} needs a bias [{}], not {}", shape, shape[0], bias_->shape());
  }
  // Threads may make such layers while they read the model.
  std::atomic_ref(state_of(weight_).is_linear).store(true, std::memory_order_relaxed);
}

Expr Linear::operator()(Operand x) const {
  ParameterState& state = state_of(weight_);
  if (const std::optional<CodedRow> row = state.coded_row()) {
    const Expr stored = recorder_of(x, "linear").stored(state, x.where);
    return adapted(coded_linear(x, stored, *row,
                                bias_ ? std::optional(beside(x, *bias_, "linear")) : std::nullopt),
                   x, state);
  }
  const Expr weight = beside(x, weight_, "linear");
  return adapted(bias_ ? linear(x, weight, beside(x, *bias_, "linear")) : linear(x, weight), x,
                 state);
}

template <int Rank>
ConvNd<Rank>::ConvNd(const Scope& scope, Integer inputs, Integer outputs, const Sizes& window,
                     const ConvLayerOptions& options)
    : options_{options.stride, options.padding, options.dilation, options.groups} {
  const char* name = std::array{"Conv1d", "Conv2d", "Conv3d"}[Rank - 1];
  require_counts(name, inputs, outputs, options.groups);
  add_weights(scope, filter_shape(name, {outputs, inputs / options.groups}, window, Rank), outputs,
              options.bias, weight_, bias_);
}

template <int Rank>
Expr ConvNd<Rank>::operator()(Operand x) const {
  const char* name = std::array{"conv1d", "conv2d", "conv3d"}[Rank - 1];
  const Expr weight = beside(x, weight_, name);
  return bias_ ? conv_nd(Rank, x, weight, beside(x, *bias_, name), options_)
               : conv_nd(Rank, x, weight, options_);
}

template class ConvNd<1>;
template class ConvNd<2>;
template class ConvNd<3>;

ConvTranspose2d::ConvTranspose2d(const Scope& scope, Integer inputs, Integer outputs,
                                 const Sizes& window, const ConvTransposeLayerOptions& options)
    : options_{options.stride, options.padding, options.output_padding, options.dilation,
               options.groups} {
  const char* name = "ConvTranspose2d";
  require_counts(name, inputs, outputs, options.groups);
  add_weights(scope, filter_shape(name, {inputs, outputs / options.groups}, window, 2), outputs,
              options.bias, weight_, bias_);
}

Expr ConvTranspose2d::operator()(Operand image) const {
  const char* name = "conv_transpose2d";
  const Expr weight = beside(image, weight_, name);
  return bias_ ? conv_transpose2d(image, weight, beside(image, *bias_, name), options_)
               : conv_transpose2d(image, weight, options_);
}

}  // namespace ebb
