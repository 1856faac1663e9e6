// The checks that every row of the table of op cases goes through.
#include <fmt/core.h>

#include <numeric>
#include <random>
#include <set>

#include "tools/op_table/table.h"

namespace ebb::test {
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
  RowChecker(const Context& context, const Row& row, std::vector<std::string>& faults)
      : context_(context),
        row_(row),
        faults_(faults),
        arrays_(draw(row.inputs)),
        expected_(row.reference(arrays_)) {}

  void run() {
    if (context_.device().is_gpu()) {
      const Context cpu({.device = "cpu", .threads = 1});
      RowChecker reference(cpu, row_, faults_);
      reference.check_floats(DType::f64, true, Layout::dense);
      gradients_ = reference.gradients_;
    }
    for (const bool plain : {false, true}) {
      for (const DType dtype : {DType::f64, DType::f32, DType::bf16, DType::f16}) {
        check_floats(dtype, plain, Layout::dense);
      }
      for (const Layout layout : {Layout::transposed, Layout::sliced, Layout::channels_last}) {
        check_floats(DType::f32, plain, layout);
      }
    }
    if (row_.traits.any_type) {
      for (const DType dtype : {DType::i64, DType::i32, DType::u8, DType::i8, DType::boolean}) {
        for (const Layout layout : {Layout::dense, Layout::transposed, Layout::sliced}) {
          check_integers(dtype, layout);
        }
      }
    }
    check_derivatives();
  }

 private:
  static std::string setting_name(DType dtype, Layout layout) {
    return fmt::format("{}, {}", to_string(dtype), layout_names[static_cast<std::size_t>(layout)]);
  }

  void note(const std::string& setting, const std::string& fault) const {
    if (!fault.empty()) faults_.push_back(setting + ": " + fault);
  }

  void check_value(const std::string& setting, const Expr& y, DType dtype, const Array& expected,
                   double allowed) const {
    if (y.shape() != expected.shape || y.dtype() != dtype) {
      note(setting, fmt::format("the result is {} {}, not {} {}", to_string(y.dtype()),
                                to_string(y.shape()), to_string(dtype), to_string(expected.shape)));
    }
    note(setting + ", value", difference(numbers(y), expected.values, allowed));
  }

  /// The first gradients, which are the CPU's in f64, serve for all later calls.
  void check_floats(DType dtype, bool plain, Layout layout) {
    const std::string setting = setting_name(dtype, layout) + (plain ? ", no passes" : "");
    const Case operands(context_, row_, arrays_, layout, dtype == DType::f64 ? dtype : DType::f32);
    Graph graph(context_, {.precision = dtype, .passes = plain ? Passes::none() : Passes{}});
    const Expr y = operands.result(graph);
    check_value(setting, y, row_.traits.gives.value_or(dtype), expected_, tolerance(dtype));

    // Recorded afresh, so that the value is free to fuse with its gradient.
    graph.clear();
    graph.backward(weighted_sum(graph, cast(operands.result(graph), dtype)));
    const std::vector<Array> gradients = operands.take_gradients();
    if (gradients_.empty()) gradients_ = gradients;
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      Numbers expected = stored(gradients_[i], layout, 0).values;
      if (row_.traits.smooth == Smooth::flat) expected.assign(expected.size(), 0);
      note(fmt::format("{}, gradient {}", setting, i),
           difference(gradients[i].values, expected, 4 * tolerance(dtype)));
    }
  }

  void check_integers(DType dtype, Layout layout) const {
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
    check_value(setting_name(dtype, layout), row_.expression(xs), dtype, row_.reference(arrays), 0);
  }

  void check_derivatives() const {
    const Smooth smooth = row_.traits.smooth;
    const bool has_elements =
        std::ranges::any_of(gradients_, [](const Array& a) { return !a.values.empty(); });
    if (smooth == Smooth::flat || !has_elements) return;
    const Case operands(context_, row_, arrays_, Layout::dense, DType::f64);
    const auto check = [&](const std::string& order, const std::function<Expr(Graph&)>& loss) {
      const GradientReport report =
          check_gradients(operands.model(), loss,
                          {.max_elements = context_.device().is_gpu() ? 8 : 32,
                           .relative_tolerance = 1e-5,
                           .inputs = false,
                           .hold_cuts = false});
      // A row is chosen to be smooth, so a kink must not excuse it.
      const bool has_kinks = std::ranges::any_of(report.entries, &GradientReport::Entry::kinks);
      if (!report.passed() || has_kinks) note(order + " derivatives", '\n' + report.table());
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
  }

  const Context& context_;
  const Row& row_;
  std::vector<std::string>& faults_;
  std::vector<Array> arrays_;
  Array expected_;
  std::vector<Array> gradients_;
};

}  // namespace

std::vector<Array> draw(const std::vector<Input>& inputs) {
  std::mt19937 random(1);
  std::set<double> used{0};
  std::vector<Array> arrays;
  for (const Input& input : inputs) {
    Array& array = arrays.emplace_back(Array{input.shape, input.values});
    const auto steps = static_cast<std::size_t>((input.high - input.low) * 128);
    while (std::ssize(array.values) < input.shape.size()) {
      if (used.size() >= steps) throw Error("the row has more elements than distinct values");
      const double value = input.low + static_cast<double>(random() % steps) / 128;
      if (used.insert(value).second) array.values.push_back(value);
    }
  }
  return arrays;
}

Expr weighted_sum(Graph& graph, const Expr& y) {
  Numbers weights(y.shape().size());
  for (std::size_t i = 0; i < weights.size(); ++i) {
    weights[i] = static_cast<double>(i * 37 % 61) / 32 - 0.703125;
  }
  return sum(y * graph.input(y.shape(), weights));
}

std::vector<std::string> check_row(const Context& context, const Row& row) {
  std::vector<std::string> faults;
  try {
    RowChecker(context, row, faults).run();
  } catch (const std::exception& error) {
    faults.emplace_back(error.what());
  }
  return faults;
}

}  // namespace ebb::test
