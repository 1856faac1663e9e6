// Layers: parameters with PyTorch's names, shapes and first values, and the op that uses them.
#pragma once

#include <ebb/model.h>
#include <ebb/spatial.h>

namespace ebb {
namespace detail {

/// What the linear and convolution layers hold.
class WeightedLayer {
 public:
  const Parameter& weight() const { return weight_; }
  const std::optional<Parameter>& bias() const { return bias_; }

 protected:
  Parameter weight_;
  std::optional<Parameter> bias_;
};

}  // namespace detail

struct LinearOptions {
  bool bias = true;
};

/// Adds `weight` [outputs, inputs] and `bias` [outputs] to the scope.
class Linear : public detail::WeightedLayer {
 public:
  Linear(const Scope& scope, Integer inputs, Integer outputs, const LinearOptions& options = {});
  /// With parameters that exist already, for instance to tie an output layer to an embedding.
  explicit Linear(Parameter weight, std::optional<Parameter> bias = {});

  /// [..., inputs] to [..., outputs].
  Expr operator()(Operand x) const;
};

struct ConvLayerOptions {
  Sizes stride = 1;
  Padding padding = Padding::valid;
  Sizes dilation = 1;
  Integer groups = 1;
  bool bias = true;
};

/// Adds `weight` [outputs, inputs / groups, window...] and `bias` [outputs] to the scope.
template <int Rank>
class ConvNd : public detail::WeightedLayer {
  static_assert(Rank >= 1 && Rank <= 3);

 public:
  ConvNd(const Scope& scope, Integer inputs, Integer outputs, const Sizes& window,
         const ConvLayerOptions& options = {});

  Expr operator()(Operand x) const;

 private:
  ConvOptions options_;
};

using Conv1d = ConvNd<1>;
using Conv2d = ConvNd<2>;
using Conv3d = ConvNd<3>;

struct ConvTransposeLayerOptions {
  Sizes stride = 1;
  Sizes padding = 0;
  Sizes output_padding = 0;
  Sizes dilation = 1;
  Integer groups = 1;
  bool bias = true;
};

/// Adds `weight` [inputs, outputs / groups, height, width] and `bias` [outputs] to the scope.
class ConvTranspose2d : public detail::WeightedLayer {
 public:
  ConvTranspose2d(const Scope& scope, Integer inputs, Integer outputs, const Sizes& window,
                  const ConvTransposeLayerOptions& options = {});

  Expr operator()(Operand image) const;

 private:
  ConvTransposeOptions options_;
};

}  // namespace ebb
