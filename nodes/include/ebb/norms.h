// Normalisation, with PyTorch's definitions. For 16-bit operands all arithmetic is in f32, and
// weights and biases may be f32 too.
#pragma once

#include <ebb/expr.h>
#include <ebb/model.h>

namespace ebb {

struct NormOptions {
  /// Added to the variance. By default 1e-5, but for RMS norm the machine epsilon of f32 or f64.
  std::optional<double> epsilon = {};
};

/// Gives mean 0 and variance 1 over the last axes, those that `weight` has, or else the last one.
/// Then multiplies by the weight and adds the bias.
Expr layer_norm(Operand x, const NormOptions& options = {});
Expr layer_norm(Operand x, Operand weight, const NormOptions& options = {});
Expr layer_norm(Operand x, Operand weight, Operand bias, const NormOptions& options = {});
/// The same, but it only divides by the root of the mean square.
Expr rms_norm(Operand x, const NormOptions& options = {});
Expr rms_norm(Operand x, Operand weight, const NormOptions& options = {});

/// For x [batch, channels, ...], over each sample's groups of channels. Weight and bias are
/// [channels].
Expr group_norm(Operand x, Integer groups, const NormOptions& options = {});
Expr group_norm(Operand x, Integer groups, Operand weight, Operand bias,
                const NormOptions& options = {});
/// The same with a group for each channel, for x [batch, channels, length, ...].
Expr instance_norm(Operand x, const NormOptions& options = {});
Expr instance_norm(Operand x, Operand weight, Operand bias, const NormOptions& options = {});
/// The same over each channel, in all samples of x. For running statistics, use BatchNorm.
Expr batch_norm(Operand x, Operand weight, Operand bias, const NormOptions& options = {});

/// `direction` [outputs, ...] with each output's Euclidean length set to its element of `length`,
/// which is [outputs] or [outputs, 1, ...].
Expr weight_norm(Operand direction, Operand length);

struct NormLayerOptions {
  std::optional<double> epsilon = {};
  bool affine = true;  ///< whether there is a weight, of ones at first
  bool bias = true;    ///< and with it a bias, of zeros; RMSNorm has none
};

namespace detail {

class ParameterTransaction;

/// What all norm layers hold.
class NormLayer {
 public:
  const std::optional<Parameter>& weight() const { return weight_; }
  const std::optional<Parameter>& bias() const { return bias_; }

 protected:
  NormLayer(const char* name, const Scope& scope, const Shape& shape,
            const NormLayerOptions& options);
  /// The weight and bias in the graph of x. One that the layer lacks is 1 or 0.
  std::pair<Expr, Expr> affine(const Operand& x) const;
  const char* name() const { return name_; }
  const NormOptions& norm_options() const { return options_; }

 private:
  const char* name_;
  Shape shape_;
  NormOptions options_;
  std::optional<Parameter> weight_, bias_;
};

}  // namespace detail

/// Each layer adds `weight` and `bias` to the scope.
class LayerNorm : public detail::NormLayer {
 public:
  LayerNorm(const Scope& scope, const Shape& shape, const NormLayerOptions& options = {});
  template <std::integral T>
  LayerNorm(const Scope& scope, T width, const NormLayerOptions& options = {})
      : LayerNorm(scope, Shape{width}, options) {}
  Expr operator()(Operand x) const;
};

class RMSNorm : public detail::NormLayer {
 public:
  RMSNorm(const Scope& scope, Integer width, const NormLayerOptions& options = {});
  Expr operator()(Operand x) const;
};

class GroupNorm : public detail::NormLayer {
 public:
  GroupNorm(const Scope& scope, Integer groups, Integer channels,
            const NormLayerOptions& options = {});
  Expr operator()(Operand x) const;

 private:
  std::int64_t groups_;
};

struct BatchNormOptions {
  double epsilon = 1e-5;
  double momentum = 0.1;  ///< the share of each batch in the running statistics
  bool affine = true;
};

/// For x [batch, channels, ...]. It also adds the buffers `running_mean`, `running_var` and
/// `num_batches_tracked`.
///
/// While the graph is training, a call uses the statistics of its own operand, so stack the samples
/// first. It updates the buffers once, in the order of the calls, when the graph next computes
/// anything. Otherwise a call uses the buffers.
class BatchNorm : public detail::NormLayer {
 public:
  BatchNorm(const Scope& scope, Integer channels, const BatchNormOptions& options = {});
  Expr operator()(Operand x) const { return along(x, 1); }

  const Parameter& running_mean() const { return mean_; }
  const Parameter& running_var() const { return variance_; }

 private:
  friend class BatchNorm2d;
  Expr along(const Operand& x, int channel_axis) const;
  BatchNorm(const Scope& scope, Integer channels, const BatchNormOptions& options,
            const detail::ParameterTransaction& transaction);

  double momentum_;
  Parameter mean_, variance_, batches_;
};

/// The same for images [batch, channels, height, width], or one [channels, height, width].
class BatchNorm2d : public BatchNorm {
 public:
  using BatchNorm::BatchNorm;
  Expr operator()(Operand images) const;
};

}  // namespace ebb
