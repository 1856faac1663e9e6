// Checking a model's gradients against finite differences.
#pragma once

#include <ebb/graph.h>

#include <functional>
#include <iosfwd>
#include <string>
#include <vector>

namespace ebb {

struct GradientCheckOptions {
  /// A larger parameter is checked at this many elements, spread over it.
  std::int64_t max_elements = 64;
  /// Relative to the element, or absolute for elements smaller than 1.
  double step = 1e-6;
  /// An element passes if it is within absolute + relative * |numeric|, or within the rounding
  /// error of the finite difference.
  double relative_tolerance = 1e-5;
  double absolute_tolerance = 1e-8;
};

struct GradientReport {
  /// A parameter's worst element.
  struct Entry {
    std::string parameter;
    std::int64_t element = 0;  ///< in row-major order
    double analytic = 0, numeric = 0;
    bool passed = false;
  };

  std::vector<Entry> entries;
  bool passed() const;
};

/// One line for each parameter.
std::ostream& operator<<(std::ostream& out, const GradientReport& report);

/// Compares backward() with central differences for the trainable parameters of `scope`. It calls
/// `loss` many times, on a graph that computes in f64 with copies of the parameters and with the
/// same dropout each time. The parameters, their gradients and the random state do not change.
GradientReport check_gradients(const Scope& scope, const std::function<Expr(Graph&)>& loss,
                               const GradientCheckOptions& options = {});

}  // namespace ebb
