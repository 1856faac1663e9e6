// What rules write with: sizes that may be dynamic, and the nodes that many rules need.
//
// The function is recorded at several sizes, its probes. A number that differs among them is
// written as a formula of axes that the file's values have, and that formula must fit every probe.
#pragma once

#include "nodes/onnx/export/writer.h"

namespace ebb::detail::onnx::exporting {

/// An integer in each probe.
class Extent {
 public:
  template <std::integral T>
  Extent(T fixed) : values_{static_cast<std::int64_t>(fixed)} {}
  explicit Extent(Integers by_probe);

  bool is_fixed() const { return values_.size() == 1; }
  /// An error, which calls it `what`, if it is not.
  std::int64_t fixed(const char* what) const;
  std::int64_t operator[](std::size_t probe) const { return values_[is_fixed() ? 0 : probe]; }
  /// Just one if it is fixed.
  const Integers& values() const { return values_; }
  bool operator==(const Extent&) const = default;

 private:
  Integers values_;
};

using Extents = std::vector<Extent>;

/// A value in the file.
struct Term {
  Name name;
  DType dtype = DType::f32;
  Extents shape = {};
  std::optional<double> uniform = {};  ///< all its elements, if it is such a constant

  operator const Name&() const { return name; }
  int rank() const { return static_cast<int>(shape.size()); }
};

class Builder {
 public:
  explicit Builder(const Names& reserved) : writer(reserved) {}

  /// Lets the term's axes stand in formulas. Of equal axes an input's serves, or else the latest.
  void offer_axes(const Term& term, bool is_input = false);

  Name add(const char* op, const Names& inputs, const Attributes& attributes = {}) {
    return writer.add_node(op, inputs, attributes, 1)[0];
  }
  /// A vector of i64.
  Name list(const Extents& values);
  /// A scalar.
  Name number(double value, DType dtype);
  /// The same for a number in each probe.
  Name number(const Reals& by_probe, DType dtype);
  Name filled(const Reals& by_probe, DType dtype, const Extents& shape) {
    return expand({number(by_probe, dtype), dtype}, shape);
  }
  /// 0, step, 2 step and so on below `end`, as a vector of i64.
  Name positions(const Extent& end, const Extent& step = 1);

  Term cast(Term x, DType dtype);
  Term reshape(const Term& x, const Extents& shape);
  Term expand(const Term& x, const Extents& shape);
  Term unsqueeze(Term x, int axis);
  Name squeeze(const Name& x, int axis) { return add("Squeeze", {x, list({axis})}); }
  Name slice(const Name& x, int axis, const Extent& start, const Extent& stop);
  Name concatenate(const Names& pieces, std::int64_t axis);
  /// Keeps the order of the other axes.
  Name move_axis(const Name& x, int rank, int from, int to);

  Writer writer;

 private:
  struct Axis {
    Extent size;
    Name of;
    int position;
    bool is_input;
  };

  Name constant_list(const Integers& values);
  /// A vector of one i64, or nothing if no formula fits.
  std::optional<Name> formula_for(const Extent& size);
  /// (a * product + b) / c for the product of those axes, if that fits exactly.
  std::optional<Name> fit(const Extent& size, const std::vector<const Axis*>& factors,
                          bool with_offset);

  std::vector<Axis> axes_;
};

}  // namespace ebb::detail::onnx::exporting
