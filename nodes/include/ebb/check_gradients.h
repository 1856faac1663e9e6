// Checking a model's gradients against finite differences, and finding the op at fault.
#pragma once

#include <ebb/graph.h>

#include <functional>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

namespace ebb {

struct GradientCheckOptions {
  /// Each parameter is checked at up to this many single elements. With 0 it is checked by
  /// projections alone, so that the number of evaluations does not depend on its size.
  std::int64_t max_elements = 64;
  /// Relative to the element, or absolute for elements smaller than 1.
  double step = 1e-6;
  /// A derivative passes if it is within absolute + relative * |numeric|, or within the rounding
  /// error of the finite difference.
  double relative_tolerance = 1e-6;
  double absolute_tolerance = 1e-8;
  /// Each parameter is also moved whole, along this many random directions.
  int projections = 1;
  /// With 2, second derivatives are checked too.
  int order = 1;
  /// Whether floating inputs are checked, as parameters are.
  bool inputs = true;
  /// Whether a value that passes no gradient on, such as that of detach(), is held constant.
  bool hold_cuts = true;
  /// Chooses the elements, the directions and dropout's masks.
  std::uint64_t seed = 0;
  /// Whether the gradient that training would get is compared with the one in f64.
  bool own_type = true;
  /// That of the graph that trains the model, if it has one.
  std::optional<DType> precision = {};
};

struct GradientReport {
  struct Element {
    std::int64_t index = -1;  ///< in row-major order; -1 for a projection
    double analytic = 0, numeric = 0;
  };

  /// A parameter, or all the inputs that one line makes, end to end.
  struct Entry {
    std::string name;  ///< "hidden.weight", or "input (tagger.cc:41)"
    std::int64_t size = 0;
    int order = 1;
    bool passed = true;
    /// Elements and projections tried, and how many of them met a kink and so prove nothing.
    std::int64_t checks = 0, kinks = 0;
    Element worst = {};
  };

  /// The first node, going back from the loss, whose gradient is wrong.
  struct Culprit {
    std::string op;
    Location where = {};
    int order = 1;
    int operand = 0;  ///< whose gradient is wrong, counting from 0
    std::vector<Shape> operand_shapes = {};
    Shape result_shape = {};
    Element worst = {};  ///< of what the node gives to that operand
  };

  /// The gradient in the model's own type, against the one in f64.
  struct OwnType {
    struct Entry {
      std::string name;
      double error = 0;  ///< relative, in the Euclidean norm
      bool passed = true;
    };
    DType dtype = DType::f32;
    std::vector<Entry> entries = {};

    bool passed() const;
  };

  std::vector<Entry> entries;
  std::optional<Culprit> culprit;
  /// Trainable parameters whose gradient is zero throughout. They do not make the check fail.
  std::vector<std::string> without_gradient;
  std::vector<std::string> notes;
  /// Empty if that type is f64, if the check in f64 has failed, or if a note says why.
  std::optional<OwnType> own_type;

  bool passed() const;
  explicit operator bool() const { return passed(); }
  std::string table() const;
  /// Numbers that are not finite are the strings "nan", "inf" and "-inf".
  std::string json() const;
};

/// Prints the table.
std::ostream& operator<<(std::ostream& out, const GradientReport& report);

/// Compares backward() with central differences, for the trainable parameters of `scope` and for
/// the inputs. It calls `loss` on a graph that computes in f64 with copies of the parameters, and
/// again to compare the gradient in the model's own type with that.
/// Parameters, their gradients, running statistics and the random state do not change.
GradientReport check_gradients(const Scope& scope, const std::function<Expr(Graph&)>& loss,
                               const GradientCheckOptions& options = {});

}  // namespace ebb
