// Every row of the table of op cases, written per sample: in batches, in cells and in recurrences.
#include "tests/framework/training/checks.h"
#include "tools/op_table/table.h"

namespace ebb::test {
namespace {

enum class RowUse : std::uint8_t { plain, cell, recurrence };
constexpr std::size_t every_operand = 99;

struct SampleRun {
  Numbers loss_and_gradients;
  std::string obstacles;
};

/// Floats move a little for each sample, and integers rotate.
Expr varied(Graph& graph, const Expr& x, const Array& array, int sample) {
  if (is_floating(x.dtype())) return x + graph.input({}, {sample / 1000.0});
  Numbers values = array.values;
  if (!values.empty())
    std::rotate(values.begin(), values.begin() + sample % std::ssize(values), values.end());
  return graph.input(array.shape, values, {.dtype = x.dtype()});
}

/// Five samples that differ in one operand or in all. A recurrence runs over two and over three.
SampleRun run_samples(const Context& context, const Row& row, RowUse use, std::size_t differing,
                      const Passes& passes) {
  const std::vector<Array> arrays = draw(row.inputs);
  Model model(context, {.dtype = DType::f64});
  Graph graph(context, {.precision = DType::f64, .passes = passes});
  std::vector<Expr> common;
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    const DType dtype = row.inputs[i].dtype;
    if (is_floating(dtype)) {
      model.add(std::to_string(i), arrays[i].shape, init::constant(0)).set(arrays[i].values);
    }
    common.push_back(is_floating(dtype)
                         ? graph.parameter(model.parameter(std::to_string(i)))
                         : graph.input(arrays[i].shape, arrays[i].values, {.dtype = dtype}));
  }
  const auto body = [&](const Expr& state, const Expr& weights, const Expr& a, const Expr& b,
                        const Expr& c) {
    std::vector<Expr> operands{a, b, c};
    operands.resize(arrays.size());
    if (use == RowUse::recurrence && is_floating(a.dtype())) operands[0] += state / 1000;
    return sin(state + sum(cast(row.expression(operands), DType::f64) * weights));
  };
  const auto traced = cell(body);
  const Shape shape = row.expression(common).shape();
  Numbers weights(shape.size());
  std::vector<Expr> states;
  for (int sample = 0; sample < 5; ++sample) {
    std::vector<Expr> x = common;
    for (std::size_t i = 0; i < x.size(); ++i) {
      if (differing == i || differing == every_operand)
        x[i] = varied(graph, x[i], arrays[i], sample);
    }
    x.resize(3, x[0]);
    for (std::size_t i = 0; i < weights.size(); ++i)
      weights[i] = std::sin(static_cast<double>(i) + sample);
    const bool goes_on = use == RowUse::recurrence && sample != 0 && sample != 2;
    const Expr state = goes_on ? states.back() : graph.input({}, {0.5}),
               w = graph.input(shape, weights);
    states.push_back(use == RowUse::plain ? body(state, w, x[0], x[1], x[2])
                                          : traced(state, w, x[0], x[1], x[2]));
  }
  const Expr loss = sum(states);
  graph.backward(loss);
  SampleRun run;
  for (const auto& line : graph.report().unbatched) {
    const std::string reason = line.reason;
    if (reason.find("no rule") != std::string::npos || reason.find("cannot") != std::string::npos) {
      run.obstacles += line.op + (": " + reason);
    }
  }
  run.loss_and_gradients = {loss.item()};
  for (const Parameter& parameter : model.parameters()) {
    for (const double value : numbers(parameter.gradient()))
      run.loss_and_gradients.push_back(value);
  }
  return run;
}

void check_samples(const Context& context, const Row& row, RowUse use, std::size_t differing) {
  INFO(row.title(), ", use ", static_cast<int>(use), ", differing operand ", differing);
  const SampleRun alone = run_samples(context, row, use, differing, Passes::none());
  const SampleRun together = run_samples(context, row, use, differing, {});
  check_close(together.loss_and_gradients, alone.loss_and_gradients, 1e-11);
  // An empty value is an obstacle by design.
  if (row.reference(draw(row.inputs)).shape.size() > 0 && row.inputs.back().shape.size() > 0) {
    CHECK(together.obstacles == "");
  }
}

}  // namespace

TEST_ON_DEVICES("op table: every twin row batches, also inside cells and recurrences") {
  const Context context = exact_context(device);
  for (const Family& family : op_families()) {
    SUBCASE(family.name) {
      for (const Row& row : family.rows()) {
        if (row.twin == Twin::none || row.traits.reads) continue;
        for (const RowUse use : {RowUse::plain, RowUse::recurrence}) {
          CHECK_NOTHROW(check_samples(context, row, use, every_operand));
        }
        for (std::size_t i = 0; i < row.inputs.size() && row.inputs.size() > 1; ++i) {
          CHECK_NOTHROW(check_samples(context, row, i == 0 ? RowUse::recurrence : RowUse::cell, i));
        }
      }
    }
  }
}

}  // namespace ebb::test
