// Convolution and pooling of images [channels, height, width] or [batch, channels, height, width].
#pragma once

#include <ebb/expr.h>

namespace ebb {

/// One number for each axis, as in {height, width}, or one for all. What none means is up to the
/// option.
class Sizes {
 public:
  template <std::convertible_to<Integer>... Each>
  constexpr Sizes(Each... each) : sizes_{Integer(each)...}, count_(sizeof...(each)) {}

  int count() const { return static_cast<int>(count_); }
  std::int64_t operator[](int axis) const { return sizes_.at(count_ == 1 ? 0 : axis); }

 private:
  std::array<std::int64_t, 6> sizes_;
  std::int64_t count_;
};

/// Padding::valid, Padding::same, one number for all sides, one for both sides of each axis, or two
/// for each axis, as in {top, bottom, left, right}.
class Padding : public Sizes {
 public:
  /// None.
  static const Padding valid;
  /// Enough for ceil(size / stride) outputs. If the total is odd, the extra cell goes at the end.
  static const Padding same;

  using Sizes::Sizes;
  constexpr Padding() : Sizes(0) {}
  constexpr Padding(const Sizes& cells) : Sizes(cells) {}

  bool is_same() const { return same_ != 0; }

 private:
  struct Same {};
  constexpr explicit Padding(Same /*tag*/) : same_(1) {}

  std::int64_t same_ = 0;  ///< a whole word, so that equal paddings have equal bytes
};

inline constexpr Padding Padding::valid{};
inline constexpr Padding Padding::same{Same{}};

struct ConvOptions {
  Sizes stride = 1;
  Padding padding = Padding::valid;
  Sizes dilation = 1;
  Integer groups = 1;
};

/// Cross-correlation with filters [outputs, channels / groups, height, width] and bias [outputs].
Expr conv2d(Operand image, Operand filters, const ConvOptions& options = {});
Expr conv2d(Operand image, Operand filters, Operand bias, const ConvOptions& options = {});

struct MaxPoolOptions {
  Sizes window = 2;
  Sizes stride = {};                 ///< by default the window
  Padding padding = Padding::valid;  ///< less than the window on each side
  bool ceil_mode = false;  ///< adds a last window that overhangs, if it starts inside the operand
};

/// Padding never wins the maximum. Of tied cells, the first in row-major order gets the gradient.
Expr max_pool2d(Operand image, const MaxPoolOptions& options = {});

}  // namespace ebb
