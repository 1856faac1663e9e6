// Users' update rules, Lion and Muon. Those in every_optimizer.h are also tested beside the others.
#include "tests/framework/files/scratch_folder.h"
#include "tests/framework/training/every_optimizer.h"
#include "tests/framework/training/waves.h"

namespace ebb::test {
namespace {

/// A tall matrix, filters and a vector.
Waves three_parts(const std::string& device, DType dtype = DType::f64) {
  return {device, {{4, 3}, {2, 2, 2}, {3}}, dtype};
}

/// The same generic function as a rule of each kind.
std::vector<OptimizerCase> both_kinds(const std::vector<std::string>& state, auto update) {
  return {{"formula",
           [=](const Scope& scope) {
             return elementwise_optimizer(scope, {.state = state, .update = update});
           }},
          {"ops", [=](const Scope& scope) {
             return composed_optimizer(scope, {.state = state, .update = update});
           }}};
}

}  // namespace

TEST_EVERYWHERE("Lion follows its paper, and Muon follows PyTorch") {
  const auto check = [&](const char* name, DType dtype, double tolerance, const auto& make) {
    INFO(name, ", ", to_string(dtype));
    Waves waves = three_parts(device, dtype);
    Optimizer optimizer = make(waves.model);
    check_close(waves.after(12, optimizer), rule_trajectories().at(name), tolerance);
  };
  for (const DType dtype : {DType::f32, DType::f64}) {
    const double tolerance = dtype == DType::f64 ? 1e-11 : 1e-5;
    check("Lion", dtype, tolerance, [](const Scope& scope) { return Lion(scope); });
    check("Lion with options", dtype, tolerance, [](const Scope& scope) {
      return Lion(scope, {0.05, 0.6, 0.8, 0.3});
    });
    check("Muon in f64", dtype, tolerance, [](const Scope& scope) {
      return Muon(scope, {.learning_rate = 0.05, .precision = DType::f64});
    });
    check("Muon with options", dtype, tolerance, [](const Scope& scope) {
      return Muon(scope, {0.05, 0.3, 0.7, false, 3, 1e-7, true, DType::f64});
    });
  }
  // The weights move by about 1e-2, and the two round to bf16 in other places.
  check("Muon", DType::f32, 3e-4, [](const Scope& scope) { return Muon(scope); });
}

TEST_ON_DEVICES("Muon leaves embeddings and listed parameters to AdamW, and skips zero momentum") {
  const auto train = [&](bool with_muon) {
    const Context context = exact_context(device);
    const Model model(context, {.dtype = DType::f64});
    const Embedding table(model.scope("table"), 9, 4, {.sparse = true});
    const Linear head(model.scope("head"), 4, 3);
    const Parameter idle = model.add("idle", {2, 2}, init::normal());
    Optimizer optimizer = AdamW(model, {.weight_decay = 0.1});
    if (with_muon) optimizer = Muon(model, {.adamw_parameters = {head.weight()}});
    Graph graph(context);
    for (int step = 0; step < 5; ++step) {
      optimizer.minimize(sum(square(head(table(graph, step % 3)))) +
                         0 * sum(graph.parameter(idle)));
      graph.clear();
    }
    CHECK(optimizer.history().contains("head.weight.exp_avg_sq"));
    CHECK(optimizer.history().contains("idle.exp_avg_sq") == !with_muon);
    std::vector<Expr> parts;
    for (const Parameter& one : model.parameters()) parts.push_back(flatten(graph.parameter(one)));
    return numbers(concatenate(parts));
  };
  check_close(train(true), train(false), 1e-12);
}

TEST_EVERYWHERE("a user's rule gets groups, the schedule, clipping and sparse rows as SGD does") {
  const auto train = [&](const std::function<Optimizer(const Scope&)>& make) {
    const Context context = context_on(device);
    const Model model(context, {.dtype = DType::f64});
    const Embedding table(model.scope("table"), 20, 3, {.sparse = true});
    const Linear head(model.scope("head"), 3, 2);
    Optimizer optimizer = make(model);
    optimizer.set_learning_rate(0.1);
    optimizer.set_group({head.weight(), table.weight()}, {0.5, 0.2});
    optimizer.set_schedule(schedule::cosine(12));
    Graph graph(context);
    for (int step = 0; step < 10; ++step) {
      std::vector<Expr> losses;
      for (int i = 0; i <= step % 4; ++i)
        losses.push_back(sum(square(head(table(graph, step + 3 * i)))));
      optimizer.minimize(sum(losses), {.gradient_factor = 3, .clip_norm = 2, .clip_value = 0.6});
      graph.clear();
    }
    return numbers(
        concatenate({flatten(graph.parameter(table.weight())),
                     flatten(graph.parameter(head.weight())), graph.parameter(*head.bias())}));
  };
  const Numbers expected = train([](const Scope& scope) { return SGD(scope, {.momentum = 0.8}); });
  for (const OptimizerCase& rule : both_kinds({"velocity"}, [](auto& p) {
         p.state[0] = 0.8 * p.state[0] + p.gradient + p.weight_decay * p.value;
         p.value -= p.learning_rate * p.state[0];
       })) {
    INFO(rule.name);
    check_close(train(rule.make), expected, 1e-13);
  }
}

TEST_EVERYWHERE("a rule may exchange its arrays, or leave some alone") {
  for (const OptimizerCase& rule : both_kinds({"last", "unused", "before"}, [](auto& p) {
         const auto old = p.value;
         p.value = p.state[2];
         p.state[2] = p.state[0];
         p.state[0] = old;
       })) {
    INFO(rule.name);
    Waves waves(device, {{2051}}, DType::f32);
    const Numbers start = numbers(waves.weights());
    Optimizer optimizer = rule.make(waves.model);
    check_close(waves.after(2, optimizer), Numbers(start.size()));
    check_close(numbers(optimizer.history().at("w0.before")), start);
    check_close(waves.after(1, optimizer), start);
  }
}

TEST_EVERYWHERE("Lion and Muon resume from a checkpoint with the same bits") {
  const testing::ScratchFolder folder;
  for (const OptimizerCase& rule : lion_and_muon()) {
    INFO(rule.name);
    const auto train = [&](bool resumes) {
      Waves waves = three_parts(device);
      Optimizer optimizer = rule.make(waves.model);
      Checkpoint checkpoint(waves.model);
      checkpoint.add("optimizer", optimizer);
      if (resumes) {
        load(folder.path("run"), checkpoint);
      } else {
        waves.after(3, optimizer);
        save(folder.path("run"), checkpoint);
      }
      return waves.after(3, optimizer);
    };
    const Numbers unbroken = train(false);
    CHECK(train(true) == unbroken);
  }
}

TEST_CASE("a rule that fails for one parameter changes none, and the step can be made again") {
  Waves waves = three_parts("cpu");
  const Numbers start = numbers(waves.weights());
  std::function<void(ParameterUpdate&)> slip = [](auto& p) { p.value = sum(p.value); };
  Optimizer optimizer = composed_optimizer(
      waves.model, {.name = "Mine", .state = {"own"}, .update = [&](ParameterUpdate& p) {
                      p.value = full_like(p.value, static_cast<double>(p.step));
                      if (p.parameter.name() == "w2") slip(p);
                    }});
  CHECK_ERROR(optimizer.minimize(waves.loss()), "Mine", "value of \"w2\"", "f64 [3]", "f64 []");
  slip = [](auto& p) { p.state[0] = cast(p.gradient, DType::f32); };
  CHECK_ERROR(optimizer.step(), "own of \"w2\"", "f32 [3]", "update_rules.cc");
  slip = [](auto& p) { p.state.clear(); };
  CHECK_ERROR(optimizer.step(), "1 arrays");
  slip = [&](auto& p) { p.value = waves.graph.parameter(p.parameter); };
  CHECK_ERROR(optimizer.step(), "Mine", "graph", "update_rules.cc");
  CHECK(numbers(waves.weights()) == start);
  slip = [](auto&) {};
  CHECK(optimizer.step());
  CHECK(numbers(waves.weights()) == Numbers(start.size(), 1));
}

TEST_CASE("rules and options that make no sense are refused") {
  const Waves waves = three_parts("cpu"), other = three_parts("cpu");
  const Model& model = waves.model;
  const auto descend = [](auto& p) { p.value -= p.gradient; };
  CHECK_ERROR(elementwise_optimizer(model, {}), "update function");
  CHECK_ERROR(composed_optimizer(model, {}), "update function");
  CHECK_ERROR(both_kinds({"a", "b", "c", "d"}, descend)[0].make(model), "at most 3",
              "update_rules.cc");
  CHECK_ERROR(both_kinds({"a", "a"}, descend)[1].make(model), "\"a\"", "taken");
  CHECK_ERROR(both_kinds({"step"}, descend)[0].make(model), "\"step\"");
  CHECK_ERROR(elementwise_optimizer(model, {.update = [](auto p) { p.value += 1; }}), "reference",
              "update_rules.cc");
  const auto long_formula = [](ElementUpdate& p) {
    for (int i = 0; i < 200; ++i) p.value *= p.gradient;
  };
  CHECK_ERROR(elementwise_optimizer(model, {.update = long_formula}), "too long");
  CHECK_ERROR(Lion(model, {.beta1 = 1}), "beta1");
  CHECK_ERROR(Lion(model, {.learning_rate = -1}), "learning_rate");
  CHECK_ERROR(Lion(Model(waves.context, {.dtype = DType::bf16})), "cannot be trained");
  CHECK_ERROR(Muon(model, {.precision = DType::i32}), "precision");
  CHECK_ERROR(Muon(model, {.adamw_parameters = other.model.parameters()}), "\"w0\"", "not one of");
}

TEST_CASE("a rule that uses state which it has not named is refused") {
  for (const OptimizerCase& rule : both_kinds({}, [](auto& p) { p.value -= p.state[0]; })) {
    Waves waves("cpu", {{2}});
    CHECK_ERROR(rule.make(waves.model).minimize(sum(waves.weights())), "state[0]", "names 0 arrays",
                "update_rules.cc");
  }
}

}  // namespace ebb::test
