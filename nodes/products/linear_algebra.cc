// Small products, and the ops that rest on elimination.
#include <ebb/creation.h>
#include <ebb/functions.h>
#include <ebb/gradient_flow.h>
#include <ebb/linear_algebra.h>
#include <ebb/rearranging.h>
#include <ebb/sorting.h>
#include <ebb/statistics.h>

#include <cmath>
#include <tuple>

#include "nodes/products/matrices.h"

namespace ebb {

using namespace detail;

namespace {

/// How a solve reads its matrices.
struct MatrixForm {
  std::int64_t is_triangular = 0, upper = 0, unit = 0;
  std::int64_t is_turned = 0;  ///< the factors are those of their transposes

  MatrixForm transposed() const {
    return {is_triangular, is_triangular && !upper, unit, !is_triangular && !is_turned};
  }
  /// Zeroes the elements that are not read.
  Expr masked(const Expr& x) const {
    return !is_triangular ? x : upper ? triu(x, unit) : tril(x, -unit);
  }
};

/// Square matrices, ready to solve with. All solves with them, those of gradients too, share one
/// elimination.
struct System {
  Expr matrices;
  MatrixForm form = {};
  /// As an Elimination gives them, unless the matrices are triangular. They pass no gradient.
  Expr factors = {}, order = {}, signs = {};

  System transposed() const { return {transpose(matrices), form.transposed(), factors, order}; }
  /// [..., n], with the signs a determinant's factors.
  Expr pivots() const { return diagonal(factors); }
};

[[gnu::cold]] void lower_elimination(Lowering& node) {
  const View a = node.dense(node.input()), factors = node.allocate(a.shape, a.dtype);
  const View order = node.allocate(node.type(1).shape, DType::i64);
  const View signs = node.allocate(node.type(2).shape, a.dtype);
  if (a.shape.size() > 0) {
    node.call(Elimination{a.dtype, signs.shape.size(), a.shape[-1]}, {a}, {factors, order, signs});
  } else {
    node.copy(signs, {.dtype = a.dtype, .constant = 1, .shape = {}});
  }
  for (const View& result : {factors, order, signs}) node.give(result);
}

/// The factors are in f32 at least.
System eliminated(const Operand& matrices, const char* action) {
  static constexpr Op op{.name = "eliminate",
                         .infer =
                             [](Inference& node) {
                               const Shape& shape = node.inputs[0].shape;
                               node.give(shape);
                               node.give(leading_axes(shape, 1), DType::i64);
                               node.give(leading_axes(shape, 2));
                             },
                         .lower = lower_elimination,
                         .batch = Batching::same_op,
                         .traits = Op::cannot_loop};
  square_shape(matrices, action);
  const auto results = outputs_of(record(op, {widened(matrices)}));
  return {matrices, {}, results[0], results[1], results[2]};
}

/// b is dense, and in the compute type.
[[gnu::cold]] View substituted(Lowering& node, const View& a, const View& b, bool upper,
                               bool unit) {
  const bool transposed = is_dense(turned(a));
  const View x = node.allocate(b.shape, b.dtype);
  node.call(TriangularSolve{b.dtype, leading_axes(b.shape, 2).size(), b.shape[-2], b.shape[-1],
                            upper, transposed, unit},
            {node.dense(transposed ? turned(a) : a, b.dtype), b}, x);
  return x;
}

/// Operands: the matrices, the right sides, and any factors with their order.
[[gnu::cold]] void lower_solve(Lowering& node) {
  const auto form = node.attributes().as<MatrixForm>();
  const View b = node.dense(node.input(1), compute_type(node.type().dtype));
  if (form.is_triangular)
    return node.give(substituted(node, node.input(0), b, form.upper != 0, form.unit != 0));
  const auto reordered = [&](Indexing::Kind kind, const View& x) {
    const View y = node.allocate(x.shape, x.dtype);
    node.call(Indexing{kind, x.dtype, DType::i64, leading_axes(x.shape, 2).size(), x.shape[-2],
                       x.shape[-1], x.shape[-2]},
              {x, node.dense(node.input(3))}, y);
    return y;
  };
  const bool is_turned = form.is_turned != 0;
  const View factors = is_turned ? turned(node.input(2)) : node.input(2);
  View x = is_turned ? b : reordered(Indexing::Kind::gather, b);
  x = substituted(node, factors, substituted(node, factors, x, false, !is_turned), true, is_turned);
  node.give(is_turned ? reordered(Indexing::Kind::scatter_add, x) : x);
}

/// That of a solve, in its gradient or its batch rule.
System system_of(const auto& node) {
  System a{node.x(0), node.attributes().template as<MatrixForm>()};
  if (!a.form.is_triangular) std::tie(a.factors, a.order) = std::pair(node.x(2), node.x(3));
  return a;
}

/// For a [..., n, n] and b [..., n, k], whose leading axes broadcast.
Expr solve_matrices(const System& a, const Expr& b);

constexpr Op solve_op{.name = "solve",
                      .infer =
                          [](Inference& node) {
                            const DType left = node.inputs[0].dtype, right = node.inputs[1].dtype;
                            if (left != right)
                              fail("the operands are {} and {}; cast one", left, right);
                            node.give(node.inputs[1].shape);
                          },
                      .gradient =
                          [](Backward& b) {
                            const System a = system_of(b);
                            const Expr of_right = solve_matrices(a.transposed(), b.dy());
                            b.give(1, of_right);
                            if (b.wants(0))
                              b.give(0, a.form.masked(matmul(-of_right, transpose(b.y()))));
                          },
                      .lower = lower_solve,
                      .batch = [](Batching& b) { b.give(solve_matrices(system_of(b), b.x(1))); },
                      .no_gradient = operand_bit(2) | operand_bit(3),
                      .traits = Op::cannot_loop};

Expr solve_matrices(const System& a, const Expr& b) {
  const Shape &left = type_of(a.matrices).shape, &right = type_of(b).shape;
  Shape batch = leading_axes(left, 2);
  if (!a.form.is_triangular)
    batch = broadcast_shapes(batch, leading_axes(type_of(a.order).shape, 1)).value_or(Shape{});
  if (batch.rank() == 0 && right.rank() > 2) {
    // One substitution serves all the right sides.
    const Expr columns = move_axis(b, right.rank() - 2, 0);
    const Expr x = solve_matrices(a, flatten(columns, 1));
    return move_axis(reshape(x, type_of(columns).shape), 0, right.rank() - 2);
  }
  batch = broadcast_shapes(batch, leading_axes(right, 2)).value_or(Shape{});
  const Shape rows = joined(batch, {left[-1]}), squares = joined(rows, {left[-1]});
  const Expr matrices = broadcast_to(a.matrices, squares);
  const Expr sides = broadcast_to(b, joined(rows, {right[-1]}));
  if (a.form.is_triangular) return record(solve_op, {matrices, sides}, Attributes::of(a.form));
  return record(solve_op,
                {matrices, sides, broadcast_to(a.factors, squares), broadcast_to(a.order, rows)},
                Attributes::of(a.form));
}

Expr inverse_of(const System& a) {
  const Expr ones = constant_for(a.matrices, 1, {type_of(a.matrices).shape[-1]});
  return solve_matrices(a, diag_embed(ones));
}

Expr magnitude_of(const Expr& matrices) {
  return for_each_matrix(clamp(max(abs(detach(matrices)), {-2, -1}), 1e-25));
}

Expr cofactors(const Expr& matrices);

/// It passes no gradient.
Expr pivots_product(const System& a) { return prod(a.pivots(), -1) * a.signs; }

/// The derivative of the cofactors along `direction`, by a central difference.
Expr cofactors_difference(const Expr& x, const Expr& direction) {
  // The difference is exact up to 3 by 3. Beyond that, its error grows with the step over the third
  // smallest pivot, and this step balances that against rounding.
  const Expr sizes = sort(abs(eliminated(x, "det").pivots())).values;
  const Expr noise = magnitude_of(x) * 0x1p-52;
  const Expr third = select(sizes, -1, std::min<std::int64_t>(type_of(x).shape[-1] - 1, 2));
  const Expr step = cbrt(noise * square(for_each_matrix(third) + noise)) / magnitude_of(direction);
  return (cofactors(x + step * direction) - cofactors(x - step * direction)) / (2 * step);
}

/// The same by the formula, for each element whose two terms do not cancel. Near a singular matrix
/// they leave only rounding error, while the difference blurs elements far below the largest.
Expr cofactors_slope(const Expr& x, const Expr& of_x, const Expr& direction) {
  const auto terms = [](const Expr& c, const Expr& d, double sign) {
    return for_each_matrix(sum(c * d, {-2, -1})) * c + sign * matmul(c, matmul(transpose(d), c));
  };
  const Expr difference = cofactors_difference(x, direction), whole = for_each_matrix(det(x));
  const Expr holds =
      terms(abs(of_x), abs(direction), 1) < abs(whole) * magnitude_of(difference) * 0x1p16;
  return where(holds, terms(of_x, direction, -1) / where(holds, whole, 1), difference);
}

/// The gradient of det, which is the determinant times the inverse. That is precise however near to
/// singular a matrix is, so a singular one is first moved a little, in a direction with no pattern.
Expr cofactors(const Expr& matrices) {
  static constexpr Op op{
      .name = "cofactors",
      .infer = [](Inference& node) { node.give(node.inputs[0].shape); },
      .gradient = [](Backward& b) { b.give(1, cofactors_slope(b.x(1), b.y(), b.dy())); },
      .lower = [](Lowering& node) { node.give(node.input()); },
      .batch = Batching::same_op,
      .no_gradient = operand_bit(0),
      .traits = Op::cannot_loop};
  const Expr wide = cast(matrices, DType::f64), fixed = detach(wide);
  const std::int64_t size = type_of(wide).shape[-1];
  const Expr direction = reshape(sin(square(positions(wide, size * size) + 1)), {size, size});
  const Expr distance = clamp(sum(abs(fixed), {-2, -1}), 1e-30) * 0x1p-46;
  const Expr regular = fixed + for_each_matrix(where(det(fixed) == 0, distance, 0)) * direction;
  const System moved = eliminated(regular, "det");
  const Expr value = for_each_matrix(pivots_product(moved)) * transpose(inverse_of(moved));
  return cast(record(op, {value, wide}), type_of(matrices).dtype);
}

/// Gives a determinant, or its logarithm, the gradient that it has with respect to the matrices.
Expr as_determinant(const Expr& value, const System& a, bool logarithm) {
  static constexpr Op op{
      .name = "det",
      .infer = [](Inference& node) { node.give(node.inputs[0].shape); },
      .gradient =
          [](Backward& b) {
            const Expr dy = for_each_matrix(b.dy());
            b.give(1, dy * (b.attributes()[0] != 0
                                ? transpose(inverse_of({b.x(1), {}, b.x(2), b.x(3)}))
                                : cofactors(b.x(1))));
          },
      .lower = [](Lowering& node) { node.give(node.input()); },
      .batch = Batching::same_op,
      .no_gradient = ~operand_bit(1),
      .traits = Op::cannot_loop};
  return cast(record(op, {value, widened(a.matrices), a.factors, a.order},
                     Attributes::of(std::int64_t{logarithm})),
              type_of(a.matrices).dtype);
}

Expr dot_product(const Operand& a, const Operand& b) {
  common_length(a, b, "dot");
  return sum(a * b, -1);
}

Expr outer_product(const Operand& a, const Operand& b) {
  shape_with_axes(a, 1, "outer");
  shape_with_axes(b, 1, "outer");
  return unsqueeze(a, -1) * unsqueeze(b, -2);
}

[[gnu::cold]] Expr cross_product(const Operand& a, const Operand& b, int axis) {
  const Shape &left = type_of(a).shape, &right = type_of(b).shape;
  const Shape whole = broadcast_shapes(left, right).value_or(Shape{});
  // Counted from the end, it is the same axis of both.
  const int back = axis < 0 ? axis : axis - whole.rank();
  if (back >= 0 || -back > std::min({left.rank(), right.rank(), whole.rank()}) || left[back] != 3 ||
      right[back] != 3)
    fail_at(a.where, "cross: {} and {} must broadcast, and both have 3 along axis {}", left, right,
            axis);
  const std::vector<Expr> x = chunk(a, 3, back), y = chunk(b, 3, back);
  const auto minor = [&](int i, int j) { return x[i] * y[j] - x[j] * y[i]; };
  return concatenate({minor(1, 2), minor(2, 0), minor(0, 1)}, back);
}

/// Taylor's polynomial of the matrix over a power of two, which is then squared that many times. So
/// that nothing is read, all matrices take the most squarings, of which spare ones change nothing.
[[gnu::cold]] Expr exponential(const Operand& matrices) {
  const std::int64_t size = square_shape(matrices, "matrix_exp")[-1];
  if (size == 0) return matrices;
  const Expr a = widened(matrices), ones = diag_embed(constant_for(a, 1, {size}));
  const bool is_f64 = type_of(a).dtype == DType::f64;
  const int degree = is_f64 ? 20 : 12, most = is_f64 ? 32 : 20;
  const Expr reach = for_each_matrix(max(sum(abs(detach(a)), -2), -1));
  const Expr squarings = ceil(log2(clamp(reach, 1)));
  const Expr x = a * where(squarings <= most, 1 / round(exp2(squarings)), NAN);
  const Expr second = matmul(x, x), third = matmul(second, x), fourth = matmul(second, second);
  // Four terms at a time (Paterson and Stockmeyer).
  const auto factor = [](int power) { return 1 / std::tgamma(power + 1); };
  Expr y = factor(degree) * fourth;
  for (int k = degree - 4; k >= 0; k -= 4) {
    y = factor(k + 3) * third + y + factor(k + 2) * second + factor(k + 1) * x + factor(k) * ones;
    if (k > 0) y = matmul(y, fourth);
  }
  // A spare squaring must neither overflow, nor multiply an infinity by the identity's zeros.
  for (int k = 0; k < most; ++k) {
    const Expr root = where(k < squarings, y, ones);
    y = where(k < squarings, matmul(root, root), y);
  }
  return cast(y, type_of(matrices).dtype);
}

Expr diagonal_sum(const Operand& matrices) {
  shape_with_axes(matrices, 2, "trace");
  return sum(diagonal(matrices), -1);
}

/// With `is_factor`, the matrix is a times its transpose. Only solve() takes a batch of vectors,
/// since with the others PyTorch takes that shape for a matrix.
Expr solution(const Operand& a, const Operand& b, const MatrixForm& form, bool is_factor,
              const char* action) {
  square_shape(a, action);
  const RightSide right(a, b, !form.is_triangular, action);
  const System system = form.is_triangular ? System{a, form} : eliminated(a, action);
  const Expr x = solve_matrices(system, right.columns);
  return right.restored(is_factor ? solve_matrices(system.transposed(), x) : x);
}

Expr inverted(const Operand& matrices) { return inverse_of(eliminated(matrices, "inverse")); }

Expr determinant(const Operand& matrices) {
  const System a = eliminated(matrices, "det");
  return as_determinant(pivots_product(a), a, false);
}

Expr determinant_sign(const System& a) { return prod(sign(a.pivots()), -1) * a.signs; }
Expr log_magnitude(const System& a) { return sum(log(abs(a.pivots())), -1); }

Expr log_determinant(const Operand& matrices) {
  const System a = eliminated(matrices, "logdet");
  return as_determinant(log_magnitude(a) + log(determinant_sign(a)), a, true);
}

}  // namespace

Expr dot(Operand a, Operand b) { return composite("dot", dot_product, a, b); }
Expr outer(Operand a, Operand b) { return composite("outer", outer_product, a, b); }
Expr cross(Operand a, Operand b, Axis axis) {
  return composite("cross", cross_product, a, b, axis);
}
Expr matrix_exp(Operand matrices) { return composite("matrix_exp", exponential, matrices); }
Expr trace(Operand matrices) { return composite("trace", diagonal_sum, matrices); }
Expr inverse(Operand matrices) { return composite("inverse", inverted, matrices); }
Expr det(Operand matrices) { return composite("det", determinant, matrices); }
Expr logdet(Operand matrices) { return composite("logdet", log_determinant, matrices); }

Expr solve(Operand a, Operand b) {
  constexpr const char* name = "solve";
  return composite(name, solution, a, b, MatrixForm{}, false, name);
}

Expr solve_triangular(Operand a, Operand b, const TriangularOptions& options) {
  constexpr const char* name = "solve_triangular";
  const MatrixForm form{1, options.upper, options.unitriangular};
  return composite(name, solution, a, b, form, false, name);
}

Expr cholesky_solve(Operand b, Operand factor) {
  constexpr const char* name = "cholesky_solve";
  return composite(name, solution, factor, b, MatrixForm{.is_triangular = 1}, true, name);
}

SignedLogarithm slogdet(Operand matrices) {
  const Tape::Site site(matrices, "slogdet");
  const System a = eliminated(matrices, "slogdet");
  return {cast(determinant_sign(a), type_of(matrices).dtype),
          as_determinant(log_magnitude(a), a, true)};
}

}  // namespace ebb
