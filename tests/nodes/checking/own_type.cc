// check_gradients finds faults that show only in the model's own type, and excuses its rounding.
#include <nlohmann/json.hpp>

#include "tests/framework/training/checks.h"

namespace ebb::test {
namespace {

/// Dropout whose gradient draws another mask, in all types but f64.
Expr forgetful_dropout(const Expr& x) {
  const Expr mask = dropout(ones_like(x), 0.5), other = dropout(ones_like(x), 0.5);
  return x.dtype() == DType::f64 ? x * mask : straight_through(x * mask, x * other);
}

}  // namespace

TEST_ON_DEVICES("check_gradients finds a gradient that is wrong in all types but f64") {
  const Model model(exact_context(device));
  const Linear first(model.scope("first"), 4, 32), last(model.scope("last"), 32, 1);
  const auto through = [&](Expr (*drop)(const Expr&)) {
    return [&, drop](Graph& graph) {
      return sum(square(last(drop(tanh(first(graph.input({4}, {1, -2, 0.5, 1}))))) - 3));
    };
  };
  for (const std::optional<DType> precision :
       {std::optional<DType>(), {DType::bf16}, {DType::f16}}) {
    const GradientReport right = check_gradients(
        model, through([](const Expr& x) { return dropout(x, 0.5); }), {.precision = precision});
    CHECK_MESSAGE(right.passed(), right);
    REQUIRE(right.own_type);
    CHECK(right.own_type->dtype == precision.value_or(DType::f32));
    CHECK(right.own_type->entries.size() == 4);

    const GradientReport wrong =
        check_gradients(model, through(forgetful_dropout), {.precision = precision});
    CHECK_FALSE(wrong);
    check_mentions(wrong.table(), {"ok      first.weight", "FAILED  in ", "first.weight differs"});
    const nlohmann::json own = nlohmann::json::parse(wrong.json())["own_type"]["entries"];
    CHECK(own[0]["error"].get<double>() > 0.5);
    CHECK(own[2]["name"] == "last.weight");
    CHECK(own[2]["passed"] == true);
  }
  CHECK(check_gradients(model, through(forgetful_dropout), {.own_type = false}));

  const auto of_input = [](Graph& graph) {
    return sum(forgetful_dropout(graph.input({32}, Numbers(32, 1))));
  };
  check_mentions(check_gradients(Model(exact_context(device)), of_input).table(),
                 {"FAILED  in f32, input (own_type.cc:"});
}

TEST_ON_DEVICES("a penalty on the slope of chained cells with dropout passes in every type") {
  const Model model(exact_context(device));
  const Linear layer(model, 16, 16);
  const auto step = cell([&](const Expr& h) { return dropout(tanh(layer(h)), 0.5); });
  const auto loss = [&](Graph& graph) {
    const Expr x = graph.input({16}, Numbers(16, 0.5));
    return sum(square(grad(sum(step(step(step(x)))), x)));
  };
  for (const DType precision : {DType::f32, DType::bf16, DType::f16}) {
    const GradientReport report = check_gradients(model, loss, {.precision = precision});
    CHECK_MESSAGE(report.passed(), report);
    CHECK(report.own_type);
  }
}

TEST_CASE("rounding, a gradient that cancels and a kink that flips are no fault of the own type") {
  const Model model(exact_context("cpu"));
  const Linear layer(model.scope("layer"), 3, 3);
  const BatchNorm norm(model.scope("norm"), 3);
  const Parameter p = model.add("p", {1}, init::constant(1));
  const auto passes = [&](const std::function<Expr(Graph&)>& loss) {
    const GradientReport report = check_gradients(model, loss, {.inputs = false});
    CHECK_MESSAGE(report.passed(), report);
    CHECK(report.own_type);
  };
  const auto rows = [&](Graph& g) { return layer(g.input({3, 3}, {1, 2, 3, 0, 5, 1, 7, 1, 2})); };
  passes([&](Graph& g) { return sum(pow(norm(rows(g)), 3)); });
  passes([&](Graph& g) { return sum(softmax(rows(g))); });
  // In f32 the threshold is 1, and so not below p.
  passes([&](Graph& g) { return sum(relu(g.parameter(p) - (1 - 1e-8))); });
}

TEST_CASE("a loss that cannot be made again in the own type is noted, and does not fail") {
  const Model model(exact_context("cpu"));
  const Parameter p = model.add("p", {1}, init::constant(1));
  int calls = 0;
  const GradientReport moving =
      check_gradients(model, [&](Graph& g) { return sum(g.parameter(p) * ++calls); });
  check_mentions(moving.table(), {"in f32 is not checked", "another loss each time", "\npassed"});
  const GradientReport mixed = check_gradients(
      model, [&](Graph& g) { return sum(g.parameter(p) * g.input({1}, {2}, {DType::f64})); });
  check_mentions(mixed.table(), {"in f32 is not checked", "f32 and f64", "\npassed"});
}

}  // namespace ebb::test
