// Rows that are named by the same computation in PyTorch, which supplies their expected values.
#pragma once

#include "tools/op_table/row.h"

namespace ebb::test {

/// `torch` is a Python expression of the operands a, b, c and d. tests/nodes/parity.cc holds the
/// row's f64 result on the CPU to PyTorch's, and check_row() holds all other results to that one.
Row twin(std::string torch, std::vector<Input> operands, Expr (*op)(Exprs), Traits traits = {});
/// For an elementwise op, which also meets every special value, or pair of them.
Row twin(std::string torch, const Input& x, Expr (*op)(Operand), Traits traits = {});
Row twin(std::string torch, const Input& a, const Input& b, Expr (*op)(Operand, Operand),
         Traits traits = {});

inline Input integers(const Shape& shape, const Numbers& values) {
  return given(shape, values, DType::i64);
}

inline constexpr Traits no_slope{Smooth::flat}, any_type{.any_type = true};
inline constexpr Traits gives_bool{.smooth = Smooth::flat, .gives = DType::boolean};
inline constexpr Traits gives_i64{.smooth = Smooth::flat, .gives = DType::i64};

}  // namespace ebb::test

/// A row's expression of the operands x[0], x[1] and so on.
#define OF_X(...) [](::ebb::test::Exprs x) -> ::ebb::Expr { return __VA_ARGS__; }
