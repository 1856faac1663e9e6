// Arrays on the host: a file's constants, and the shapes and indices that are computed from them.
#pragma once

#include <ebb/values.h>

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "devices/base/fail.h"
#include "nodes/rules/shapes.h"

namespace ebb::detail::onnx {

using Integers = std::vector<std::int64_t>;
using Reals = std::vector<double>;

/// Sizes and settings stay below this, so that no product of two overflows.
inline constexpr std::int64_t max_axis_size = std::int64_t{1} << 31;

/// Gives `count` back, or fails if that is too many elements for the host to compute. Without the
/// limit, a small file could ask for any amount of memory.
std::size_t host_count(std::int64_t count);

/// broadcast_shapes(), with an error if they do not fit.
Shape broadcast_shape(const Shape& a, const Shape& b);

constexpr bool is_byte(DType dtype) { return dtype == DType::i8 || dtype == DType::u8; }

/// Holds integers and bool as i64, and 16-bit floats as f32.
class Array {
 public:
  /// Of zeros.
  Array(DType dtype, const Shape& shape);
  Array(const Shape& shape, const Integers& integers)
      : dtype_(DType::i64), shape_(shape), integers_(integers) {}
  explicit Array(const Integers& vector) : Array({vector.size()}, vector) {}

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  std::size_t size() const { return floats_.size() + doubles_.size() + integers_.size(); }
  Values values() const;
  /// Empty for a floating type.
  const Integers& integers() const { return integers_; }
  double real(std::size_t i) const;
  /// Whether all elements are equal.
  bool is_uniform() const;

  /// Wraps around in a narrow integer type.
  void set(std::size_t i, std::int64_t value);
  /// Truncates in an integer type.
  void set(std::size_t i, double value);
  void copy(std::size_t i, const Array& from, std::size_t position);

  /// An array whose element i is this one's element source(i).
  Array picked(const Shape& shape, const std::function<std::int64_t(std::int64_t)>& source) const;
  /// The same, where a step along each axis moves that far in this array.
  Array strided(const Shape& shape, const Integers& strides) const;
  /// The shape must be one that this array broadcasts to.
  Array broadcast(const Shape& shape) const;

 private:
  DType dtype_;
  Shape shape_;
  std::vector<float> floats_;
  std::vector<double> doubles_;
  Integers integers_;
};

using SharedArray = std::shared_ptr<const Array>;

}  // namespace ebb::detail::onnx
