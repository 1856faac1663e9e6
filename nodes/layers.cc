// Layers that hold the parameters of one op.
#include <ebb/layers.h>
#include <ebb/products.h>

#include <cmath>

#include "nodes/layer_operands.h"

namespace ebb {
namespace {

void require_counts(const char* layer, std::int64_t inputs, std::int64_t outputs) {
  if (inputs < 0 || outputs < 0) {
    detail::fail("{}: cannot have {} inputs and {} outputs", layer, inputs, outputs);
  }
}

/// Adds a weight and perhaps a bias, both uniform within 1 / sqrt(fan in) of 0.
void add_weights(const Scope& scope, const Shape& shape, bool with_bias, Parameter& weight,
                 std::optional<Parameter>& bias) {
  const std::int64_t size = shape.size();
  const std::int64_t fan_in = size > 0 ? size / shape[0] : 1;
  const double bound = 1 / std::sqrt(static_cast<double>(fan_in));
  // Checked first, so that a failure does not leave the weight behind.
  if (with_bias && scope.state().find(scope.prefix() + "bias")) {
    detail::fail("add: the model already has a parameter named \"{}bias\"", scope.prefix());
  }
  weight = scope.add("weight", shape, init::uniform(-bound, bound));
  if (with_bias) bias = scope.add("bias", {shape[0]}, init::uniform(-bound, bound));
}

}  // namespace

Linear::Linear(const Scope& scope, Integer inputs, Integer outputs, const LinearOptions& options) {
  require_counts("Linear", inputs, outputs);
  add_weights(scope, {outputs, inputs}, options.bias, weight_, bias_);
}

Linear::Linear(Parameter weight, std::optional<Parameter> bias)
    : weight_(std::move(weight)), bias_(std::move(bias)) {
  const Shape& shape = weight_.shape();
  if (shape.rank() != 2)
    detail::fail("Linear: the weight must be [outputs, inputs], not {}", shape);
  if (bias_ && bias_->shape() != Shape{shape[0]}) {
    detail::fail("Linear: the weight {} needs a bias [{}], not {}", shape, shape[0],
                 bias_->shape());
  }
}

Expr Linear::operator()(Operand x) const {
  const Expr weight = detail::beside(x, weight_, "linear");
  return bias_ ? linear(x, weight, detail::beside(x, *bias_, "linear")) : linear(x, weight);
}

Conv2d::Conv2d(const Scope& scope, Integer inputs, Integer outputs, Size2d window,
               const Conv2dLayerOptions& options)
    : options_{options.stride, options.padding, options.dilation, options.groups} {
  require_counts("Conv2d", inputs, outputs);
  if (window[0] < 1 || window[1] < 1) {
    detail::fail("Conv2d: the window must be at least 1 by 1, not {} by {}", window[0], window[1]);
  }
  const std::int64_t groups = options.groups;
  if (groups < 1 || inputs % groups != 0 || outputs % groups != 0) {
    detail::fail("Conv2d: {} groups do not divide both {} inputs and {} outputs", groups,
                 std::int64_t{inputs}, std::int64_t{outputs});
  }
  add_weights(scope, {outputs, inputs / groups, window[0], window[1]}, options.bias, weight_,
              bias_);
}

Expr Conv2d::operator()(Operand image) const {
  const Expr weight = detail::beside(image, weight_, "conv2d");
  return bias_ ? conv2d(image, weight, detail::beside(image, *bias_, "conv2d"), options_)
               : conv2d(image, weight, options_);
}

}  // namespace ebb
