// Compares a gradient with finite differences, and tells wrong from merely not smooth.
#pragma once

#include <ebb/check_gradients.h>

#include "nodes/checking/flat_graph.h"

namespace ebb::detail {

/// A stretch of the leaves' elements, which are numbered end to end.
struct ElementRange {
  std::size_t first = 0, end = 0;
  std::size_t size() const { return end - first; }
  std::span<const double> of(std::span<const double> all) const {
    return all.subspan(first, size());
  }
};

/// What a range's checks found.
struct Examination {
  std::int64_t checks = 0, kinks = 0;
  bool wrong = false;     ///< at one element, where the function is smooth
  bool doubtful = false;  ///< some check did not agree, for whatever reason
  GradientReport::Element worst = {};
};

/// Takes finite differences of sum(dy * y), where some ops compute y from nodes called the leaves.
/// A kink is a point where that function is not smooth, so that differences prove nothing.
/// It records onto the graph, and reverts that in its destructor.
class Differences {
 public:
  /// `ops` lead from the leaves to the seeds' nodes. Each seed's gradient is a dy.
  Differences(const FlatGraph& graph, std::span<const NodeId> leaves, std::vector<NodeId> ops,
              std::vector<Seed> seeds, const GradientCheckOptions& options);
  ~Differences();
  Differences(const Differences&) = delete;
  Differences& operator=(const Differences&) = delete;

  ElementRange range_of(std::size_t leaf) const { return leaves_[leaf].range; }
  /// The gradient of all leaves, by the rules of the ops.
  std::vector<double> gradient_by_rules();
  /// `gradient` is that of all leaves. Single elements are tried at `samples` places.
  Examination examine(std::span<const double> gradient, ElementRange range, std::size_t samples);

 private:
  struct Leaf {
    NodeId node, stand_in;
    void* memory;
    ElementRange range;
  };
  /// The function's change, and a bound on the rounding error in that.
  struct Change {
    double value = 0, rounding = 0;
  };
  enum class Verdict : std::uint8_t { agrees, kink, wrong };
  struct Comparison {
    Verdict verdict;
    double analytic, numeric;
    double excess;  ///< the error as a multiple of what is allowed
  };

  std::map<NodeId, NodeId> record() const;
  std::vector<double> outputs();
  void write(ElementRange range, std::span<const double> values);
  Change change(ElementRange range, std::span<const double> direction, double step);
  /// The central difference, and a bound on the rounding error in that.
  Change slope(ElementRange range, std::span<const double> direction, double step);
  std::vector<double> direction(ElementRange range, std::uint64_t draw) const;
  std::vector<double> steps(ElementRange range) const;
  Comparison compare(std::span<const double> gradient, ElementRange range, std::uint64_t draw);
  std::size_t bisect(std::span<const double> gradient, ElementRange range, std::uint64_t draw);

  const FlatGraph& graph_;
  const GradientCheckOptions& options_;
  std::vector<NodeId> ops_;
  std::vector<Seed> seeds_;
  std::vector<Leaf> leaves_;
  Mark outer_mark_, mark_;
  std::vector<double> x_, y_, dy_;
  double largest_dy_ = 0;
};

void append_elements(std::vector<double>& all, const Expr& x);

/// A number in [0, 1) that depends only on its arguments.
double check_draw(std::uint64_t seed, std::uint64_t stream, std::uint64_t position);

}  // namespace ebb::detail
