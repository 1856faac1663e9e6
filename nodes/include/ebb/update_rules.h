// Optimizers with an update rule of your own, and Lion and Muon, which are written in that way.
#pragma once

#include <ebb/custom_op.h>
#include <ebb/optimizer.h>

#include <functional>
#include <string>
#include <vector>

namespace ebb {

namespace detail {
/// An error that names the line, unless the index is below `size`.
std::size_t state_index(const Subscript& index, std::size_t size);
}  // namespace detail

/// The arrays that a rule has named in its `state`, in that order.
template <class T>
struct RuleState : std::vector<T> {
  using std::vector<T>::vector;
  T& operator[](detail::Subscript i) { return this->data()[state_index(i, this->size())]; }
  const T& operator[](detail::Subscript i) const {
    return this->data()[state_index(i, this->size())];
  }
};

/// One element of a parameter in a step. Assign its new `value` and `state`.
struct ElementUpdate {
  Real value;
  Real gradient;          ///< after the step's factor and clipping
  RuleState<Real> state;  ///< zeros before the parameter's first step
  /// With the schedule and the parameter's group applied. What follows from numbers and these three
  /// alone is computed once for each parameter, in f64.
  Real learning_rate, weight_decay;
  Real step;  ///< the parameter's own, from 1
};

struct ElementwiseRule {
  std::string name = "custom";
  double learning_rate = 1e-3;
  double weight_decay = 0;  ///< only for `update` to use
  /// The names of up to three arrays, of the parameter's shape, that it keeps for each parameter.
  std::vector<std::string> state = {};
  /// Runs once, as the optimizer is made. It may have about 100 operations.
  std::function<void(ElementUpdate& p)> update = {};
};

/// Each step is one pass over each parameter and its state, in place.
Optimizer elementwise_optimizer(const Scope& scope, const ElementwiseRule& rule,
                                Location where = Location::here());

/// One whole parameter in a step. Assign its new `value` and `state`, with the same shape and type.
/// Of a sparse table, the expressions hold only the rows that have a gradient.
struct ParameterUpdate {
  Parameter parameter;
  Expr value;
  Expr gradient;          ///< after the step's factor and clipping
  RuleState<Expr> state;  ///< zeros before the parameter's first step
  /// With the schedule and the parameter's group applied.
  double learning_rate = 0, weight_decay = 0;
  std::int64_t step = 1;  ///< the parameter's own, from 1
};

struct ComposedRule {
  std::string name = "custom";
  double learning_rate = 1e-3;
  double weight_decay = 0;  ///< only for `update` to use
  /// The names of up to three arrays, of the parameter's shape, that it keeps for each parameter.
  std::vector<std::string> state = {};
  /// Runs in each step for each parameter that has a gradient, on a graph of the optimizer's own.
  std::function<void(ParameterUpdate& p)> update = {};
  /// How many of `state`, from the first, a parameter needs; by default all. It must never change.
  std::function<int(const Parameter&)> state_count = {};
};

/// Each step is one plan for all parameters. It needs memory for a copy of them and of their state.
Optimizer composed_optimizer(const Scope& scope, ComposedRule rule,
                             Location where = Location::here());

struct LionOptions {
  double learning_rate = 1e-4;
  double beta1 = 0.9;
  double beta2 = 0.99;
  double weight_decay = 0;  ///< applied to the weights directly
};

/// Moves each weight by the learning rate, against the sign of its momentum (Chen and others,
/// 2023).
class Lion : public Optimizer {
 public:
  explicit Lion(const Scope& scope, const LionOptions& options = {});
};

struct MuonOptions {
  double learning_rate = 1e-3;
  double weight_decay = 0.1;  ///< applied to the weights directly
  double momentum = 0.95;
  bool nesterov = true;
  int newton_schulz_steps = 5;
  double epsilon = 1e-7;
  /// Scales a matrix's step by 0.2 * sqrt(its longer side), so that AdamW's learning rates suit it.
  /// Otherwise the factor is sqrt(rows / columns), and at least 1.
  bool match_adamw = false;
  DType precision = DType::bf16;  ///< of the Newton-Schulz steps
  /// Further parameters for AdamW, such as an output layer's.
  std::vector<Parameter> adamw_parameters = {};
  double adamw_beta1 = 0.9;
  double adamw_beta2 = 0.999;
  double adamw_epsilon = 1e-8;
};

/// Moves each matrix along its momentum, made nearly orthogonal. Filters count as [outputs, the
/// rest]. Vectors, scalars and embeddings follow AdamW, with the same rate and weight decay.
class Muon : public Optimizer {
 public:
  explicit Muon(const Scope& scope, const MuonOptions& options = {});
};

}  // namespace ebb
