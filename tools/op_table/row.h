// A row of the table of op cases, which both the tests and `ebb gradcheck` run.
#pragma once

#include <ebb/ebb.h>

#include <algorithm>

#include "tools/op_table/numbers.h"
#include "tools/op_table/reference.h"

namespace ebb::test {

/// An operand of a row. Drawn values are exact in bf16, never 0, and distinct within the row.
struct Input {
  Shape shape;
  double low = -2, high = 2;
  Numbers values = {};  ///< used instead of drawn ones
  DType dtype = DType::f64;
};

inline Input any(const Shape& shape) { return {shape}; }
inline Input positive(const Shape& shape) { return {shape, 0.25}; }
inline Input given(const Shape& shape, const Numbers& values, DType dtype = DType::f64) {
  return {shape, 0, 0, values, dtype};
}

inline double plus(double a, double b) { return a + b; }
inline double minus(double a, double b) { return a - b; }
inline double times(double a, double b) { return a * b; }

/// How far finite differences can vouch for a row.
enum class Smooth : std::uint8_t {
  twice,
  once,  ///< at a two-way tie, where central differences give each side half
  flat,  ///< no gradient flows
};

struct Traits {
  Smooth smooth = Smooth::twice;
  bool any_type = false;            ///< integers and bools go through too
  std::optional<DType> gives = {};  ///< by default the operands' type
  bool reads = false;               ///< its shape depends on values, so it cannot be batched
};

/// Whether a row is named by the same computation in PyTorch (twin_row.h).
enum class Twin : std::uint8_t { none, general, elementwise };

using Exprs = const std::vector<Expr>&;
using Arrays = const std::vector<Array>&;

struct Row {
  // Function pointers keep a long table quick to compile.
  Row(std::string title, std::vector<Input> operands, Expr (*op)(Exprs), Array (*naive)(Arrays),
      Traits options = {});
  Row(std::string title, const Input& x, Expr (*op)(Operand), double (*formula)(double),
      Traits options = {});
  Row(std::string title, const Input& a, const Input& b, Expr (*op)(Operand, Operand),
      double (*formula)(double, double), Traits options = {});

  /// The name and the shapes of the operands.
  std::string title() const;

  std::string name;
  std::vector<Input> inputs;
  std::function<Expr(Exprs)> expression;
  std::function<Array(Arrays)> reference;
  Traits traits;
  Twin twin = Twin::none;
};

using Rows = std::vector<Row>;

}  // namespace ebb::test
