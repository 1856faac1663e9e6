// A small function with state, called at the rate of an audio or control loop.
#pragma once

#include <ebb/graph.h>

#include <functional>
#include <span>
#include <vector>

namespace ebb {
namespace detail {
class TracedStepState;
}

struct TracedStepOptions {
  /// The shapes of the values that one call leaves for the next. They start as zeros.
  std::vector<Shape> state = {};
};

/// Runs a function of fixed shapes on the CPU, with no graph work, lock or allocation in a call.
/// It belongs to one thread at a time.
class TracedStep {
 public:
  /// Gives the output, and assigns the new state. As for a cell, it runs once, to be traced, and
  /// has no values. That is in evaluation mode, and it may draw no random numbers.
  using Function = std::function<Expr(Graph& graph, const Expr& input, std::vector<Expr>& state)>;

  /// The input, the output and the state are f32. The context's first device must be a CPU.
  TracedStep(const Context& context, const Shape& input, const Function& function,
             const TracedStepOptions& options = {}, Location where = Location::here());

  /// Both are in row-major order. It reads the parameters as they are now.
  void operator()(std::span<const float> input, std::span<float> output);
  /// Sets the state to zeros.
  void reset();
  const Shape& output_shape() const;

 private:
  detail::Owned<detail::TracedStepState> state_;
};

}  // namespace ebb
