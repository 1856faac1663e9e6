// Rows that are named by the same computation in PyTorch.
#include "tools/op_table/twin_row.h"

namespace ebb::test {
namespace {

Row as_twin(Row row, Twin kind) {
  row.twin = kind;
  row.reference = [inputs = row.inputs, expression = row.expression](Arrays arrays) {
    Graph graph(Context({.device = "cpu", .threads = 1}), {.passes = Passes::none()});
    std::vector<Expr> operands;
    operands.reserve(arrays.size());
    for (std::size_t i = 0; i < arrays.size(); ++i) {
      operands.push_back(
          graph.input(arrays[i].shape, arrays[i].values, {.dtype = inputs[i].dtype}));
    }
    const Expr y = expression(operands);
    return Array{y.shape(), numbers(y)};
  };
  return row;
}

}  // namespace

Row twin(std::string torch, std::vector<Input> operands, Expr (*op)(Exprs), Traits traits) {
  return as_twin({std::move(torch), std::move(operands), op, nullptr, traits}, Twin::general);
}

Row twin(std::string torch, const Input& x, Expr (*op)(Operand), Traits traits) {
  return as_twin({std::move(torch), x, op, nullptr, traits}, Twin::elementwise);
}

Row twin(std::string torch, const Input& a, const Input& b, Expr (*op)(Operand, Operand),
         Traits traits) {
  return as_twin({std::move(torch), a, b, op, nullptr, traits}, Twin::elementwise);
}

}  // namespace ebb::test
