// The sizes of an array's axes.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <span>
#include <string>
#include <vector>

namespace ebb {

inline constexpr int max_rank = 8;

namespace detail {
template <class T>
concept Whole = std::integral<T> ||(std::is_enum_v<T>&& std::is_convertible_v<T, int>);
}

/// Any integer, but no fraction. It lets one pair of braces mix `int` and `size_t` without a
/// narrowing error.
class Integer {
 public:
  template <detail::Whole T>
  constexpr Integer(T value) : value_(static_cast<std::int64_t>(value)) {}
  constexpr operator std::int64_t() const { return value_; }

 private:
  std::int64_t value_;
};

/// The same for the number of an axis. Negative ones count from the end.
class Axis {
 public:
  template <detail::Whole T>
  constexpr Axis(T value) : Axis(Integer(value)) {}
  // A huge number must not wrap around to a valid one.
  constexpr Axis(Integer value)
      : value_(value > most    ? most
               : value < -most ? -most
                               : static_cast<int>(value)) {}
  constexpr operator int() const { return value_; }

 private:
  static constexpr int most = 1 << 30;
  int value_;
};

/// Up to `max_rank` sizes, outermost first. `Shape{}` is a scalar's.
class Shape {
 public:
  constexpr Shape() = default;
  Shape(std::initializer_list<Integer> sizes) {
    for (const Integer size : sizes) push_back(size);
  }
  template <std::integral T>
  Shape(const std::vector<T>& sizes) {
    for (const T size : sizes) push_back(static_cast<std::int64_t>(size));
  }

  int rank() const { return static_cast<int>(rank_); }
  /// The number of elements. A negative size, or a product of 2^56 or more, is an error.
  std::int64_t size() const;

  /// The size of an axis. Negative axes count from the end.
  std::int64_t operator[](int axis) const { return sizes_[position(axis)]; }
  std::int64_t& operator[](int axis) { return sizes_[position(axis)]; }

  const std::int64_t* begin() const { return sizes_.data(); }
  const std::int64_t* end() const { return sizes_.data() + rank_; }

  /// Adds an innermost axis.
  void push_back(std::int64_t size) {
    if (rank_ == max_rank) too_many_axes();
    sizes_[static_cast<std::size_t>(rank_++)] = size;
  }

  bool operator==(const Shape&) const = default;

 private:
  std::size_t position(int axis) const {
    if (axis < -rank_ || axis >= rank_) no_such_axis(axis);
    return static_cast<std::size_t>(axis < 0 ? axis + rank_ : axis);
  }
  [[noreturn]] void no_such_axis(int axis) const;
  [[noreturn]] static void too_many_axes();

  std::array<std::int64_t, max_rank> sizes_{};
  std::int64_t rank_ = 0;  ///< a whole word, so that equal shapes have equal bytes
};

/// "[10, 256]".
std::string to_string(const Shape& shape);
std::ostream& operator<<(std::ostream& out, const Shape& shape);

}  // namespace ebb

/// @cond
// As a range, a shape has one element for each axis, so `size()` must not be taken for its length.
template <>
inline constexpr bool std::ranges::disable_sized_range<ebb::Shape> = true;
/// @endcond
