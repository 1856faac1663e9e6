// Making a row of the table of op cases.
#include "tools/op_table/row.h"

namespace ebb::test {

Row::Row(std::string title, std::vector<Input> operands, Expr (*op)(Exprs), Array (*naive)(Arrays),
         Traits options)
    : name(std::move(title)),
      inputs(std::move(operands)),
      expression(op),
      reference(naive),
      traits(options) {}

Row::Row(std::string title, const Input& x, Expr (*op)(Operand), double (*formula)(double),
         Traits options)
    : name(std::move(title)),
      inputs{x},
      expression([op](Exprs xs) { return op(xs[0]); }),
      reference([formula](Arrays xs) { return naive::each(xs[0], formula); }),
      traits(options) {}

Row::Row(std::string title, const Input& a, const Input& b, Expr (*op)(Operand, Operand),
         double (*formula)(double, double), Traits options)
    : name(std::move(title)),
      inputs{a, b},
      expression([op](Exprs xs) { return op(xs[0], xs[1]); }),
      reference([formula](Arrays xs) { return naive::each(xs[0], xs[1], formula); }),
      traits(options) {}

std::string Row::title() const {
  std::string text = name;
  for (const Input& input : inputs) text += ' ' + to_string(input.shape);
  return text;
}

}  // namespace ebb::test
