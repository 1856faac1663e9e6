// Optimizers. Each follows PyTorch's formulas, in one fused pass over its parameters.
#pragma once

#include <ebb/expr.h>
#include <ebb/model.h>
#include <ebb/owned.h>
#include <ebb/schedule.h>
#include <ebb/tensor_files.h>

#include <utility>

namespace ebb {
namespace detail {
struct OptimizerState;
struct Update;
}  // namespace detail

/// What a step does to the gradient, in this order, before it uses it.
struct StepOptions {
  /// Among replicas: how many samples this one's gradient is the mean of. It may be 0.
  Integer samples = 1;
  /// Multiplies the gradient; for instance 1 / scale, to undo a loss scale.
  double gradient_factor = 1;
  /// If the gradient holds a NaN or an infinity, the step zeroes it, takes back its batches'
  /// updates of running statistics, and returns false.
  bool refuse_non_finite = false;
  /// Unless 0, scales the gradient down until the norm of all of it is at most this.
  double clip_norm = 0;
  /// Unless 0, keeps each element of the gradient within this distance of 0.
  double clip_value = 0;
};

struct GroupOptions {
  double learning_rate_factor = 1;
  /// By default the optimizer's.
  std::optional<double> weight_decay = {};
};

/// Trains the parameters of one scope, those added later included.
class Optimizer {
 public:
  Optimizer(Optimizer&&) noexcept = default;
  Optimizer& operator=(Optimizer&&) noexcept = default;
  virtual ~Optimizer() = default;

  /// Updates each parameter that has got a gradient, then zeroes the gradients. Other parameters
  /// are left alone, momentum and weight decay included. False if the step was refused.
  bool step(const StepOptions& options = {});
  /// graph.backward(loss, {.only = scope}) and then step(options), so parameters outside the scope
  /// get no gradient. Replicas exchange gradients during the pass.
  bool minimize(Operand loss, const StepOptions& options = {});
  void zero_grad();

  /// Before the factors of the schedule and of groups.
  double learning_rate() const;
  void set_learning_rate(double rate);
  /// An empty one is constant.
  void set_schedule(RateSchedule schedule);
  /// The next step's, by the schedule.
  double scheduled_learning_rate() const;
  /// Gives some of the optimizer's parameters settings of their own, in place of any they had.
  void set_group(const std::vector<Parameter>& parameters, const GroupOptions& options);

  /// How many steps have been taken and not refused.
  std::int64_t steps() const;
  /// Before clipping, in the latest step that had `clip_norm` or `refuse_non_finite`.
  double gradient_norm() const;

  /// A copy on the CPU of all that steps have left: "steps", and for each updated parameter its
  /// ".step" and arrays such as ".exp_avg". If sharded, all replicas call it and each gets it all.
  TensorMap history() const;
  /// Replaces all of that, whatever number of replicas it came from.
  void set_history(const TensorMap& history);

 protected:
  Optimizer(const Scope& scope, const detail::Update& settings);

 private:
  friend struct detail::PrivateAccess;
  friend class Checkpoint;
  explicit Optimizer(std::shared_ptr<detail::OptimizerState> state) : state_(std::move(state)) {}
  detail::OptimizerState& state() const { return state_.of("Optimizer"); }

  detail::Owned<detail::OptimizerState> state_;
};

struct SGDOptions {
  double learning_rate = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;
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
  bool amsgrad = false;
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
  bool amsgrad = false;
};

class AdamW : public Optimizer {
 public:
  explicit AdamW(const Scope& scope, const AdamWOptions& options = {});
};

struct AdagradOptions {
  double learning_rate = 1e-2;
  double learning_rate_decay = 0;
  double initial_accumulator = 0;
  double epsilon = 1e-10;
  double weight_decay = 0;
};

class Adagrad : public Optimizer {
 public:
  explicit Adagrad(const Scope& scope, const AdagradOptions& options = {});
};

struct AdadeltaOptions {
  double learning_rate = 1;
  double rho = 0.9;
  double epsilon = 1e-6;
  double weight_decay = 0;
};

class Adadelta : public Optimizer {
 public:
  explicit Adadelta(const Scope& scope, const AdadeltaOptions& options = {});
};

struct RMSPropOptions {
  double learning_rate = 1e-2;
  double alpha = 0.99;
  double epsilon = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;
};

class RMSProp : public Optimizer {
 public:
  explicit RMSProp(const Scope& scope, const RMSPropOptions& options = {});
};

/// An exponential moving average of a scope's parameters, those added later included, but no
/// buffer.
class MovingAverage {
 public:
  explicit MovingAverage(const Scope& scope, double decay = 0.999);

  /// average = decay * average + (1 - decay) * value. A parameter's first update copies it.
  void update();
  /// Exchanges the values with their averages, to test or save those; a second call undoes it.
  /// Like an optimizer's step, this is an update of the parameters.
  void swap();

 private:
  friend class Checkpoint;
  struct State;
  State& state() const { return state_.of("MovingAverage"); }

  detail::Owned<State> state_;
};

}  // namespace ebb
