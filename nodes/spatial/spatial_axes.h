// How windows slide over the last 1, 2 or 3 axes of an operand.
#pragma once

#include <ebb/spatial.h>

#include "nodes/rules/composing.h"
#include "nodes/spatial/window.h"

namespace ebb::detail {

/// Checks an operand and its options. Errors name the op and the user's line.
class SpatialAxes {
 public:
  SpatialAxes(const Operand& x, int count, const char* action);

  int count() const { return count_; }
  const Shape& shape() const { return shape_; }
  /// Of the first spatial axis in the operand.
  int first() const { return shape_.rank() - count_; }
  std::int64_t size(int i) const { return shape_[first() + i]; }
  std::int64_t channels() const { return shape_[first() - 1]; }

  /// An option's number for spatial axis `i`.
  std::int64_t option(const Sizes& sizes, int i, const char* name, std::int64_t least) const;
  WindowAxis slide(int i, const Sizes& window, const Sizes& stride, const Sizes& padding,
                   const Sizes& dilation = 1) const;

 private:
  const Shape& shape_;
  int count_;
  const char* action_;
  Location where_;
};

}  // namespace ebb::detail
