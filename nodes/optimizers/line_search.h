// Searching along a line for a step that meets the strong Wolfe conditions.
#pragma once

#include <array>

namespace ebb::detail {

struct LinePoint {
  double length = 0;  ///< of the step that leads here
  double loss = 0;
  double slope = 0;     ///< of the loss, along the line
  double steepest = 0;  ///< the largest element of the gradient, without its sign
  int buffer = 0;       ///< where the line's owner keeps the gradient
};

using LineBracket = std::array<LinePoint, 2>;

class SearchedLine {
 public:
  /// The search may still return its start, or one of the points in `kept`, but no other of those
  /// that it has seen.
  virtual LinePoint probe(double length, const LineBracket& kept) = 0;

 protected:
  ~SearchedLine() = default;
};

struct LineLimits {
  int probes;       ///< after the first
  double shortest;  ///< a bracket that is shorter is not divided again
};

/// Algorithms 3.5 and 3.6 of Nocedal and Wright, with PyTorch's constants and safeguards. It tries
/// `length` first. A loss that is not finite counts as too high.
LinePoint search_line(SearchedLine& line, const LinePoint& start, double length,
                      const LineLimits& limits);

}  // namespace ebb::detail
