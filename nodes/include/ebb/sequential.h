// A list of layers, each applied to the result of the one before.
#pragma once

#include <ebb/expr.h>

#include <functional>

namespace ebb {

/// `Sequential network{Linear(model.scope("0"), 4, 8), relu, Linear(model.scope("2"), 8, 1)};`
class Sequential {
 public:
  /// A copy of a layer, a function or a lambda that takes one expression and gives one.
  class Step {
   public:
    Step(Expr (*function)(Operand)) : apply_(function) {}
    template <class Layer>
    requires std::is_invocable_r_v<Expr, const Layer&, Operand> Step(Layer layer)
        : apply_(std::move(layer)) {}

   private:
    friend class Sequential;
    std::function<Expr(Operand)> apply_;
  };

  Sequential() = default;
  Sequential(std::initializer_list<Step> steps) : steps_(steps) {}

  void push_back(Step step) { steps_.push_back(std::move(step)); }
  std::size_t size() const { return steps_.size(); }

  Expr operator()(Operand x) const {
    Expr y = x;
    for (const Step& step : steps_) y = step.apply_({y, x.where});
    return y;
  }

 private:
  std::vector<Step> steps_;
};

}  // namespace ebb
