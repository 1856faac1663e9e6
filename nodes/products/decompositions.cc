// Cholesky, QR, eigh and SVD, which are one primitive with a gradient for each, and the
// pseudo-inverse.
#include <ebb/linear_algebra.h>
#include <ebb/rearranging.h>

#include <cmath>
#include <limits>

#include "nodes/products/matrices.h"

namespace ebb {

using namespace detail;

namespace {

using Method = Decomposition::Kind;

/// One result of a decomposition of [..., rows, columns].
struct Factor {
  enum Form : std::uint8_t { tall, square, lower, upper, vector };
  Form form = tall;
  bool is_scaled = false;  ///< it is in proportion to the matrix
};

List<Factor> factors_of(Method method) {
  switch (method) {
    case Method::cholesky: return {{Factor::lower}};
    case Method::qr: return {{Factor::tall}, {Factor::upper, true}};
    case Method::eigh: return {{Factor::vector, true}, {Factor::square}};
    default: return {{Factor::tall}, {Factor::vector, true}, {Factor::square}};
  }
}

Method method_of(Attributes attributes) { return static_cast<Method>(attributes[0]); }

void infer_factors(Inference& node) {
  const Shape& shape = node.inputs[0].shape;
  for (const Factor& factor : factors_of(method_of(node.attributes))) {
    const Shape vector = joined(leading_axes(shape, 2), {shape[-1]});
    node.give(factor.form == Factor::tall     ? shape
              : factor.form == Factor::vector ? vector
                                              : joined(vector, {shape[-1]}));
  }
}

/// Gives a factor, which is stored by columns, times a number for each matrix.
[[gnu::cold]] void give_factor(Lowering& node, Factor::Form form, const View& stored,
                               const View& scale, const Type& type) {
  const View x = form == Factor::vector ? stored : turned(stored);
  const View y = node.allocate(x.shape, type.dtype);
  if (form == Factor::lower || form == Factor::upper) {
    const std::int64_t size = x.shape[-1];
    const View columns = broadcast(node.positions(size, x.dtype), {size, size});
    node.program(y, std::array{x, scale, turned(columns), columns}, [=](const Scalar* v) {
      return select(form == Factor::lower ? v[3] <= v[2] : v[2] <= v[3], v[0] * v[1], 0);
    });
  } else {
    node.program(y, std::array{x, scale}, [](const Scalar* v) { return v[0] * v[1]; });
  }
  node.give(node.reshape(y, type.shape));
}

/// The methods that iterate get finite matrices within ±1, so that they end and nothing overflows.
[[gnu::cold]] void lower_factors(Lowering& node) {
  static constexpr double infinity = std::numeric_limits<double>::infinity();
  const Method method = method_of(node.attributes());
  const View x = node.input();
  const int rank = x.shape.rank();
  const View largest =
      lower_reduction(node, Reduction::Kind::max,
                      lower_wide(node, std::array{x}, [](const Scalar* v) { return abs(v[0]); }),
                      std::int64_t{3} << (rank - 2));
  // For a small matrix f64 takes hardly longer, and cuSOLVER's methods lose several digits in f32.
  const bool may_be_f32 = x.shape[-2] > 32 && node.backend().is_host();
  const DType dtype = method == Method::cholesky || may_be_f32 ? x.dtype : DType::f64;
  const View a = node.allocate(turned(x).shape, dtype);
  node.program(a, std::array{turned(x), largest}, [=](const Scalar* v) {
    if (method == Method::cholesky) return v[0];
    return select((0 < v[1]) * (v[1] < infinity), v[0] / v[1], 0);
  });

  const List<Factor> factors = factors_of(method);
  const Shape batch = leading_axes(x.shape, 2);
  const std::int64_t rows = x.shape[-2], columns = x.shape[-1];
  List<View> stored;
  for (const Factor& factor : factors) {
    const Shape matrix{factor.form == Factor::vector ? 1 : columns,
                       factor.form == Factor::tall ? rows : columns};
    stored.push_back(node.allocate(joined(batch, matrix), dtype));
  }
  const View status = node.allocate(largest.shape, DType::i32);
  const Decomposition call{method, dtype, batch.size(), rows, columns};
  if (stored.size() == 1) node.call(call, {a}, {stored[0], status});
  if (stored.size() == 2) node.call(call, {a}, {stored[0], stored[1], status});
  if (stored.size() == 3) node.call(call, {a}, {stored[0], stored[1], stored[2], status});

  for (std::size_t k = 0; k < factors.size(); ++k) {
    const View scale = node.allocate(largest.shape, dtype);
    node.program(scale, std::array{largest, status}, [&](const Scalar* v) {
      return select(equal(v[1], 0) * (v[0] < infinity), factors[k].is_scaled ? v[0] : 1,
                    std::numeric_limits<double>::quiet_NaN());
    });
    give_factor(node, factors[k].form, stored[k], scale, node.type(k));
  }
}

/// The symmetric matrix with x's lower triangle.
Expr mirrored(const Expr& x) {
  const Expr places = positions(x, type_of(x).shape[-1]);
  return where(places <= unsqueeze(places, 1), x, transpose(x));
}

Expr skewed(const Expr& x) { return x - transpose(x); }
Expr along_rows(const Expr& x) { return unsqueeze(x, -2); }
Expr along_columns(const Expr& x) { return unsqueeze(x, -1); }

/// a / b, but 0 for 0 / 0. Equal eigenvalues then do no harm to a loss that ignores their vectors.
Expr over_gap(const Expr& a, const Expr& b) { return a / where(a == 0 && b == 0, 1, b); }

/// The differences of all pairs of values. One that is only rounding counts as 0, or a gradient
/// that is not defined would come out as some finite number.
[[gnu::cold]] Expr gaps_of(const Expr& values) {
  const double rounding = type_of(values).dtype == DType::f64 ? 0x1p-49 : 0x1p-21;
  const Expr gaps = along_rows(values) - along_columns(values), sizes = rounding * abs(values);
  return where(abs(gaps) <= along_rows(sizes) + along_columns(sizes), zero_for(gaps), gaps);
}

[[gnu::cold]] Expr cholesky_slope(const Backward& b) {
  const Expr upper = transpose(b.y());
  const Expr half = solve_triangular(upper, mirrored(matmul(upper, b.dy())), {.upper = true});
  return 0.5 * solve_triangular(upper, transpose(half), {.upper = true});
}

[[gnu::cold]] Expr qr_slope(const Backward& b) {
  const Expr q = b.y(0), r = b.y(1);
  Expr inner = b.has_dy(1) ? matmul(r, transpose(b.dy(1))) : zero_for(r);
  if (b.has_dy(0)) inner = inner - matmul(transpose(b.dy(0)), q);
  const Expr outer = b.dy(0) + matmul(q, mirrored(inner));
  return transpose(solve_triangular(r, transpose(outer), {.upper = true}));
}

[[gnu::cold]] Expr eigh_slope(const Backward& b) {
  const Expr values = b.y(0), vectors = b.y(1);
  Expr left = vectors * along_rows(b.dy(0));
  if (b.has_dy(1)) {
    const Expr turns = skewed(matmul(transpose(vectors), b.dy(1)));
    left = left + matmul(vectors, over_gap(turns, 2 * gaps_of(values)));
  }
  return matmul(left, transpose(vectors));
}

[[gnu::cold]] Expr svd_slope(const Backward& b) {
  const Expr u = b.y(0), s = b.y(1), v = b.y(2);
  Expr left = u * along_rows(b.dy(1));
  if (b.has_dy(0) || b.has_dy(2)) {
    const Expr of_u = matmul(transpose(u), b.dy(0)), p = skewed(of_u),
               q = skewed(matmul(transpose(v), b.dy(2)));
    // Apart, the two terms need no squares, which could overflow.
    const Expr inner =
        over_gap(p + q, gaps_of(s)) + over_gap(p - q, along_rows(s) + along_columns(s));
    left = left + matmul(u, 0.5 * inner);
    if (b.has_dy(0) && type_of(u).shape != type_of(v).shape)
      left = left + over_gap(b.dy(0) - matmul(u, of_u), along_rows(s));
  }
  return matmul(left, transpose(v));
}

/// For matrices with no more columns than rows.
template <Expr (*slope)(const Backward&)>
constexpr Op decomposition_op(const char* name) {
  return {.name = name,
          .infer = infer_factors,
          .gradient = [](Backward& b) { b.give(0, slope(b)); },
          .lower = lower_factors,
          .batch = Batching::same_op,
          .traits = Op::cannot_loop};
}

/// The factors, in the type of x.
std::array<Expr, 3> decomposed(const Op& op, Method method, const Operand& x) {
  const auto setting = static_cast<std::int64_t>(method);
  const NodeId first = handle_of(record(op, {widened(x)}, Attributes::of(setting))).index;
  Tape& tape = Tape::of(handle_of(x), op.name, x.where);
  std::array<Expr, 3> factors;
  for (int k = 0; k < Decomposition{method}.factors(); ++k)
    factors[k] = cast(tape.expr(first + k), type_of(x).dtype);
  return factors;
}

bool is_wide(const Operand& x, const char* action) {
  floating_type(x, action);
  const Shape& shape = shape_with_axes(x, 2, action);
  return shape[-1] > shape[-2];
}

/// Golub and Pereyra's, for tall matrices. Unlike the SVD's, it holds at equal singular values.
[[gnu::cold]] Expr pinv_slope(const Expr& a, const Expr& x, const Expr& dy) {
  const Expr xt = transpose(x), dt = transpose(dy);
  const Expr outer = matmul(dt, matmul(x, xt)), inner = matmul(x, dt);
  const Expr within = inner - matmul(inner, matmul(x, a)) - matmul(dy, xt);
  return outer - matmul(a, matmul(x, outer)) + matmul(xt, within);
}

/// In f32 at least.
[[gnu::cold]] Expr wide_pinv(const Operand& matrices, const std::optional<Fixed>& rtol,
                             const char* action) {
  static constexpr Op op{
      .name = "pinv",
      .infer = [](Inference& node) { node.give(node.inputs[0].shape); },
      .gradient = [](Backward& b) { b.give(1, pinv_slope(b.x(1), b.y(), b.dy())); },
      .lower = [](Lowering& node) { node.give(node.input()); },
      .batch = Batching::same_op,
      .no_gradient = operand_bit(0),
      .traits = Op::cannot_loop};
  if (rtol && (std::isnan(*rtol) || *rtol < 0))
    fail_at(matrices.where, "{}: rtol must be at least 0, not {}", action, double{*rtol});
  if (is_wide(matrices, action))
    return transpose(wide_pinv({transpose(matrices), matrices.where}, rtol, action));
  const Expr a = widened(matrices);
  const Type& type = type_of(a);
  if (type.shape[-1] == 0) return transpose(a);
  const double rounding = 2 * traits_of(type.dtype).rounding_unit;
  const double share = rtol ? double{*rtol} : rounding * static_cast<double>(type.shape[-2]);
  const auto [u, s, vh] = svd(detach(a));
  const Expr is_zero = s <= share * slice(s, -1, 0, 1);
  const Expr inverses = where(is_zero, 0, 1 / where(is_zero, 1, s));
  return record(op, {matmul(transpose(vh) * along_rows(inverses), transpose(u)), a});
}

Expr pseudo_inverse(const Operand& matrices, const std::optional<Fixed>& rtol) {
  return cast(wide_pinv(matrices, rtol, "pinv"), type_of(matrices).dtype);
}

[[gnu::cold]] Expr least_squares(const Operand& a, const Operand& b,
                                 const std::optional<Fixed>& rtol) {
  const Expr inverted = wide_pinv(a, rtol, "lstsq");
  const DType dtype = type_of(a).dtype;
  if (type_of(b).dtype != dtype)
    fail_at(a.where, "lstsq: the operands are {} and {}; cast one", dtype, type_of(b).dtype);
  const RightSide right(a, b, true, "lstsq");
  return cast(right.restored(matmul(inverted, widened(right.columns))), dtype);
}

}  // namespace

Expr pinv(Operand matrices, const RankOptions& options) {
  return composite("pinv", pseudo_inverse, matrices, std::optional<Fixed>(options.rtol));
}

Expr lstsq(Operand a, Operand b, const RankOptions& options) {
  return composite("lstsq", least_squares, a, b, std::optional<Fixed>(options.rtol));
}

Expr cholesky(Operand matrices) {
  static constexpr Op op = decomposition_op<cholesky_slope>("cholesky");
  const Tape::Site site(matrices, op.name);
  square_shape(matrices, op.name);
  return decomposed(op, Method::cholesky, matrices)[0];
}

QrFactors qr(Operand matrices) {
  static constexpr Op op = decomposition_op<qr_slope>("qr");
  const Tape::Site site(matrices, op.name);
  if (!is_wide(matrices, op.name)) {
    const auto factors = decomposed(op, Method::qr, matrices);
    return {factors[0], factors[1]};
  }
  // Q follows from the square on the left. Adding 0 times the rest makes it NaN if that holds any.
  const Shape shape = type_of(matrices).shape;
  const Expr wide = widened(matrices), rest = slice(wide, -1, shape[-2], shape[-1]);
  const auto [q, r] = qr(slice(wide, -1, 0, shape[-2]) + sum(0 * rest, -1, {.keep_dims = true}));
  const DType dtype = type_of(matrices).dtype;
  return {cast(q, dtype), cast(concatenate({r, matmul(transpose(q), rest)}, -1), dtype)};
}

Eigensystem eigh(Operand matrices) {
  static constexpr Op op = decomposition_op<eigh_slope>("eigh");
  const Tape::Site site(matrices, op.name);
  square_shape(matrices, op.name);
  const auto factors = decomposed(op, Method::eigh, matrices);
  return {factors[0], factors[1]};
}

SvdFactors svd(Operand matrices) {
  static constexpr Op op = decomposition_op<svd_slope>("svd");
  const Tape::Site site(matrices, op.name);
  const bool turns = is_wide(matrices, op.name);
  const auto [u, s, v] = decomposed(op, Method::svd, turns ? transpose(matrices) : Expr(matrices));
  return {turns ? v : u, s, transpose(turns ? u : v)};
}

}  // namespace ebb
