// L-BFGS, for smooth losses that are computed on all the data at once.
#pragma once

#include <ebb/expr.h>
#include <ebb/model.h>
#include <ebb/owned.h>

#include <functional>
#include <string>

namespace ebb {
class Checkpoint;
namespace detail {
class LbfgsState;
}

struct LBFGSOptions {
  double learning_rate = 1;
  int max_iterations = 20;  ///< in one call of minimize()
  int max_evaluations = 0;  ///< the same for the loss; 0 stands for 5 / 4 of the iterations
  double gradient_tolerance = 1e-7;  ///< a call ends if no element of the gradient is larger
  double change_tolerance = 1e-9;    ///< or if the loss or all weights change by less
  int history_size = 100;            ///< each takes two copies of the parameters
  bool strong_wolfe = false;         ///< searches for each step's length
};

/// Trains a scope's trainable parameters as one vector, by PyTorch's formulas. If those come to be
/// others, it forgets its history.
class LBFGS {
 public:
  explicit LBFGS(const Scope& scope, const LBFGSOptions& options = {});

  /// Runs some iterations, and returns the loss from before them. `loss` clears its graph and
  /// records the loss, the same function of the parameters each time. Earlier gradients are
  /// dropped. If it throws, the parameters are those after the last whole iteration.
  double minimize(const std::function<Expr()>& loss, Location where = Location::here());
  /// Of all calls so far.
  std::int64_t iterations() const;

  /// For Checkpoint::add.
  void add_to(Checkpoint& checkpoint, const std::string& name);

 private:
  detail::Owned<detail::LbfgsState> state_;
};

}  // namespace ebb
