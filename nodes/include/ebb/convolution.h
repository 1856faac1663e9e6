// Convolution and pooling of images [channels, height, width] or [batch, channels, height, width].
#pragma once

#include <ebb/expr.h>

namespace ebb {

/// {height, width}, or one number for both.
class Size2d {
 public:
  /// No size: what that means is up to the option.
  constexpr Size2d() = default;
  template <std::integral T>
  constexpr Size2d(T both) : Size2d(both, both) {}
  constexpr Size2d(Integer height, Integer width) : sizes_{height, width}, given_(true) {}

  constexpr bool given() const { return given_; }
  constexpr std::int64_t operator[](std::size_t axis) const { return sizes_[axis]; }

 private:
  std::array<std::int64_t, 2> sizes_{};
  bool given_ = false;
};

/// Padding::valid, Padding::same, one number for all sides, {height, width} for both sides of each
/// axis, or {top, bottom, left, right}.
class Padding {
 public:
  /// None.
  static const Padding valid;
  /// Enough for ceil(size / stride) outputs. If the total is odd, the extra cell goes at the end.
  static const Padding same;

  constexpr Padding() = default;
  template <std::integral T>
  constexpr Padding(T all) : Padding(all, all) {}
  constexpr Padding(Integer height, Integer width) : Padding(height, height, width, width) {}
  constexpr Padding(Integer top, Integer bottom, Integer left, Integer right)
      : cells_{top, bottom, left, right} {}

  constexpr bool is_same() const { return same_; }
  constexpr std::int64_t before(std::size_t axis) const { return cells_[2 * axis]; }
  constexpr std::int64_t after(std::size_t axis) const { return cells_[2 * axis + 1]; }

 private:
  struct Same {};
  constexpr explicit Padding(Same /*tag*/) : same_(true) {}

  std::array<std::int64_t, 4> cells_{};
  bool same_ = false;
};

inline constexpr Padding Padding::valid{};
inline constexpr Padding Padding::same{Same{}};

struct Conv2dOptions {
  Size2d stride = 1;
  Padding padding = Padding::valid;
  Size2d dilation = 1;
  Integer groups = 1;
};

/// Cross-correlation with filters [outputs, channels / groups, height, width] and bias [outputs].
Expr conv2d(Operand image, Operand filters, const Conv2dOptions& options = {});
Expr conv2d(Operand image, Operand filters, Operand bias, const Conv2dOptions& options = {});

struct MaxPool2dOptions {
  Size2d window = 2;
  Size2d stride = {};                ///< by default the window
  Padding padding = Padding::valid;  ///< less than the window on each side
};

/// Padding never wins the maximum. Of tied cells, the first in row-major order gets the gradient.
Expr max_pool2d(Operand image, const MaxPool2dOptions& options = {});

}  // namespace ebb
