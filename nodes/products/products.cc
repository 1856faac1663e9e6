// Matrix products.
#include <ebb/products.h>

#include <algorithm>

#include "devices/base/rounding.h"
#include "devices/primitives/backend.h"
#include "framework/ir/decoding.h"
#include "nodes/products/ragged_product.h"
#include "nodes/rules/composing.h"

namespace ebb {

using namespace detail;

namespace {

/// [..., n] as [rows, n].
Shape as_rows(const Shape& shape) { return {leading_axes(shape, 1).size(), shape[-1]}; }
/// A vector as a matrix: one row on the left of a product, one column on the right.
Shape as_left(const Shape& shape) { return shape.rank() == 1 ? Shape{1, shape[0]} : shape; }
Shape as_right(const Shape& shape) { return shape.rank() == 1 ? Shape{shape[0], 1} : shape; }

/// How a [batch, rows, columns] view is stored, if a product can read it in place.
std::optional<Product::Matrix> as_matrix(const View& view) {
  if (view.is_constant()) return {};
  for (int line = 1; line <= 2; ++line) {
    const int along = 3 - line;
    const std::int64_t pitch = view.shape[line] == 1 ? view.shape[along] : view.stride(line);
    if ((view.shape[along] == 1 || view.stride(along) == 1) && pitch >= view.shape[along]) {
      return Product::Matrix{line == 2, pitch, view.stride(0)};
    }
  }
  return {};
}

/// Pads the sizes that are the length of a matrix's lines, if the device gains from that.
void pad_product(Lowering& node, Product& product, View& a, View& b) {
  const std::int64_t granule = node.backend().granule(product);
  // A loop divides `m` into its rows.
  if (granule == 1 || product.batch > 1 ||
      (product.a.transposed && product.m % granule != 0 && node.may_loop()))
    return;
  product.n = round_up(product.n, granule);
  if (product.a.transposed) product.m = round_up(product.m, granule);
  if (!product.a.transposed || product.b.transposed) product.k = round_up(product.k, granule);
  const auto pad = [&](View& view, Product::Matrix& matrix, std::int64_t rows,
                       std::int64_t columns) {
    if (view.shape == Shape{1, rows, columns} && matrix.pitch % granule == 0) return;
    view = matrix.transposed ? swap_axes(node.padded(swap_axes(view, 1, 2), columns, rows), 1, 2)
                             : node.padded(view, rows, columns);
    matrix = {matrix.transposed, matrix.transposed ? rows : columns, 0};
  };
  pad(a, product.a, product.m, product.k);
  pad(b, product.b, product.k, product.n);
}

View plus_bias(Lowering& node, const View& y, const View* bias) {
  return bias ? node.program(std::array{y, *bias}, [](const Scalar* x) { return x[0] + x[1]; }) : y;
}

/// The product of [batch, m, k] and [batch, k, n], plus any bias, in the node's shape.
View multiply_views(Lowering& node, View a, View b, const View* bias = nullptr) {
  const Shape own{a.shape[0], a.shape[1], b.shape[2]};
  const auto prepare = [&](View& view) {
    if (const auto matrix = as_matrix(view)) return *matrix;
    view = node.dense(view);
    return Product::Matrix{false, view.shape[2], view.stride(0)};
  };
  Product product{a.dtype, own[0], own[1], own[2], a.shape[2], prepare(a), prepare(b), {}};
  pad_product(node, product, a, b);
  product.c = {false, product.n, product.m * product.n};
  product.aligned = a.is_aligned() && b.is_aligned();
  const Shape all{product.batch, product.m, product.n};
  const View c = node.allocate(all == own ? node.type().shape : all, a.dtype);
  Product biased = product;
  biased.biased = true;
  const bool adds_bias = bias && product.k > 0 && node.offers(biased);
  if (adds_bias) {
    const View terms = product.n == own[2]
                           ? node.dense(*bias)
                           : node.padded(broadcast(*bias, {1, 1, own[2]}), 1, product.n);
    node.call(biased, {a, b, terms}, c);
  } else {
    node.call(product, {a, b}, c);
  }
  const View y =
      all == own ? c
                 : node.reshape(narrow(narrow(c, 1, 0, own[1]), 2, 0, own[2]), node.type().shape);
  return adds_bias ? y : plus_bias(node, y, bias);
}

void infer_matmul(Inference& node) {
  node.require_floating();
  const Shape &a = node.inputs[0].shape, &b = node.inputs[1].shape;
  if (a.rank() == 0 || b.rank() == 0) {
    fail("cannot multiply {} by {}: for a scalar, use operator*", a, b);
  }
  if (a[-1] != as_right(b)[-2]) {
    fail("cannot multiply {} by {}: the inner sizes {} and {} differ", a, b, a[-1],
         as_right(b)[-2]);
  }
  std::optional<Shape> shape = broadcast_shapes(leading_axes(a, 2), leading_axes(b, 2));
  if (!shape) fail("cannot multiply {} by {}: the leading axes do not broadcast", a, b);
  if (a.rank() > 1) shape->push_back(a[-2]);
  if (b.rank() > 1) shape->push_back(b[-1]);
  node.give(*shape);
}

Shape batch_of(const Shape& a, const Shape& b) {
  return broadcast_shapes(leading_axes(a, 2), leading_axes(b, 2)).value_or(Shape{});
}

void lower_matmul(Lowering& node) {
  const View a = node.reshape(node.input(0), as_left(node.input(0).shape));
  const View b = node.reshape(node.input(1), as_right(node.input(1).shape));
  if (b.shape.rank() == 2) {
    return node.give(multiply_views(node, node.reshape(a, joined({1}, as_rows(a.shape))),
                                    broadcast(b, joined({1}, b.shape))));
  }
  const Shape batch = batch_of(a.shape, b.shape);
  const auto batched = [&](const View& view) {
    const Shape matrix{view.shape[-2], view.shape[-1]};
    return node.reshape(broadcast(view, joined(batch, matrix)), joined({batch.size()}, matrix));
  };
  node.give(multiply_views(node, batched(a), batched(b)));
}

/// The terms transpose(a) b of a weight's gradient, from all its uses. With their rows joined they
/// are one product, which passes over the gradient once and runs at full speed.
class ProductTerms : public DeferredTerms {
 public:
  static constexpr std::size_t slot = 1;

  /// False if the waiting terms should be added before that one. Many rows are not worth copying,
  /// as they run at full speed by themselves.
  bool would_join(const Expr& a) const {
    const std::int64_t many = a.device().is_gpu() ? 4096 : 192;
    return left_.empty() || std::max(type_of(a).shape[0], type_of(left_[0]).shape[0]) < many;
  }
  /// Whether so much is waiting that it should be added now, to free its memory.
  bool add(const Expr& a, const Expr& b) {
    left_.push_back(a);
    right_.push_back(b);
    bytes_ += type_of(a).bytes() + type_of(b).bytes();
    // A CPU gains little more once the factors outweigh the gradient.
    const auto gradient = static_cast<std::size_t>(type_of(a).shape[1] * type_of(b).shape[1]) *
                          size_of(type_of(a).dtype);
    return bytes_ >
           (a.device().is_gpu() ? most_bytes : std::min(8 * gradient + (1 << 18), most_bytes));
  }
  Expr take() {
    const auto all = [](const List<Expr>& parts) {
      return parts.size() == 1 ? parts[0] : concatenate(parts);
    };
    Expr sum = matmul(transpose(all(left_)), all(right_));
    *this = {};
    return sum;
  }
  NodeId total(TypeId /*type*/) override {
    return left_.empty() ? no_node : handle_of(take()).index;
  }

 private:
  static constexpr std::size_t most_bytes = 16 << 20;
  List<Expr> left_, right_;
  std::size_t bytes_ = 0;
};

/// Those from the last few rows of batches, which would not be worth joining with the rest.
struct TailTerms final : ProductTerms {
  static constexpr std::size_t slot = 3;
};

/// Gives transpose(a) b to a matrix.
template <class Terms = ProductTerms>
void give_product(Backward& node, std::size_t i, const Expr& a, const Expr& b) {
  ProductTerms& terms = node.deferred<Terms>(handle_of(node.x(i)).index);
  if (!terms.would_join(a)) node.give(i, terms.take());
  if (terms.add(a, b) || !node.may_defer()) node.give(i, terms.take());
}

void matmul_gradient(Backward& node) {
  Shape left = as_left(node.x_type(0).shape);
  const Shape right = as_right(node.x_type(1).shape);
  // With one matrix on the right, its gradient is one product over all rows on the left.
  if (right.rank() == 2) left = as_rows(left);
  const Expr dy = reshape(node.dy(), joined(batch_of(left, right), {left[-2], right[-1]}));
  if (node.wants(0) && node.x_type(0).shape.rank() == 2 && node.x_type(1).shape.rank() == 1) {
    give_product(node, 0, transpose(dy), unsqueeze(node.x(1), 0));
  } else if (node.wants(0)) {
    const Expr da = matmul(dy, transpose(reshape(node.x(1), right)));
    node.give(0, reshape(sum_to(da, left), node.x_type(0).shape));
  }
  if (node.wants(1) && node.x_type(1).shape.rank() == 2) {
    give_product(node, 1, reshape(node.x(0), left), dy);
  } else if (node.wants(1)) {
    const Expr db = matmul(transpose(reshape(node.x(0), left)), dy);
    node.give(1, reshape(sum_to(db, right), node.x_type(1).shape));
  }
}

/// [rows, ..., m, k] times [..., k, n]. The rows join m, so that b is not copied for each.
Expr rows_times_shared(const Expr& a, const Expr& b) {
  const Shape& shape = type_of(a).shape;
  const int rank = shape.rank();
  const Expr y = matmul(
      reshape(move_axis(a, 0, rank - 3), joined(axes_between(shape, 1, rank - 2), {-1, shape[-1]})),
      b);
  const Shape& product = type_of(y).shape;
  return move_axis(reshape(y, joined(leading_axes(product, 2), {shape[0], shape[-2], product[-1]})),
                   rank - 3, 0);
}

/// A shared matrix stays one matrix, on the right, so that the batch is one product.
void batch_matmul(Batching& node) {
  node.guard_factors();
  const Shape left = as_left(node.x_shape(0)), right = as_right(node.x_shape(1));
  const auto matrices = [&](std::size_t i, const Shape& shape) {
    return reshape(node.x(i), node.is_batched(i) ? with_rows(node.rows(), shape) : shape);
  };
  const Shape lead = leading_axes(node.x_shape(node.is_batched(0) ? 1 : 0), 2);
  Expr y;
  if (!node.is_batched(0) && right.rank() == 2) {
    const Expr a = reshape(node.x(0), as_rows(left));
    y = node.x_shape(1).rank() == 1 ? linear(node.x(1), a)
                                    : transpose(linear(transpose(node.x(1)), a));
  } else if (!node.is_batched(1) && left.rank() == 2 && right.rank() > 2) {
    const Expr rows = linear(matrices(0, left), reshape(transpose(node.x(1)), {-1, right[-2]}));
    y = transpose(reshape(rows, {node.rows(), left[0], lead.size(), right[-1]}), 1, 2);
  } else if (node.is_batched(0) != node.is_batched(1) && lead.size() > 1 &&
             !node.routes().in_recurrence) {
    const bool on_left = node.is_batched(0);
    const Expr own = align_rows(matrices(on_left ? 0 : 1, on_left ? left : right),
                                std::max(left.rank(), right.rank()));
    y = on_left ? rows_times_shared(own, node.x(1))
                : transpose(rows_times_shared(transpose(own), transpose(node.x(0))));
  } else {
    const auto operand = [&](std::size_t i, const Shape& shape) {
      const Expr x = matrices(i, shape);
      return node.is_batched(i) ? align_rows(x, std::max(left.rank(), right.rank())) : x;
    };
    y = matmul(operand(0, left), operand(1, right));
  }
  node.give(reshape(y, with_rows(node.rows(), node.y_shape())));
}

/// Nothing unless the weight is coded. Only then has the op attributes.
std::optional<CodedRow> coded_row_of(Attributes attributes) {
  if (attributes.size() == 0) return {};
  return attributes.as<CodedSettings>().row();
}

void infer_linear(Inference& node) {
  if (const std::optional<CodedRow> coded = coded_row_of(node.attributes)) {
    node.inputs[1].shape[1] = coded->columns;
    node.inputs[1].dtype = node.inputs[0].dtype;
  }
  node.require_floating();
  const Shape &x = node.inputs[0].shape, &weight = node.inputs[1].shape;
  if (weight.rank() != 2) fail("the weight must be [outputs, inputs], not {}", weight);
  if (x.rank() == 0 || x[-1] != weight[1]) {
    fail("the weight {} takes {} inputs, but the operand is {}", weight, weight[1], x);
  }
  if (node.inputs.size() > 2 && node.inputs[2].shape != Shape{weight[0]}) {
    fail("the weight {} needs a bias [{}], not {}", weight, weight[0], node.inputs[2].shape);
  }
  node.give(joined(leading_axes(x, 1), {weight[0]}));
}

/// Nothing unless the device has a product that reads the weight as it is.
std::optional<View> multiply_coded(Lowering& node, const View& x, const View& weight,
                                   const CodedRow& row) {
  for (const DType dtype : {x.dtype, compute_type(x.dtype)}) {
    const CodedProduct product{dtype, row, x.shape[1], weight.shape[0]};
    if (!node.offers(product)) {
      // A product in 16 bits is quicker than one that widens its operand.
      if (weight.dtype == dtype && node.offers(Product{.dtype = dtype, .a = {}, .b = {}, .c = {}}))
        break;
      continue;
    }
    const View y = node.allocate(node.type().shape, dtype);
    node.call(product, {node.dense(x, dtype), node.dense(weight)}, y);
    return y;
  }
  return {};
}

void lower_linear(Lowering& node) {
  const View x = node.reshape(node.input(0), joined({1}, as_rows(node.input(0).shape)));
  const View* const bias = node.inputs() > 2 ? &node.input(2) : nullptr;
  View weight = node.input(1);
  std::optional<CodedRow> coded = coded_row_of(node.attributes());
  if (!coded && is_low_precision(weight.dtype) && is_dense(weight) && weight.is_aligned())
    coded = {coding_of(weight.dtype), weight.shape[1]};
  if (const auto y = coded ? multiply_coded(node, x, weight, *coded) : std::nullopt)
    return node.give(plus_bias(node, *y, bias));
  if (coded && weight.dtype != x.dtype) weight = lower_decoding(node, weight, *coded, x.dtype);
  weight = swap_axes(weight, 0, 1);
  node.give(multiply_views(node, x, broadcast(weight, joined({1}, weight.shape)), bias));
}

void linear_gradient(Backward& node) {
  const Expr dy = node.dy();
  if (node.inputs() > 2 && node.wants(2)) node.give(2, sum_to(dy, node.x_type(2).shape));
  const std::optional<CodedRow> coded = coded_row_of(node.attributes());
  if (!coded && node.wants(1)) {
    const Expr x = reshape(node.x(0), as_rows(node.x_type(0).shape));
    give_product(node, 1, reshape(dy, as_rows(type_of(dy).shape)), x);
  }
  if (node.wants(0))
    node.give(0, matmul(dy, coded ? decoded(node.x(1), *coded, node.x_type().dtype) : node.x(1)));
}

/// Only the last few rows may be padding, so only those are masked.
void padded_linear_gradient(Backward& node) {
  const BatchRows& batch = *static_cast<const BatchRows*>(node.payload());
  const std::int64_t all = batch.rows.all, real = batch.rows.real;
  const std::int64_t sure = std::min(batch.owner->sure_rows(all), real);
  const auto matrix = [](const Expr& x) { return reshape(x, as_rows(type_of(x).shape)); };
  const auto head = [&](const Expr& x) { return matrix(slice(x, 0, 0, sure)); };
  const auto tail = [&](const Expr& x) {
    return matrix(zero_padding(*batch.owner, slice(x, 0, sure, all), real - sure));
  };
  const Expr dy = node.dy(), first = head(dy), last = tail(dy);
  for (const Expr& part : {first, last}) {
    if (node.inputs() > 2 && node.wants(2)) node.give(2, sum_to(part, node.x_type(2).shape));
  }
  if (node.wants(1)) {
    give_product(node, 1, first, head(node.x(0)));
    give_product<TailTerms>(node, 1, last, tail(node.x(0)));
  }
  if (node.wants(0)) node.give(0, matmul(dy, node.x(1)));
}

/// A CPU pays for each pass that masks a whole batch, and a GPU for each further kernel.
bool batch_padded_linear(Batching& node) {
  static constexpr Op op{"linear", infer_linear, padded_linear_gradient, lower_linear};
  if (!node.is_exposed(1) || (node.inputs() > 2 && node.is_batched(2)) ||
      node.unguarded(1).device().is_gpu())
    return false;
  const Expr x = node.batched(0), weight = node.unguarded(1);
  const Expr y =
      node.inputs() > 2 ? record(op, {x, weight, node.unguarded(2)}) : record(op, {x, weight});
  node.routes().attach(handle_of(y).index, node.row_count());
  node.give(y);
  return true;
}

void batch_linear(Batching& node) {
  if (batch_padded_linear(node)) return;
  node.guard_factors();
  const Expr x = node.batched(0);
  if (node.inputs() > 2 && !node.is_batched(2))
    return node.give(record(node.op(), {x, node.x(1), node.x(2)}, node.attributes()));
  const Expr y = record(node.op(), {x, node.x(1)}, node.attributes());
  node.give(node.inputs() > 2 ? y + broadcasting_operand(node, 2) : y);
}

constexpr Op linear_op{.name = "linear",
                       .infer = infer_linear,
                       .gradient = linear_gradient,
                       .lower = lower_linear,
                       .batch = batch_linear,
                       .shared_operands = operand_bit(1),
                       .pack = Packing::by_rows};

}  // namespace

Expr matmul(Operand a, Operand b) {
  static constexpr Op op{.name = "matmul",
                         .infer = infer_matmul,
                         .gradient = matmul_gradient,
                         .lower = lower_matmul,
                         .batch = batch_matmul,
                         .traits = Op::multiplies,
                         .pack = pack_matmul};
  return record(op, {a, b});
}

Expr detail::coded_linear(const Operand& x, const Expr& weight, const CodedRow& row,
                          const std::optional<Expr>& bias) {
  const CodedSettings settings(row);
  return bias ? record(linear_op, {x, weight, *bias}, Attributes::of(settings))
              : record(linear_op, {x, weight}, Attributes::of(settings));
}

Expr linear(Operand x, Operand weight) { return record(linear_op, {x, weight}); }
Expr linear(Operand x, Operand weight, Operand bias) {
  return record(linear_op, {x, weight, bias});
}

}  // namespace ebb
