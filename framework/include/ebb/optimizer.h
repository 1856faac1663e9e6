// Optimizers. Each follows PyTorch's formulas, in one fused pass over its parameters.
#pragma once

#include <ebb/model.h>

#include <memory>

namespace ebb {
namespace detail {
struct OptimizerState;
struct Update;
}  // namespace detail

/// Trains the parameters of one scope, those added later included.
class Optimizer {
 public:
  Optimizer(Optimizer&& other) noexcept;
  Optimizer& operator=(Optimizer&& other) noexcept;
  virtual ~Optimizer();

  /// Updates each parameter that has got a gradient, then zeroes the gradients. Other parameters
  /// are left alone, momentum and weight decay included.
  void step();
  void zero_grad();

  double learning_rate() const;
  void set_learning_rate(double rate);

 protected:
  Optimizer(const Scope& scope, const detail::Update& settings);

 private:
  detail::OptimizerState& state() const;

  std::unique_ptr<detail::OptimizerState> state_;
};

struct SGDOptions {
  double learning_rate = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
};

class SGD : public Optimizer {
 public:
  explicit SGD(const Scope& scope, const SGDOptions& options = {});
};

struct AdamOptions {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;  ///< added to the gradient
};

class Adam : public Optimizer {
 public:
  explicit Adam(const Scope& scope, const AdamOptions& options = {});
};

struct AdamWOptions {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 1e-2;  ///< applied to the weights directly
};

class AdamW : public Optimizer {
 public:
  explicit AdamW(const Scope& scope, const AdamWOptions& options = {});
};

}  // namespace ebb
