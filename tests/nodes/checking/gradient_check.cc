// What check_gradients covers, what it excuses, how it reports, and that it changes nothing.
#include <nlohmann/json.hpp>

#include "tests/framework/training/checks.h"

namespace ebb::test {
namespace {

/// x^2, whose gradient is too large by `slip` times x.
CustomOp slipping_square(double slip, bool surrogate = false) {
  return elementwise_op({"my \"square\"", 1, [](const auto& x) { return x[0] * x[0]; },
                         [=](const auto& x, const Expr&, const Expr& dy) {
                           return std::vector{dy * x[0] * (2 + slip)};
                         },
                         surrogate});
}

Parameter holding(const Model& model, const char* name, const Numbers& values) {
  Parameter parameter = model.add(name, {values.size()}, init::constant(0));
  parameter.set(values);
  return parameter;
}

std::string culprit_name(const GradientReport& report) {
  return report.culprit ? report.culprit->op : "(none)";
}

}  // namespace

TEST_ON_DEVICES("check_gradients names the parameter, the op, the line and the element") {
  const Model model(exact_context(device));
  const Parameter right = holding(model, "right", {1, 1}),
                  wrong = holding(model, "net.wrong", {1, 3, 2});
  holding(model, "unused", {1});
  holding(model, "frozen", {1}).set_trainable(false);
  const auto slipping = [&](double slip) {
    return [&, slip](Graph& g) {
      return sum(exp(g.parameter(right))) + sum(slipping_square(slip)(g.parameter(wrong)));
    };
  };
  const int line = __LINE__ - 3;
  const GradientReport report = check_gradients(model, slipping(0.5));
  CHECK_FALSE(report);
  check_mentions(report.table(),
                 {"ok      right", "FAILED  net.wrong", "no gradient: unused\n",
                  "my \"square\" (gradient_check.cc:" + std::to_string(line) + ")",
                  "operands [3], result [3]", "operand 0, element [1]: analytic 7.5, numeric "});
  const nlohmann::json json = nlohmann::json::parse(report.json());
  CHECK(json["passed"] == false);
  CHECK(json["entries"].size() == 3);
  CHECK(json["entries"][1]["worst"]["index"] == 1);
  CHECK(json["culprit"]["op"] == "my \"square\"");
  CHECK(json["culprit"]["line"] == line);
  CHECK(json["culprit"]["operand_shapes"][0][0] == 3);
  CHECK(json["culprit"]["worst"]["numeric"].get<double>() == doctest::Approx(6));
  CHECK(json["without_gradient"][0] == "unused");

  CHECK(check_gradients(model.scope("net"), slipping(0.5)).entries.size() == 1);
  CHECK(check_gradients(model, slipping(0)).passed());
  CHECK_FALSE(check_gradients(model, slipping(1e-4)).passed());
  CHECK(check_gradients(model, slipping(1e-4), {.relative_tolerance = 1e-3}).passed());
  CHECK_ERROR(check_gradients(model, {}), "check_gradients:");
  CHECK_ERROR(check_gradients(model, slipping(0), {.step = 0}), "the step");
  CHECK_ERROR(check_gradients(model, slipping(0), {.order = 3}), "the order");
  CHECK_ERROR(check_gradients(model.scope("none"), slipping(0)), "no parameter");
  CHECK_ERROR(check_gradients(model, [&](Graph& g) { return g.parameter(right); }),
              "one floating element");
}

TEST_CASE("check_gradients fails on a loss or a parameter's gradient that is not finite") {
  const Model model(exact_context("cpu"));
  const Parameter p = holding(model, "p", {1, 1.5});
  const auto shifted = [&](double shift) {
    return check_gradients(model, [&](Graph& g) { return sum(sqrt(g.parameter(p) - shift)); });
  };
  CHECK(culprit_name(shifted(1)) == "sqrt");
  CHECK(nlohmann::json::parse(shifted(1).json())["culprit"]["worst"]["analytic"] == "inf");
  check_mentions(shifted(2).table(), {"the loss is", "nan", "FAILED"});
  // Nothing trains an input, so its gradient may be infinite; and a mask may be too.
  const GradientReport report = check_gradients(model, [&](Graph& g) {
    return pick(log_softmax(g.parameter(p) + g.input({2}, {0, -infinity})), 0) +
           sum(g.parameter(p) * sqrt(g.input({2}, {0, 4})));
  });
  CHECK_MESSAGE(report.passed(), report);
}

TEST_CASE("check_gradients reports the wrong node that is nearest to the loss") {
  const Model model(exact_context("cpu"));
  const Parameter p = holding(model, "p", {0.5, 2});
  const CustomOp wrong = slipping_square(1);
  const GradientReport report = check_gradients(model, [&](Graph& g) {
    const Expr inner = tanh(wrong(g.parameter(p)));
    return sum(wrong(inner));
  });
  CHECK(report.culprit.value_or(GradientReport::Culprit{}).where.line == __LINE__ - 2);
}

TEST_CASE("check_gradients covers inputs, and the touched rows of a large table") {
  const Model model(exact_context("cpu"));
  const Embedding table(model.scope("table"), 2000, 2, {.sparse = true});
  const CustomOp wrong = slipping_square(0.1);
  const auto of_rows = [&](Graph& g) { return sum(wrong(table(g, 1234))); };
  const GradientReport rows = check_gradients(model, of_rows, {.projections = 0});
  CHECK_FALSE(rows.passed());
  CHECK(rows.entries[0].checks == 2);
  CHECK(rows.entries[0].worst.index / 2 == 1234);

  const auto of_input = [&](Graph& g) { return sum(table(g, 7) * wrong(g.input({2}, {1, 2}))); };
  const GradientReport inputs = check_gradients(model, of_input);
  check_mentions(inputs.table(), {"ok      table.weight", "FAILED  input (gradient_check.cc:"});
  CHECK(check_gradients(model, of_input, {.inputs = false}).passed());

  const CustomOp no_rule = elementwise_op({"prepare", 1, [](const auto& x) { return -x[0]; }});
  const GradientReport partial = check_gradients(model, [&](Graph& g) {
    return sum(table(g, 7) * no_rule(g.input({2}, {1, 2})));
  });
  check_mentions(partial.table(), {"the inputs are not checked: prepare:", "\npassed\n"});
}

TEST_CASE("by projections alone, the number of evaluations does not depend on the size") {
  const auto evaluations = [](std::int64_t size) {
    int count = 0;
    const auto copy = [&](const KernelArguments& k) {
      std::copy_n(k.x[0].data<double>(), size, k.y.data<double>());
      ++count;
    };
    const CustomOp counted = kernel_op(
        {.name = "counted", .cpu = copy, .gradient = [](const auto&, const Expr&, const Expr& dy) {
           return std::vector{dy};
         }});
    const Model model(exact_context("cpu"));
    const Parameter p = model.add("p", {size}, init::normal());
    const auto loss = [&](Graph& g) { return mean(sin(counted(g.parameter(p)))); };
    CHECK(check_gradients(model, loss, {.max_elements = 0}).passed());
    return count;
  };
  CHECK(evaluations(20'000) == evaluations(4));
}

TEST_ON_DEVICES("check_gradients excuses kinks, but not a wrong gradient beside them") {
  const Model model(exact_context(device));
  const Parameter p = holding(model, "p", {0, 2, 2, 2, 0x1p-22, -1});
  for (const std::int64_t elements : {0, 64}) {
    const auto check = [&](const std::function<Expr(const Expr&)>& f) {
      return check_gradients(model, [&](Graph& g) { return f(g.parameter(p)); },
                             {.max_elements = elements});
    };
    const GradientReport kinked = check([](const Expr& x) { return sum(relu(x)) + max(x); });
    CHECK_MESSAGE(kinked.passed(), kinked);
    CHECK(kinked.entries[0].kinks == (elements > 0 ? 4 : 1));
    CHECK(check([](const Expr& x) { return sum(relu(x) - relu(-x)); }).passed());
    const CustomOp wrong = slipping_square(0.02);
    CHECK(culprit_name(check([&](const Expr& x) { return sum(wrong(relu(x) + 1)) + max(x); })) ==
          "my \"square\"");
  }
}

TEST_ON_DEVICES("check_gradients holds cuts constant, in cells too, and trusts surrogates") {
  const Model model(exact_context(device));
  const Parameter p = holding(model, "p", {1, -2}), teacher = holding(model, "teacher", {3, 1});
  const auto halved = cell([](const Expr& x) { return x * detach(x); });
  const auto cut = [&](Graph& g) {
    return sum(halved(g.parameter(p)) * detach(g.parameter(teacher)));
  };
  const GradientReport report = check_gradients(model, cut, {.order = 2});
  CHECK_MESSAGE(report.passed(), report);
  CHECK(report.without_gradient == std::vector<std::string>{"teacher"});
  check_mentions(check_gradients(model, cut, {.hold_cuts = false}).table(),
                 {"FAILED  p", "no gradient rule is wrong on its own"});

  const CustomOp surrogate = slipping_square(5, true);
  const auto trusted = [&](double slip) {
    return check_gradients(model, [&](Graph& g) {
      return sum(sin(surrogate(slipping_square(slip)(g.parameter(p)))));
    });
  };
  CHECK(trusted(0).passed());
  const GradientReport built_in = check_gradients(model, [&](Graph& g) {
    const Expr x = g.parameter(p) * 0.3;
    return sum(sin(flip_gradient(x)) * scale_gradient(x, 3) + exp(straight_through(round(x), x)));
  });
  CHECK_MESSAGE(built_in.passed(), built_in);
  CHECK_FALSE(trusted(0.1).passed());
}

TEST_CASE("a rule that is right only to first order is found at the second") {
  const Model model(exact_context("cpu"));
  const Parameter p = holding(model, "p", {1, -2});
  const CustomOp cube = composed_op({"cube", 1, [](const auto& x) { return pow(detach(x[0]), 3); },
                                     [](const auto& x, const Expr&, const Expr& dy) {
                                       return std::vector{dy * 3 * slipping_square(1)(x[0])};
                                     }});
  const auto loss = [&](Graph& g) { return sum(cube(g.parameter(p))); };
  CHECK(check_gradients(model, loss).passed());
  check_mentions(check_gradients(model, loss, {.order = 2}).table(),
                 {"among the second derivatives: my \"square\""});
}

TEST_CASE("a kernel that is right alone but wrong in a batch fails the check") {
  const Model model(exact_context("cpu"));
  const Parameter p = holding(model, "p", {1, -2});
  const auto first_only = [](const KernelArguments& k) {
    for (std::int64_t call = 0; call < k.calls; ++call) {
      std::copy_n(k.x[0].data<double>(), 2, k.y.data<double>(call));
    }
  };
  const CustomOp copy = kernel_op({.name = "copy", .cpu = first_only, .takes_batches = true});
  const CustomOp same = composed_op(
      {"same", 1, [](const auto& x) { return x[0]; },
       [&](const auto&, const Expr&, const Expr& dy) { return std::vector{copy(dy)}; }});
  const GradientReport report = check_gradients(model, [&](Graph& g) {
    std::vector<Expr> terms;
    for (const double k : {1, 2, 3})
      terms.push_back(sum(sin(same(g.parameter(p) * g.input({2}, {k, k})))));
    return sum(terms);
  });
  check_mentions(report.table(), {"FAILED  p", "mishandles batches"});
}

TEST_ON_DEVICES("check_gradients checks in f64 a model that casts to 16 and 32 bits") {
  const Model model(exact_context(device));
  const Parameter p = holding(model, "p", {0.3, -1.7});
  const auto check = [&](double slip) {
    return check_gradients(model, [&](Graph& g) {
      const Expr x =
          cast(g.parameter(p), DType::bf16) * g.input({2}, {1, 2}, {.dtype = DType::bf16});
      return sum(cast(slipping_square(slip)(x), DType::f32));
    });
  };
  CHECK(check(0).passed());
  CHECK(check(0).entries[0].kinks == 0);
  CHECK_FALSE(check(1e-3).passed());
}

TEST_CASE("the loss of a transformer that trains in bf16 is checked as it is, in f64") {
  const Context context = exact_context("cpu");
  const Model model(context);
  const Embedding words(model.scope("words"), 5, 4);
  const TransformerBlock block(model.scope("block"), 4, 2, {.hidden = 4, .causal = true});
  const auto recomputed = cell([&](const Expr& x) { return block(x); }, {.recompute = true});
  const auto loss = [&](Graph& g, double slip) {
    const Expr ids = g.input({3}, std::vector{4, 0, 2});
    return cross_entropy(cast(recomputed(slipping_square(slip)(words(ids))), DType::f32),
                         g.input({3}, std::vector{0, 2, 3}));
  };
  Graph graph(context, {.precision = DType::bf16});
  graph.backward(loss(graph, 0));
  const auto check = [&](double slip) {
    return check_gradients(model, [&](Graph& g) { return loss(g, slip); }, {.max_elements = 2});
  };
  CHECK(check(0).passed());
  CHECK(culprit_name(check(1e-3)) == "my \"square\"");
}

TEST_CASE("random ops pass a check of first and second derivatives, with their draws held fixed") {
  const Model model(exact_context("cpu"));
  const Parameter p = model.add("p", {4, 2, 2, 2}, init::normal());
  const auto loss = [&](Graph& g) {
    const Expr x = g.parameter(p);
    return sum(sin(dropout3d(x, 0.5) + dropout2d(x, 0.5) + randn_like(x) * x) * gumbel_softmax(x) +
               gumbel_softmax(x, {.hard = true}) * bernoulli(sigmoid(x)) * x);
  };
  const GradientReport report = check_gradients(model, loss, {.order = 2});
  CHECK_MESSAGE(report.passed(), report);
  CHECK(report.entries[0].kinks == 0);
}

TEST_ON_DEVICES("check_gradients leaves running statistics alone") {
  const Context context = exact_context(device);
  const Model model(context);
  const Linear layer(model.scope("layer"), 2, 3);
  const BatchNorm norm(model.scope("norm"), 3);
  const auto loss = [&](Graph& g) {
    return sum(sin(norm(layer(g.input({3, 2}, {1, 2, -1, 0, 3, 5})))));
  };
  const auto statistics = [&] {
    std::vector<Numbers> all;
    for (const Parameter& buffer : model.buffers()) all.push_back(numbers(buffer.value()));
    return all;
  };
  const std::vector<Numbers> fresh = statistics();
  Graph graph(context);
  graph.backward(loss(graph));
  const std::vector<Numbers> trained = statistics();
  CHECK(trained != fresh);
  for (const bool training : {true, false}) {
    const GradientReport report = check_gradients(model,
                                                  [&](Graph& g) {
                                                    g.set_training(training);
                                                    return loss(g);
                                                  },
                                                  {.order = 2});
    CHECK_MESSAGE(report.passed(), report);
    CHECK(statistics() == trained);
  }
}

TEST_CASE("check_gradients refuses a loss function that calls backward, and no gradient changes") {
  const Model model(exact_context("cpu"));
  const Parameter inside = holding(model, "in.p", {1}), outside = holding(model, "out.p", {2});
  for (const bool limited : {false, true}) {
    const auto loss = [&](Graph& g) {
      Expr product = sum(g.parameter(inside) * g.parameter(outside));
      limited ? g.backward(product, {.only = model.scope("out")}) : g.backward(product);
      return product;
    };
    CHECK_ERROR(check_gradients(model.scope("in"), loss), "must only return the loss");
    check_close(numbers(outside.gradient()), Numbers{0});
  }
}

TEST_ON_DEVICES("check_gradients leaves parameters, gradients and the random state alone") {
  const Context context = exact_context(device);
  const Model model(context);
  const Linear inside(model.scope("inside"), 3, 4), outside(model.scope("outside"), 4, 1);
  const auto loss = [&](Graph& g) {
    return outside(dropout(tanh(inside(g.input({3}, {1, -2, 0.5}))), 0.25));
  };
  Graph graph(context);
  graph.backward(loss(graph));
  const Expr pending = sum(graph.parameter(inside.weight()));
  const auto state = [&] {
    Numbers all = numbers(Tensor::uniform(context.device(), {4}));
    for (const Parameter& p : model.parameters()) {
      for (const Tensor& part : {p.value(), p.gradient()}) {
        for (const double value : numbers(part)) all.push_back(value);
      }
    }
    return all;
  };
  context.device().reseed(1);
  const Numbers before = state();
  context.device().reseed(1);
  CHECK(check_gradients(model.scope("inside"), loss).passed());
  check_close(state(), before);
  CHECK_NOTHROW(pending.item());
}

}  // namespace ebb::test
