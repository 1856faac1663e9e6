// Small products, and the ops that rest on elimination.
#include <ebb/creation.h>
#include <ebb/functions.h>
#include <ebb/gradient_flow.h>
#include <ebb/linear_algebra.h>
#include <ebb/rearranging.h>
#include <ebb/sorting.h>
#include <ebb/statistics.h>

#include <cmath>

#include "nodes/products/matrices.h"

namespace ebb {

using namespace detail;

namespace {

/// Gives the length of the vectors.
std::int64_t common_length(const Operand& a, const Operand& b, const char* action) {
  const Shape &left = shape_with_axes(a, 1, action), &right = shape_with_axes(b, 1, action);
  if (left[-1] != right[-1]) {
    fail_at(a.where, "{}: the last axes of {} and {} differ", action, left, right);
  }
  return left[-1];
}

/// The sums of a[j] b[(k + direction * j) mod n].
Expr circular_product(const Operand& a, const Operand& b, int direction, const char* action) {
  const std::int64_t n = common_length(a, b, action);
  const Expr k = positions(a, n);
  const Expr from =
      remainder(unsqueeze(k, 1) + direction * k, constant_for(k, static_cast<double>(n)));
  const Shape& shape = type_of(b).shape;
  const Expr circulant = take(b, shape.rank() - 1, cast(flatten(from), DType::i64));
  return squeeze(matmul(reshape(circulant, joined(shape, {n})), unsqueeze(a, -1)), -1);
}

/// Runs the primitive on the node's inputs, joined along their last axis.
View eliminated(Lowering& node) {
  Shape shape = node.input(0).shape;
  const std::int64_t size = shape[-1], columns = node.inputs() > 1 ? node.input(1).shape[-1] : 0;
  const DType dtype = compute_type(node.type().dtype);
  const int last = shape.rank() - 1;
  shape[last] += columns;
  const View both = node.allocate(shape, dtype), result = node.allocate(shape, dtype);
  node.copy(narrow(both, last, 0, size), node.input(0));
  if (columns > 0) node.copy(narrow(both, last, size, columns), node.input(1));
  node.call(Elimination{dtype, count_between(shape, 0, last - 1), size, columns}, {both}, result);
  return result;
}

/// What a solve takes its matrices to be.
struct MatrixForm {
  std::int64_t is_triangular = 0, upper = 0, unit = 0;

  MatrixForm transposed() const { return {is_triangular, is_triangular && !upper, unit}; }
  /// Zeroes the elements that are not read.
  Expr masked(const Expr& x) const {
    return !is_triangular ? x : upper ? triu(x, unit) : tril(x, -unit);
  }
};

View substituted(Lowering& node, const MatrixForm& form) {
  const Shape& shape = node.type().shape;
  const int last = shape.rank() - 1;
  const View turned = swap_axes(node.input(0), last - 1, last);
  const bool transposed = is_dense(turned);
  const DType dtype = compute_type(node.type().dtype);
  const View x = node.allocate(shape, dtype);
  node.call(
      TriangularSolve{dtype, count_between(shape, 0, last - 1), shape[-2], shape[-1],
                      form.upper != 0, transposed, form.unit != 0},
      {node.dense(transposed ? turned : node.input(0), dtype), node.dense(node.input(1), dtype)},
      x);
  return x;
}

/// For a [..., n, n] and b [..., n, k], whose leading axes broadcast.
Expr solve_matrices(const Expr& a, const Expr& b, const MatrixForm& form = {});

constexpr Op solve_op{
    .name = "solve",
    .infer =
        [](Inference& node) {
          node.require_floating();
          node.give(node.inputs[1].shape);
        },
    .gradient =
        [](Backward& b) {
          const auto form = b.attributes().as<MatrixForm>();
          const Expr of_right = solve_matrices(transpose(b.x(0)), b.dy(), form.transposed());
          b.give(1, of_right);
          if (b.wants(0)) b.give(0, form.masked(matmul(-of_right, transpose(b.y()))));
        },
    .lower =
        [](Lowering& node) {
          const auto form = node.attributes().as<MatrixForm>();
          if (form.is_triangular) return node.give(substituted(node, form));
          const Shape& shape = node.type().shape;
          node.give(narrow(eliminated(node), shape.rank() - 1, shape[-2], shape[-1]));
        },
    .batch =
        [](Batching& b) {
          b.give(solve_matrices(b.x(0), b.x(1), b.attributes().as<MatrixForm>()));
        },
    .traits = Op::cannot_loop};

Expr solve_matrices(const Expr& a, const Expr& b, const MatrixForm& form) {
  const Shape &left = type_of(a).shape, &right = type_of(b).shape;
  if (left.rank() == 2 && right.rank() > 2) {
    // One elimination serves all the right sides.
    const Expr columns = move_axis(b, right.rank() - 2, 0);
    const Expr x = record(solve_op, {a, flatten(columns, 1)}, Attributes::of(form));
    return move_axis(reshape(x, type_of(columns).shape), 0, right.rank() - 2);
  }
  const Shape batch =
      broadcast_shapes(leading_axes(left, 2), leading_axes(right, 2)).value_or(Shape{});
  return record(solve_op,
                {broadcast_to(a, joined(batch, {left[-2], left[-1]})),
                 broadcast_to(b, joined(batch, {right[-2], right[-1]}))},
                Attributes::of(form));
}

/// The pivots [..., n], in f32 at least, whose product is the determinant. They pass no gradient.
Expr pivots(const Operand& matrices, const char* action) {
  static constexpr Op op{.name = "pivots",
                         .infer = [](Inference& node) { node.give(node.inputs[0].shape); },
                         .lower = [](Lowering& node) { node.give(eliminated(node)); },
                         .batch = Batching::same_op,
                         .traits = Op::cannot_loop};
  square_shape(matrices, action);
  return diagonal(record(op, {widened(matrices)}));
}

/// One number for each matrix, lined up with its elements.
Expr for_each_matrix(const Expr& numbers) { return unsqueeze(unsqueeze(numbers, -1), -1); }

Expr magnitude_of(const Expr& matrices) {
  return for_each_matrix(clamp(max(abs(detach(matrices)), {-2, -1}), 1e-25));
}

Expr cofactors(const Expr& matrices);

/// The derivative of the cofactors along `direction`, by a central difference.
Expr cofactors_difference(const Expr& x, const Expr& direction) {
  // The difference is exact up to 3 by 3. Beyond that, its error grows with the step over the third
  // smallest pivot, and this step balances that against rounding.
  const Expr sizes = sort(abs(pivots(detach(x), "det"))).values, noise = magnitude_of(x) * 0x1p-52;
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
  const Expr value = for_each_matrix(det(regular)) * transpose(inverse(regular));
  return cast(record(op, {value, wide}), type_of(matrices).dtype);
}

/// Gives a determinant, or its logarithm, the gradient that it has with respect to the matrices.
Expr as_determinant(const Expr& value, const Operand& matrices, bool logarithm) {
  static constexpr Op op{
      .name = "det",
      .infer = [](Inference& node) { node.give(node.inputs[0].shape); },
      .gradient =
          [](Backward& b) {
            const Expr x = b.x(1), dy = for_each_matrix(b.dy());
            b.give(1, dy * (b.attributes()[0] != 0 ? transpose(inverse(x)) : cofactors(x)));
          },
      .lower = [](Lowering& node) { node.give(node.input()); },
      .batch = Batching::same_op,
      .no_gradient = operand_bit(0),
      .traits = Op::cannot_loop};
  return cast(record(op, {value, widened(matrices)}, Attributes::of(std::int64_t{logarithm})),
              type_of(matrices).dtype);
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

Expr diagonal_sum(const Operand& matrices) {
  shape_with_axes(matrices, 2, "trace");
  return sum(diagonal(matrices), -1);
}

/// With `is_factor`, the matrix is a times its transpose. Only solve() takes a batch of vectors,
/// since with the others PyTorch takes that shape for a matrix.
Expr solution(const Operand& a, const Operand& b, const MatrixForm& form, bool is_factor,
              const char* action) {
  const Shape &left = square_shape(a, action), &given = shape_with_axes(b, 1, action);
  const bool vectors = given.rank() == 1 || (!form.is_triangular && given == leading_axes(left, 1));
  const Expr columns = vectors ? unsqueeze(b, -1) : Expr(b);
  const Shape& right = type_of(columns).shape;
  if (right[-2] != left[-1] || !broadcast_shapes(leading_axes(left, 2), leading_axes(right, 2))) {
    fail_at(a.where, "{}: the right side {} does not go with the matrices {}", action, given, left);
  }
  Expr x = solve_matrices(a, columns, form);
  if (is_factor) x = solve_matrices(transpose(a), x, form.transposed());
  return vectors ? squeeze(x, -1) : x;
}

Expr inverted(const Operand& matrices) {
  const Expr ones = constant_for(matrices, 1, {square_shape(matrices, "inverse")[-1]});
  return solve_matrices(matrices, diag_embed(ones));
}

Expr determinant(const Operand& matrices) {
  return as_determinant(prod(pivots(matrices, "det"), -1), matrices, false);
}

Expr log_determinant(const Operand& matrices) {
  const Expr factors = pivots(matrices, "logdet");
  return as_determinant(sum(log(abs(factors)), -1) + log(prod(sign(factors), -1)), matrices, true);
}

}  // namespace

Expr dot(Operand a, Operand b) { return composite("dot", dot_product, a, b); }
Expr outer(Operand a, Operand b) { return composite("outer", outer_product, a, b); }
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

Expr circular_convolution(Operand a, Operand b) {
  constexpr const char* name = "circular_convolution";
  return composite(name, circular_product, a, b, -1, name);
}

Expr circular_correlation(Operand a, Operand b) {
  constexpr const char* name = "circular_correlation";
  return composite(name, circular_product, a, b, 1, name);
}

SignedLogarithm slogdet(Operand matrices) {
  const Tape::Site site(matrices, "slogdet");
  const Expr factors = pivots(matrices, "slogdet");
  return {cast(prod(sign(factors), -1), type_of(matrices).dtype),
          as_determinant(sum(log(abs(factors)), -1), matrices, true)};
}

}  // namespace ebb
