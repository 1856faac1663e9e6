// Every row of the table of op cases, batched and in recurrences, against the reference executor.
#include "tests/framework/training/checks.h"
#include "tools/op_table/table.h"

namespace ebb::test {
namespace {

/// Numbers between `low` and `high` that differ, and that are not 0.
Numbers spread_out(std::int64_t count, double low, double high, std::size_t twist) {
  Numbers values(static_cast<std::size_t>(count));
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double fraction = std::fmod(0.3 + 0.618034 * static_cast<double>(i + 17 * twist), 1.0);
    values[i] = low + (high - low) * fraction;
  }
  return values;
}

/// Samples of several lengths, whose state shrinks the row's first `varied` operands a little.
class RowRecurrence {
 public:
  RowRecurrence(const Context& context, const Row& row, std::size_t varied)
      : context_(context),
        row_(row),
        varied_(varied),
        model_(context, {.dtype = DType::f64}),
        mix_(model_.scope("mix"), 1, 1) {
    for (const Input& input : row.inputs) {
      const std::size_t i = values_.size();
      values_.push_back(!input.values.empty()
                            ? input.values
                            : spread_out(input.shape.size(), input.low, input.high, i));
      if (!is_floating(input.dtype)) continue;
      model_.add(std::to_string(i), input.shape, init::constant(0)).set(values_[i]);
    }
  }

  /// The final states, and then each parameter's gradient.
  Numbers run(const Passes& passes, bool as_cell) const {
    Graph graph(context_, {.precision = DType::f64, .passes = passes});
    std::vector<Expr> operands, finals;
    for (std::size_t i = 0; i < values_.size(); ++i) {
      const Input& input = row_.inputs[i];
      operands.push_back(is_floating(input.dtype)
                             ? graph.parameter(model_.parameter(std::to_string(i)))
                             : graph.input(input.shape, values_[i], {.dtype = input.dtype}));
    }
    const Shape shape = row_.expression(operands).shape();
    const Expr weights = graph.input(shape, spread_out(shape.size(), -0.1, 0.1, 0));
    const auto traced =
        cell([&](const Expr& h, const Expr& w, const auto&... xs) { return step(h, w, {xs...}); });
    for (const int length : {4, 2, 4}) {
      Expr h = graph.input({1}, {static_cast<double>(finals.size())});
      for (int t = 0; t < length; ++t) {
        const std::vector<Expr>& x = operands;
        h = !as_cell || x.empty() || x.size() > 3 ? step(h, weights, x)
            : x.size() == 1                       ? traced(h, weights, x[0])
            : x.size() == 2                       ? traced(h, weights, x[0], x[1])
                                                  : traced(h, weights, x[0], x[1], x[2]);
      }
      finals.push_back(h);
    }
    const Expr all = stack(finals);
    graph.keep(all);
    graph.backward(sum(all));
    Numbers results = numbers(all);
    for (const Parameter& parameter : model_.parameters()) {
      for (const double x : numbers(parameter.gradient())) results.push_back(x);
    }
    SGD(model_).zero_grad();
    return results;
  }

 private:
  Expr step(const Expr& h, const Expr& weights, std::vector<Expr> operands) const {
    const Expr factor = 1 - sum(sigmoid(mix_(h))) * 0.05;
    for (std::size_t i = 0; i < operands.size() && i < varied_; ++i) {
      if (is_floating(operands[i].dtype())) operands[i] = operands[i] * factor;
    }
    return h * factor + tanh(sum(cast(row_.expression(operands), DType::f64) * weights));
  }

  const Context& context_;
  const Row& row_;
  std::size_t varied_;
  Model model_;
  Linear mix_;
  std::vector<Numbers> values_;
};

void check_in_recurrence(const Context& context, const Row& row, std::size_t varied) {
  INFO(row.title(), ", varying ", varied);
  const RowRecurrence recurrence(context, row, varied);
  const Numbers expected = recurrence.run(Passes::none(), false);
  CHECK(difference(recurrence.run({}, false), expected, 1e-9) == "");
  CHECK(difference(recurrence.run({}, true), expected, 1e-9) == "");
}

}  // namespace

TEST_ON_DEVICES("op table: every row batches, and runs in a loop") {
  const Context context = exact_context(device);
  for (const Family& family : op_families()) {
    for (const Row& row : family.rows()) {
      if (row.traits.reads) continue;
      CHECK_NOTHROW_MESSAGE(check_in_recurrence(context, row, 1), row.title());
      if (row.inputs.size() < 2) continue;
      CHECK_NOTHROW_MESSAGE(check_in_recurrence(context, row, row.inputs.size()), row.title());
    }
  }
}

}  // namespace ebb::test
