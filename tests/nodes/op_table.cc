// The checks that every row of the table of op cases goes through.
#include "tests/nodes/op_table.h"

#include <numeric>
#include <random>
#include <set>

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

namespace {

enum class Layout : std::uint8_t { dense, transposed, sliced, channels_last };
constexpr std::array layout_names{"dense", "transposed", "sliced", "channels last"};

/// A few units in the last place of each type.
double tolerance(DType dtype) {
  switch (dtype) {
    case DType::f64: return 1e-13;
    case DType::f32: return 4e-6;
    case DType::f16: return 0x1p-9;
    default: return 0x1p-6;
  }
}

std::vector<Array> draw(const std::vector<Input>& inputs) {
  std::mt19937 random(1);
  std::set<double> used{0};
  std::vector<Array> arrays;
  for (const Input& input : inputs) {
    Array& array = arrays.emplace_back(Array{input.shape, input.values});
    const auto steps = static_cast<std::size_t>((input.high - input.low) * 128);
    while (std::ssize(array.values) < input.shape.size()) {
      REQUIRE(used.size() < steps);
      const double value = input.low + static_cast<double>(random() % steps) / 128;
      if (used.insert(value).second) array.values.push_back(value);
    }
  }
  return arrays;
}

Index reversed_axes(const Shape& shape) {
  Index order(shape.rank());
  std::iota(order.rbegin(), order.rend(), 0);
  return order;
}

/// What must be in memory for view() to show `array`. Cells outside the view hold `filler`.
Array stored(const Array& array, Layout layout, double filler) {
  if (layout == Layout::transposed) return naive::permute(array, reversed_axes(array.shape));
  if (layout != Layout::sliced || array.shape.rank() == 0) return array;
  Shape column = array.shape;
  column[-1] = 1;
  const Array edge = naive::broadcast({{}, {filler}}, column);
  return naive::concatenate({edge, array, edge, edge}, column.rank() - 1);
}

bool is_image(const Shape& shape) {
  return (shape.rank() == 3 || shape.rank() == 4) && shape.size() > 0 && shape[-3] > 1 &&
         shape[-2] * shape[-1] > 1;
}

Expr view(Graph& graph, const Expr& x, Layout layout) {
  const Shape shape = x.shape();
  if (layout == Layout::transposed) return permute(x, reversed_axes(shape));
  if (layout == Layout::sliced && shape.rank() > 0) return slice(x, -1, 1, -2);
  if (layout != Layout::channels_last || !is_image(shape) || !is_floating(x.dtype())) return x;
  const Array identity = naive::tabulate({shape[-3], shape[-3], 1, 1},
                                         [](const Index& i) { return i[0] == i[1] ? 1.0 : 0.0; });
  return conv2d(x, graph.input(identity.shape, identity.values));
}

/// A sum with unequal weights, so that a gradient in the wrong place shows.
Expr weighted_sum(Graph& graph, const Expr& y) {
  Numbers weights(y.shape().size());
  for (std::size_t i = 0; i < weights.size(); ++i) {
    weights[i] = static_cast<double>(i * 37 % 61) / 32 - 0.703125;
  }
  return sum(y * graph.input(y.shape(), weights));
}

/// A row's operands in one layout. The floating ones are parameters.
class Case {
 public:
  Case(const Context& context, const Row& row, Arrays arrays, Layout layout, DType dtype)
      : row_(row), layout_(layout), model_(context, {.dtype = dtype}) {
    for (std::size_t i = 0; i < arrays.size(); ++i) {
      const bool floating = is_floating(row.inputs[i].dtype);
      const Array& array =
          arrays_.emplace_back(stored(arrays[i], layout, floating ? not_a_number : 0));
      if (!floating) continue;
      model_.add(std::to_string(i), array.shape, init::constant(0)).set(array.values);
    }
  }

  const Model& model() const { return model_; }

  std::vector<Expr> operands(Graph& graph) const {
    std::vector<Expr> xs;
    for (std::size_t i = 0; i < arrays_.size(); ++i) {
      const DType dtype = row_.inputs[i].dtype;
      const Expr x = is_floating(dtype)
                         ? graph.parameter(model_.parameter(std::to_string(i)))
                         : graph.input(arrays_[i].shape, arrays_[i].values, {.dtype = dtype});
      xs.push_back(view(graph, x, layout_));
    }
    return xs;
  }

  Expr result(Graph& graph) const { return row_.expression(operands(graph)); }

  /// Zeroes them too.
  std::vector<Array> take_gradients() const {
    std::vector<Array> gradients;
    for (const Parameter& parameter : model_.parameters()) {
      gradients.push_back({parameter.shape(), numbers(parameter.gradient())});
    }
    SGD(model_).zero_grad();
    return gradients;
  }

 private:
  const Row& row_;
  Layout layout_;
  Model model_;
  std::vector<Array> arrays_;
};

class RowChecker {
 public:
  RowChecker(const Context& context, const Row& row)
      : context_(context),
        row_(row),
        arrays_(draw(row.inputs)),
        expected_(row.reference(arrays_)) {}

  void run() {
    for (const bool plain : {false, true}) {
      INFO("passes: ", std::string(plain ? "none" : "all"));
      const Passes passes = plain ? Passes::none() : Passes{};
      for (const DType dtype : {DType::f64, DType::f32, DType::bf16, DType::f16}) {
        check_floats(dtype, passes, Layout::dense);
      }
      for (const Layout layout : {Layout::transposed, Layout::sliced, Layout::channels_last}) {
        check_floats(DType::f32, passes, layout);
      }
    }
    if (row_.traits.any_type) {
      for (const DType dtype : {DType::i64, DType::i32, DType::u8, DType::boolean}) {
        for (const Layout layout : {Layout::dense, Layout::transposed, Layout::sliced}) {
          check_integers(dtype, layout);
        }
      }
    }
    check_derivatives();
  }

 private:
  /// The first call's gradients, which finite differences vouch for, serve for all later ones.
  void check_floats(DType dtype, const Passes& passes, Layout layout) {
    INFO(to_string(dtype), ", ", std::string(layout_names[static_cast<std::size_t>(layout)]));
    const Case operands(context_, row_, arrays_, layout, dtype == DType::f64 ? dtype : DType::f32);
    Graph graph(context_, {.precision = dtype, .passes = passes});
    const Expr y = operands.result(graph);
    CHECK(y.shape() == expected_.shape);
    CHECK(to_string(y.dtype()) == to_string(row_.traits.gives.value_or(dtype)));
    check_close(numbers(y), expected_.values, tolerance(dtype));

    // Recorded afresh, so that the value is free to fuse with its gradient.
    graph.clear();
    graph.backward(weighted_sum(graph, cast(operands.result(graph), dtype)));
    const std::vector<Array> gradients = operands.take_gradients();
    if (gradients_.empty()) gradients_ = gradients;
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      INFO("gradient ", i);
      Numbers expected = stored(gradients_[i], layout, 0).values;
      if (row_.traits.smooth == Smooth::flat) expected.assign(expected.size(), 0);
      check_close(gradients[i].values, expected, 4 * tolerance(dtype));
    }
  }

  void check_integers(DType dtype, Layout layout) const {
    INFO(to_string(dtype), ", ", std::string(layout_names[static_cast<std::size_t>(layout)]));
    // The wide ones have more digits than an f32 can carry.
    const double scale = dtype == DType::i64 ? 0x1p44 + 1 : dtype == DType::i32 ? 0x1p22 + 1 : 0.5;
    Graph graph(context_);
    std::vector<Array> arrays = arrays_;
    std::vector<Expr> xs;
    for (Array& array : arrays) {
      for (double& value : array.values) {
        if (dtype == DType::boolean) value = value > 0 ? 1 : 0;
        if (dtype == DType::u8) value += 2;
        if (dtype != DType::boolean) value = std::floor(value * 128 * scale);
      }
      const Array memory = stored(array, layout, 0);
      xs.push_back(view(graph, graph.input(memory.shape, memory.values, {.dtype = dtype}), layout));
    }
    const Expr y = row_.expression(xs);
    CHECK(to_string(y.dtype()) == to_string(dtype));
    check_close(numbers(y), row_.reference(arrays).values);
  }

  void check_derivatives() const {
    const Smooth smooth = row_.traits.smooth;
    const bool has_elements =
        std::ranges::any_of(gradients_, [](const Array& a) { return !a.values.empty(); });
    if (smooth == Smooth::flat || !has_elements) return;
    const Case operands(context_, row_, arrays_, Layout::dense, DType::f64);
    const auto check = [&](const std::string& order, const std::function<Expr(Graph&)>& loss) {
      const GradientReport report = check_gradients(
          operands.model(), loss, {.max_elements = context_.device().is_gpu() ? 8 : 64});
      CHECK_MESSAGE(report.passed(), order, " derivatives:\n", report);
    };
    check("first", [&](Graph& graph) { return weighted_sum(graph, operands.result(graph)); });

    // Through sin, so that the gradient that reaches the op depends on its operands too.
    const auto of_gradients = [&](Graph& graph) {
      std::vector<Expr> xs = operands.operands(graph), terms;
      const Expr loss = weighted_sum(graph, sin(row_.expression(xs)));
      std::erase_if(xs, [](const Expr& x) { return !is_floating(x.dtype()); });
      for (const Expr& slope : grad(loss, xs)) terms.push_back(weighted_sum(graph, slope));
      return sum(terms);
    };
    if (smooth == Smooth::twice) check("second", of_gradients);
    if (smooth == Smooth::refuses_second) {
      CHECK_ERROR(check("second", of_gradients), "cannot be differentiated again");
    }
  }

  const Context& context_;
  const Row& row_;
  std::vector<Array> arrays_;
  Array expected_;
  std::vector<Array> gradients_;
};

}  // namespace

void check_rows(const std::string& device, const std::vector<Row>& rows) {
  const Context context = exact_context(device);
  for (const Row& row : rows) {
    std::string title = row.name;
    for (const Input& input : row.inputs) title += ' ' + to_string(input.shape);
    INFO("row: ", title);
    CHECK_NOTHROW(RowChecker(context, row).run());
  }
}

}  // namespace ebb::test
