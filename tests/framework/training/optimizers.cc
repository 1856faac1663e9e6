// Optimizers against PyTorch's documented formulas in float64.
#include <memory>

#include "tests/framework/training/checks.h"

namespace ebb::test {
namespace {

struct Rule {
  std::string name;
  double rate, decay = 0, beta1 = 0, beta2 = 0, epsilon = 0;  ///< SGD's momentum is beta1
  /// What PyTorch makes of a weight of 1 after five steps on the loss sin(3 w).
  double pytorch;
};

std::vector<Rule> rules() {
  return {{"SGD", 0.05, 0, 0, 0, 0, 1.5177466569014522},
          {"SGD", 0.05, 0.1, 0, 0, 0, 1.5017725309909997},
          {"SGD", 0.02, 0.1, 0.9, 0, 0, 1.6635377158660654},
          {"Adam", 0.05, 0, 0.9, 0.999, 1e-08, 1.249615204356081},
          {"Adam", 0.05, 0.1, 0.8, 0.9, 0.01, 1.2486114309087246},
          {"AdamW", 0.05, 0.1, 0.9, 0.999, 1e-08, 1.2225108385816914},
          {"AdamW", 0.05, 0.5, 0, 0.5, 0.01, 1.1181105270167744}};
}

std::unique_ptr<Optimizer> make(const Scope& scope, const Rule& r) {
  if (r.name == "SGD") return std::make_unique<SGD>(scope, SGDOptions{r.rate, r.beta1, r.decay});
  if (r.name == "Adam") {
    return std::make_unique<Adam>(scope, AdamOptions{r.rate, r.beta1, r.beta2, r.epsilon, r.decay});
  }
  return std::make_unique<AdamW>(scope, AdamWOptions{r.rate, r.beta1, r.beta2, r.epsilon, r.decay});
}

/// One weight and its history, trained on the loss sin(3 w).
struct Reference {
  double weight, first = 0, second = 0;
  int steps = 0;

  void step(const Rule& r) {
    double gradient = 3 * std::cos(3 * weight);
    ++steps;
    if (r.name == "AdamW") {
      weight -= r.rate * r.decay * weight;
    } else {
      gradient += r.decay * weight;
    }
    if (r.name == "SGD") {
      first = steps == 1 ? gradient : r.beta1 * first + gradient;
      weight -= r.rate * first;
      return;
    }
    first = r.beta1 * first + (1 - r.beta1) * gradient;
    second = r.beta2 * second + (1 - r.beta2) * gradient * gradient;
    weight -= r.rate * first / (1 - std::pow(r.beta1, steps)) /
              (std::sqrt(second / (1 - std::pow(r.beta2, steps))) + r.epsilon);
  }
};

/// The middle parameter gets a gradient only every other step, and the last comes late.
void check_training(const Context& context, Rule rule, DType dtype) {
  const Model model(context, {.dtype = dtype});
  const std::unique_ptr<Optimizer> optimizer = make(model, rule);
  std::vector<std::vector<Reference>> references;
  const auto add = [&](const char* name, const Shape& shape) {
    references.emplace_back();
    for (const double w : numbers(model.add(name, shape, init::uniform(0.7, 1.3)).value())) {
      references.back().push_back({w});
    }
  };
  add("always", {5, 7});
  add("sometimes", {3});
  Graph graph(context, {.precision = dtype});
  for (int step = 0; step < 8; ++step) {
    if (step == 3) add("late", {2, 3, 2, 2});
    if (step == 5) optimizer->set_learning_rate(rule.rate /= 2);
    std::vector<Expr> losses;
    for (std::size_t i = 0; i < references.size(); ++i) {
      if (i == 1 && step % 2 == 0) continue;
      losses.push_back(sum(sin(3 * graph.parameter(model.parameters()[i]))));
      for (Reference& reference : references[i]) reference.step(rule);
    }
    graph.backward(sum(losses));
    optimizer->step();
    graph.clear();
  }
  CHECK(optimizer->learning_rate() == rule.rate);
  for (std::size_t i = 0; i < references.size(); ++i) {
    const Parameter parameter = model.parameters()[i];
    INFO(parameter.name());
    Numbers expected;
    for (const Reference& reference : references[i]) expected.push_back(reference.weight);
    check_close(numbers(parameter.value()), expected, dtype == DType::f64 ? 1e-13 : 2e-6);
    check_close(numbers(parameter.gradient()), Numbers(expected.size()));
  }
}

}  // namespace

TEST_CASE("the optimizers' reference gives PyTorch's results") {
  for (const Rule& rule : rules()) {
    Reference reference{1};
    for (int step = 0; step < 5; ++step) reference.step(rule);
    check_close({reference.weight}, {rule.pytorch}, 1e-14);
  }
}

TEST_ON_DEVICES("optimizers follow the reference, counting steps for each parameter") {
  const Context context = exact_context(device);
  for (const Rule& rule : rules()) {
    for (const DType dtype : {DType::f32, DType::f64}) {
      INFO(rule.name, ", decay ", rule.decay, ", beta1 ", rule.beta1, ", ", to_string(dtype));
      check_training(context, rule, dtype);
    }
  }
}

TEST_ON_DEVICES("an optimizer steps and zeroes only the trainable parameters of its scope") {
  const Context context = exact_context(device);
  const Model model(context);
  for (const char* name : {"net.w", "net.frozen", "network.w"}) {
    model.add(name, {}, init::constant(1));
  }
  model.parameter("net.frozen").set_trainable(false);
  Graph graph(context);
  const auto backward = [&] {
    graph.clear();
    for (const Parameter& p : model.parameters()) graph.backward(2 * graph.parameter(p));
  };
  const auto read = [&](Tensor (Parameter::*part)() const) {
    Numbers values;
    for (const Parameter& p : model.parameters()) values.push_back((p.*part)().item());
    return values;
  };
  SGD optimizer(model.scope("net"), {.learning_rate = 0.25, .weight_decay = 1});
  backward();
  backward();
  optimizer.step();
  check_close(read(&Parameter::value), {-0.25, 1, 1});
  check_close(read(&Parameter::gradient), {0, 0, 4});
  backward();
  optimizer.zero_grad();
  optimizer.step();
  check_close(read(&Parameter::value), {-0.25, 1, 1});
  check_close(read(&Parameter::gradient), {0, 0, 6});
  CHECK_ERROR(SGD(model.scope("nte")).step(), "nte.");
}

TEST_CASE("optimizers refuse impossible options") {
  const Model model(exact_context("cpu"));
  CHECK_ERROR(SGD(model, {.learning_rate = -1}), "learning_rate", "-1");
  CHECK_ERROR(SGD(model, {.momentum = -0.5}), "momentum");
  CHECK_ERROR(SGD(model, {.weight_decay = infinity}), "weight_decay");
  CHECK_ERROR(Adam(model, {.beta1 = 1}), "beta1");
  CHECK_ERROR(Adam(model, {.beta2 = not_a_number}), "beta2");
  CHECK_ERROR(AdamW(model, {.epsilon = -1}), "epsilon");
  Adam optimizer(model);
  CHECK_ERROR(optimizer.set_learning_rate(not_a_number), "learning_rate");
  CHECK(optimizer.learning_rate() == 1e-3);
}

TEST_CASE("minimize leaves no gradient for another optimizer to step on") {
  const Context context = exact_context("cpu");
  const Model model(context), other(context);
  const Parameter a = model.scope("maker").add("w", {}, init::constant(2));
  const Parameter b = model.scope("judge").add("w", {}, init::constant(3));
  const Parameter c = other.add("w", {}, init::constant(5));
  SGD maker(model.scope("maker"), {.learning_rate = 0.5});
  SGD judge(model.scope("judge"), {.learning_rate = 0.5});
  Graph graph(context);
  const auto product = [&] { return graph.parameter(a) * graph.parameter(b) * graph.parameter(c); };
  maker.minimize(product());
  CHECK(a.value().item() == 2 - 0.5 * 3 * 5);
  CHECK(b.gradient().item() == 0);
  judge.minimize(-product());
  CHECK(b.value().item() == 3 + 0.5 * -5.5 * 5);
  CHECK(a.gradient().item() == 0);
  CHECK(c.gradient().item() == 0);
  CHECK_ERROR(SGD(model.scope("jugde")).minimize(product()), "minimize:", "jugde.");
}

TEST_ON_DEVICES("centred RMSProp takes bounded steps downhill under a steady gradient") {
  const Context context = exact_context(device);
  const Model model(context);
  const Parameter weights = model.add("weights", {64}, init::constant(0));
  RMSProp optimizer(model, {.learning_rate = 1, .alpha = 0.9, .centered = true});
  Graph graph(context);
  for (int step = 0; step < 300; ++step, graph.clear()) {
    const Expr slopes = (arange(graph, 64, {.dtype = DType::f32}) + 1) * (step < 20 ? 0.7 : 0.3);
    weights.set(Numbers(64));
    optimizer.minimize(dot(graph.parameter(weights), slopes));
    // f32 cannot tell a deviation of less than 2^-11.5 of the gradient from none.
    const auto [least, most] = std::ranges::minmax(numbers(weights.value()));
    REQUIRE((least > -3000 && most < 0));
  }
  CHECK(std::ranges::all_of(numbers(weights.value()), [](double w) { return w < -300; }));
}

TEST_CASE("each of many scopes lists its own parameters in order, and keeps its own group") {
  const Context context = exact_context("cpu");
  const Model model(context);
  SGD optimizer(model, {.learning_rate = 1});
  constexpr int scopes = 30;
  const auto scope_of = [&](int i) { return model.scope("s" + std::to_string(i)); };
  for (const char* name : {"z", "a"}) {
    for (int i = 0; i < scopes; ++i) scope_of(i).add(name, {}, init::constant(0));
  }
  Graph graph(context);
  std::vector<Expr> terms;
  for (int i = 0; i < scopes; ++i) {
    const std::vector<Parameter> own = scope_of(i).parameters();
    REQUIRE(own.size() == 2);
    CHECK(own[0].name().ends_with(".z"));
    optimizer.set_group(own, {.learning_rate_factor = 100});
    optimizer.set_group({own[0]}, {.learning_rate_factor = i % 7 + 1.0});
    for (const Parameter& parameter : own) terms.push_back(graph.parameter(parameter));
  }
  optimizer.minimize(sum(terms));
  for (int i = 0; i < scopes; ++i) {
    CHECK(scope_of(i).parameter("z").value().item() == -(i % 7 + 1));
    CHECK(scope_of(i).parameter("a").value().item() == -100);
  }
}

}  // namespace ebb::test
