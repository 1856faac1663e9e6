// Arrays of single float64 numbers with their own differentiation, sharing no code with Ebb's.
#pragma once

#include <ebb/shape.h>

#include <functional>
#include <vector>

namespace ebb::test {

class Oracle {
 public:
  using Id = std::size_t;
  using Index = std::array<std::int64_t, max_rank>;
  enum class Kind : std::uint8_t { number, add, multiply, tanh, sin, cos, exp, invert };

  struct Array {
    Shape shape;
    std::vector<Id> ids;
    /// Axes of size 1 broadcast.
    Id at(const Index& index) const;
  };
  /// Calls `element` with each index in row-major order.
  static Array build(const Shape& shape, const std::function<Id(Index)>& element);

  Id number(double value);
  Id apply(Kind kind, Id a, Id b = 0);
  Id add(Id a, Id b) { return apply(Kind::add, a, b); }
  Id multiply(Id a, Id b) { return apply(Kind::multiply, a, b); }
  Id scale(Id a, double factor) { return multiply(a, number(factor)); }
  double value(Id id) const { return steps_[id].value; }

  Array numbers(const Shape& shape, const std::vector<double>& values);
  std::vector<double> values(const Array& x) const;
  Array map(const Array& x, const std::function<Id(Id)>& function);
  /// With elements of its own, so that a gradient with respect to it is not one for its source.
  Array distinct(const Array& x);
  static Array broadcast(const Array& x, const Shape& shape);
  /// The shape of `b` must broadcast to that of `a`.
  Array combine(Kind kind, const Array& a, const Array& b);
  /// Keeps the axis, with size 1.
  Array sum(const Array& x, int axis);
  static Array transpose(const Array& x, int a, int b);
  static Array slice(const Array& x, int axis, std::int64_t start, std::int64_t stop);
  static Array concatenate(const Array& a, const Array& b, int axis);
  /// [..., k] by [k, n].
  Array matmul(const Array& a, const Array& b);
  /// [C, H, W] with filters [O, C, 3, 3] and one cell of padding.
  Array convolve(const Array& image, const Array& filters);
  /// [C, H, W] with windows of 2 by 2.
  Array pool(const Array& image) const;
  /// Recorded like any other numbers, so they can be differentiated again.
  std::vector<Array> gradients(Id y, const std::vector<Array>& xs);

  std::size_t size() const { return steps_.size(); }
  void truncate(std::size_t size) { steps_.resize(size); }

 private:
  struct Step {
    Kind kind;
    Id a, b;
    double value;
  };
  Id slope(Id id);

  std::vector<Step> steps_;
};

}  // namespace ebb::test
