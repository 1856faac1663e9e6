// Ops that change a gradient and not the value.
#include <ebb/gradient_flow.h>

#include "nodes/rules/elementwise_op.h"

namespace ebb {

using namespace detail;

Expr scale_gradient(Operand x, double factor) {
  static constexpr Binary op{"scale_gradient", [](Scalar a, Scalar) { return a; },
                             [](auto&, auto& k, auto&, auto& dy) { return dy * k; }, nullptr,
                             Op::surrogate};
  const Tape::Site site(x, op.name);
  const Expr wide = widened(x);
  return cast(record(op, {wide, scalar_like(wide, factor, op.name)}), type_of(x).dtype);
}

Expr flip_gradient(Operand x) {
  static constexpr Unary op{"flip_gradient", [](Scalar a) { return a; },
                            [](auto&, auto&, auto& dy) { return -dy; }, Op::surrogate};
  return record(op, {x});
}

Expr straight_through(Operand hard, Operand soft) {
  static constexpr Binary op{"straight_through", [](Scalar a, Scalar) { return a; }, nullptr,
                             [](auto&, auto&, auto&, auto& dy) { return dy; }, Op::surrogate};
  return record(op, {hard, soft});
}

}  // namespace ebb
