// The class-factored softmax against its definition in float64.
#include "tests/nodes/layers/layer_checks.h"

namespace ebb::test {
namespace {

constexpr int inputs = 4;

/// Scattered with a class of one word, in order, one class, and one word.
const std::vector<std::vector<int>> vocabularies{
    {2, 0, 3, 1, 0, 2, 2, 3, 0}, {0, 0, 1, 1, 1}, {0, 0, 0}, {0}};

double log_share(const Numbers& scores, std::ptrdiff_t chosen) {
  double total = 0;
  for (const double score : scores) total += std::exp(score);
  return scores[chosen] - std::log(total);
}

Numbers expected_log_probabilities(const Model& model, const std::vector<int>& classes,
                                   const Numbers& x) {
  Numbers all;
  for (auto word = classes.begin(); word != classes.end(); ++word) {
    all.push_back(log_share(affine(model.scope("classes"), x), *word));
    if (std::ranges::count(classes, *word) == 1) continue;
    all.back() += log_share(affine(model.scope("words").scope(std::to_string(*word)), x),
                            std::count(classes.begin(), word, *word));
  }
  return all;
}

}  // namespace

TEST_ON_DEVICES("a word's probability is its class's times its own within the class") {
  const Context context = exact_context(device);
  for (const std::vector<int>& classes : vocabularies) {
    const Model model(context);
    const ClassFactoredSoftmax layer(model, inputs, classes);
    Graph graph(context);
    const std::vector<Expr> xs = wave_inputs(graph, 3, {inputs});
    const std::vector<Expr> batch = rows_of(layer.log_probabilities(stack(xs)));
    const std::vector<int> predictions = layer.predict(stack(xs)).to_vector<int>();
    for (int i = 0; i < 3; ++i) {
      const Numbers expected = expected_log_probabilities(model, classes, wave(inputs, i));
      std::vector<Expr> losses(classes.size());
      for (std::size_t word = 0; word < losses.size(); ++word) {
        losses[word] = layer.loss(xs[i], word);
      }
      check_close(numbers(-stack(losses)), expected, 1e-5);
      check_close(numbers(layer.log_probabilities(xs[i])), expected, 1e-5);
      check_close(numbers(batch[i]), expected, 1e-5);
      CHECK(predictions[i] == std::ranges::max_element(expected) - expected.begin());
      CHECK(layer.predict(xs[i]).item() == predictions[i]);
    }
  }
}

TEST_ON_DEVICES("the predicted word need not be of the likeliest class") {
  const Context context = exact_context(device);
  const Model model(context);
  const ClassFactoredSoftmax layer(model, 1, {0, 1, 0, 0});
  model.parameter("classes.bias").set({std::log(0.6), std::log(0.4)});
  model.parameter("words.0.bias").set({0, 0, 0});
  Graph graph(context);
  CHECK(layer.predict(graph.input({1}, {0})).item() == 1);
}

TEST_ON_DEVICES("the factored softmax's gradients match finite differences and the reference") {
  const Context context = exact_context(device);
  const Model model(context);
  const ClassFactoredSoftmax layer(model, inputs, vocabularies[0]);
  const Parameter xs = model.add("xs", {3, inputs}, init::normal());
  const Loss loss = [&](Graph& graph) {
    const std::vector<Expr> rows = rows_of(graph.parameter(xs));
    std::vector<Expr> terms{weighted_sum(graph, layer.log_probabilities(graph.parameter(xs))),
                            weighted_sum(graph, layer.log_probabilities(rows[1]))};
    for (int i = 0; i < 12; ++i) terms.push_back(layer.loss(rows[i % 3], i * 2 % 9));
    return sum(terms);
  };
  check_finite_differences(model, loss);
  check_against_reference_executor(context, model, loss);
}

TEST_CASE("the factored softmax refuses bad classes, inputs and words, and names the line") {
  const Context context = exact_context("cpu");
  const Model model(context);
  CHECK_REFUSED(ClassFactoredSoftmax(model, 0, {0}), "ClassFactoredSoftmax:", "inputs");
  CHECK_REFUSED(ClassFactoredSoftmax(model, inputs, {}), "words", "not 0");
  CHECK_REFUSED(ClassFactoredSoftmax(model, inputs, {0, -1}), "class -1");
  CHECK_REFUSED(ClassFactoredSoftmax(model, inputs, {0, 2'000'000'000}), "class 2000000000");
  CHECK_REFUSED(ClassFactoredSoftmax(model, inputs, {0, 2, 2}), "class 1 has no word");
  CHECK(model.parameters().empty());
  const ClassFactoredSoftmax layer(model, inputs, {0, 1, 1});
  Graph graph(context);
  const Expr x = wave_input(graph, {inputs}, 0);
  CHECK_REFUSED(layer.loss(x, 3), "word 3", "[0, 3)");
  CHECK_REFUSED(layer.loss(x, -1), "word -1");
  CHECK_REFUSED(layer.loss(stack({x, x}), 0), "[4]", "[2, 4]");
  CHECK_REFUSED(layer.log_probabilities(slice(x, 0, 0, 2)), "[4] or [batch, 4]", "[2]");
  CHECK_REFUSED(layer.predict(Expr()), "ClassFactoredSoftmax:", "empty");
}

}  // namespace ebb::test
