// Anomaly mode names the op and line that make a NaN or an infinity, and lets masks be.
#include <fmt/core.h>

#include "tests/framework/expectations.h"

namespace ebb::test {
namespace {

constexpr double masked = -HUGE_VAL;

struct Watched {
  explicit Watched(const std::string& device) : context(context_on(device)) {
    graph.set_anomaly_mode(true);
  }
  Expr weights(const Numbers& values) { return graph.parameter(add_parameter(model, "w", values)); }

  Context context;
  Model model{context};
  Graph graph{context};
};

/// `pattern` with the place that lies `lines` above the caller's.
doctest::Contains above(int lines, const char* pattern, Location where = Location::here()) {
  const std::string place = fmt::format("(anomalies.cc:{})", static_cast<int>(where.line) - lines);
  return doctest::Contains(fmt::format(fmt::runtime(pattern), place).c_str());
}

}  // namespace

TEST_EVERYWHERE("the first op to make a NaN is named, even if later ones hide it") {
  Watched w(device);
  const Expr x = w.graph.input({2, 2}, {1, 2, -3, 4});
  const Expr y = log(x);
  const Expr best = argmax(sqrt(y - 5), 1);
  CHECK_THROWS_WITH(best.to_vector(),
                    above(2, "anomaly: log {} makes NaN at [1, 0] of f32 [2, 2]"));
  CHECK_ERROR(y.to_vector(), "from -3 to 4, -3 at that place");
  check_values(x + 1, {2, 3, -2, 5});
  w.graph.set_anomaly_mode(false);
  CHECK(std::isnan(y.to_vector()[2]));
}

TEST_EVERYWHERE("a gradient's anomaly names the forward op, and no gradient is touched") {
  Watched w(device);
  const Expr root = sqrt(w.weights({4, 0}));
  const Expr loss = sum(root * 2);
  CHECK_THROWS_WITH(w.graph.backward(loss),
                    above(2, "the gradient of sqrt {} gives operand 0 inf at [1]"));
  check_values(w.model.parameter("w").gradient(), {0, 0});
  CHECK(loss.item() == 4);
}

TEST_CASE("the nodes of ebb::grad are credited to the op that they differentiate") {
  Watched w("cpu");
  const Expr x = w.graph.input({1}, {0});
  const Expr y = sqrt(x);
  CHECK_THROWS_WITH(grad(y, x).item(), above(1, "within sqrt {} makes inf"));
}

TEST_CASE("paths that get no gradient are not searched") {
  Watched w("cpu");
  const Expr root = sqrt(w.weights({0}));
  const Parameter other = add_parameter(w.model.scope("other"), "v", {3});
  const Expr v = w.graph.parameter(other);
  w.graph.backward(sum(detach(root) + v + sqrt(w.graph.input({1}, {0}))));
  w.graph.backward(sum(root + v), {.only = w.model.scope("other")});
  check_values(other.gradient(), {2});
}

TEST_CASE("terms that overflow only in their sum are found") {
  Watched w("cpu");
  const Expr x = w.weights({0});
  CHECK_ERROR(w.graph.backward(sum(x * 3e38 + x * 3e38)), "gives operand 0 inf");
}

TEST_EVERYWHERE("a mask of -inf passes forward and backward") {
  Watched w(device);
  const Expr scores = w.weights({1, 2, 3}) + w.graph.input({3}, {0, masked, 0});
  const Expr logs = log_softmax(reshape(scores * 0.5, {1, 3}));
  CHECK(logs.to_vector()[1] == masked);
  w.graph.backward(cross_entropy(scores, 0) + logsumexp(scores) + sum(softmax(scores)) +
                   max(scores));
  CHECK(w.model.parameter("w").gradient().to_vector()[1] == 0);
  CHECK((scores + masked).to_vector()[0] == masked);
}

TEST_EVERYWHERE("attention's own masks are intended, even where they hide a whole row") {
  Watched w(device);
  const TransformerBlock block(w.model.scope("block"), 8, 2, {.causal = true});
  const Expr x = w.graph.input(Tensor::normal(w.context.device(), {3, 8}));
  const Expr seen = w.graph.input({3, 3}, {1, 1, 0, 0, 0, 0, 1, 0, 1}, {.dtype = DType::boolean});
  const Expr y = block(x);
  const Expr loss = sum(scaled_dot_product_attention(y, y, y, {.mask = seen}));
  w.graph.backward(loss);
  CHECK(std::isfinite(loss.item()));
  CHECK_ERROR(log(w.graph.input({2}, {1, 0})).to_vector(), "makes -inf at [1]");
}

TEST_EVERYWHERE("an overflow beside a mask is still found") {
  Watched w(device);
  const Expr x = w.graph.input({3}, {masked, 1, 1e30});
  const Expr y = x * 1e30;
  CHECK_THROWS_WITH(y.to_vector(), above(1, "multiply {} makes inf at [2]"));
  CHECK_ERROR(log(softmax(x)).to_vector(), "makes -inf at [0]");
  CHECK_ERROR((x * 0).to_vector(), "makes NaN at [0]");
}

TEST_CASE("a mask that reaches the loss is traced from its source") {
  Watched w("cpu");
  const Expr mask = w.graph.input({2}, {0, masked});
  const Expr loss = cross_entropy(w.weights({1, 2}) + mask, 1);
  CHECK_THROWS_WITH(w.graph.backward(loss), above(2, "by this path:\n  the input {}\n  add"));
  CHECK_THROWS_WITH(w.graph.backward(loss), above(2, "\n  cross_entropy {}"));
}

TEST_CASE("a NaN that was there already is blamed on its input or parameter") {
  Watched w("cpu");
  const Expr x = w.graph.input({2}, {1, NAN});
  CHECK_THROWS_WITH(tanh(x).to_vector(), above(1, "the input {} holds NaN at [1]"));
  CHECK_ERROR(tanh(w.weights({NAN})).item(), "the parameter \"w\" holds NaN");
}

TEST_EVERYWHERE("inside a cell, the op's own line is named") {
  Watched w(device);
  const Expr start = w.weights({2});
  const auto step = cell([](const Expr& h) {
    const Expr root = sqrt(h);
    return root * root - 1;
  });
  const Expr zero = step(step(start * 0.5) + 1);
  CHECK_THROWS_WITH(w.graph.backward(step(zero)), above(4, "the gradient of sqrt {} in the cell"));
  CHECK_THROWS_WITH(step(step(zero)).item(), above(5, "sqrt {} in the cell"));
  CHECK_THROWS_WITH(step(step(zero)).item(), above(7, "in the cell {} makes NaN"));
}

TEST_EVERYWHERE("inside a layer, the layer and the line of this call are named") {
  Watched w(device);
  const LSTM lstm(w.model.scope("lstm"), 2, 3);
  w.model.parameter("lstm.weight_ih_l0").set(Numbers(24, 10));
  w.graph.backward(sum(lstm({w.graph.input({2}, {1, 2})}).outputs[0]));
  const Expr h = lstm({w.graph.input({2}, {1e38, 1e38})}).outputs[0];
  CHECK_THROWS_WITH(h.to_vector(), above(1, "within LSTM {} makes inf"));
  const Expr average = mean(w.graph.zeros({0}));
  CHECK_THROWS_WITH(average.item(), above(1, "within mean {} makes NaN"));
}

TEST_CASE("a kept value is searched before the update that makes it be computed") {
  Watched w("cpu");
  w.graph.keep(log(w.weights({-1})));
  CHECK_ERROR(w.model.parameter("w").set({2}), "anomaly: log");
  check_values(w.model.parameter("w").value(), {-1});
}

TEST_CASE("running statistics are updated once, and not by a pass with an anomaly") {
  Watched w("cpu");
  const BatchNorm norm(w.model.scope("norm"), 1);
  const Parameter mean = w.model.parameter("norm.running_mean");
  CHECK_ERROR(w.graph.backward(sum(norm(log(w.graph.input({2, 1}, {-1, 3}))))), "anomaly: log");
  check_values(mean.value(), {0});
  w.graph.clear();
  w.graph.backward(sum(norm(w.graph.input({2, 1}, {1, 3}))));
  check_values(mean.value(), {0.2});
}

TEST_CASE("anomaly mode can be turned on once a loss has come out wrong") {
  const Context context = context_on("cpu");
  const Model model(context);
  Graph graph(context);
  const Expr loss = sum(log(graph.parameter(add_parameter(model, "w", {-1}))));
  REQUIRE(std::isnan(loss.item()));
  graph.set_anomaly_mode(true);
  CHECK_THROWS_WITH(graph.backward(loss), above(3, "log {} makes NaN"));
}

TEST_EVERYWHERE("anomaly mode changes no result, count or mark, and raises no false alarm") {
  const auto train = [&](bool watch) {
    const Context context = context_on(device);
    const Model model(context);
    const Embedding words(model.scope("words"), 5, 4, {.sparse = true});
    const Conv2d convolution(model.scope("convolution"), 2, 3, 2);
    const GRU gru(model.scope("gru"), 4, 3);
    const CRF crf(model.scope("crf"), 3);
    model.parameter("crf.transitions").set({0, 0, masked, 0, 0, masked, 0, 0, masked});
    SGD optimizer(model, {.learning_rate = 0.1});
    Graph graph(context);
    graph.set_anomaly_mode(watch);
    Numbers seen;
    for (int step = 0; step < 2; ++step) {
      const Expr maps = convolution(graph.input({2, 3, 3}, Numbers(18, 0.5)));
      seen.push_back(sum(maps).item());
      const Mark mark = graph.mark();
      seen.push_back(max(tanh(maps)).item());
      graph.revert(mark);
      const auto scores = gru({dropout(words(graph, 1), 0.5), words(graph, 3)}).outputs;
      const Expr loss = crf.loss(scores, {0, 1}) + mean(pow(relu(maps), 2.0));
      graph.backward(loss);
      optimizer.step();
      seen.insert(seen.end(), {loss.item(), static_cast<double>(graph.statistics().nodes),
                               static_cast<double>(graph.statistics().nodes_differentiated)});
      graph.clear();
    }
    return seen;
  };
  const Numbers plain = train(false), watched = train(true);
  for (std::size_t i = 0; i < plain.size(); ++i) CHECK(watched[i] == doctest::Approx(plain[i]));
}

}  // namespace ebb::test
