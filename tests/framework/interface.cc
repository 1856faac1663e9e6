// The first programs that a user writes, and expressions, tensors, devices and precisions.
#include <algorithm>
#include <optional>
#include <span>

#include "tests/framework/expectations.h"
#include "tests/framework/files/scratch_folder.h"

using namespace ebb::test;

template <class T>
constexpr bool shows_its_inside = requires(T value) {
  value.state();
}
|| requires(T value) { value.handle_; };
template <class... T>
constexpr bool any_shows_its_inside = (shows_its_inside<T> || ...);
static_assert(!any_shows_its_inside<ebb::Device, ebb::Tensor, ebb::Expr, ebb::Operand, ebb::Graph,
                                    ebb::Parameter, ebb::Scope, ebb::Initializer, ebb::Optimizer,
                                    ebb::Checkpoint, ebb::Publisher, ebb::Real>);
static_assert(!std::is_constructible_v<ebb::Expr, ebb::detail::Handle>);

TEST_CASE("as a range, a shape is as long as its rank") {
  const ebb::Shape shape{768, 2304};
  CHECK(std::ranges::size(shape) == 2);
  CHECK(std::span(shape).back() == 2304);
  CHECK(std::ranges::empty(ebb::Shape{}));
  CHECK(std::ranges::equal(shape, std::vector{768, 2304}));
  CHECK(shape.size() == 768 * 2304);
}

TEST_CASE("a model written for one sample trains on batches") {
  struct Sample {
    std::vector<float> pixels;
    int label;
  };
  std::vector<std::vector<Sample>> batches(20);
  for (auto& batch : batches) {
    for (int label = 0; label < 4; ++label) {
      batch.push_back({std::vector<float>(784), label});
      std::fill_n(batch.back().pixels.begin() + 100L * label, 100, 1.0F);
    }
  }
  Numbers history;

  ebb::Context context({.device = "auto", .threads = 2, .seed = 7, .memory = "512"});
  ebb::Model model(context);
  ebb::Linear hidden(model.scope("hidden"), 784, 256);
  ebb::Parameter w = model.add("w", {10, 256}, ebb::init::glorot());
  ebb::Adam optimizer(model, {.learning_rate = 1e-3});

  ebb::Graph graph(context);
  for (const auto& batch : batches) {
    std::vector<ebb::Expr> losses;
    for (const auto& sample : batch) {
      ebb::Expr x = graph.input({784}, sample.pixels);
      ebb::Expr scores = matmul(graph.parameter(w), relu(hidden(x)));
      losses.push_back(cross_entropy(scores, sample.label));
    }
    ebb::Expr loss = mean(losses);
    graph.backward(loss);
    optimizer.step();
    history.push_back(loss.item());
    graph.clear();
  }

  CHECK(history.front() > 1.5);
  CHECK(history.back() < 0.1);
  CHECK(model.parameter("hidden.weight").shape() == ebb::Shape{256, 784});
}

TEST_EVERYWHERE("the tour of the interface works as written") {
  const ebb::Context context = context_on(device);
  ebb::Model model(context);
  ebb::Graph graph(context);
  const ebb::Parameter w = add_parameter(model.scope("generator"), "w", {1, 2, 3});
  const ebb::Parameter judge = add_parameter(model.scope("critic"), "w", {2, 2, 2});
  const auto my_loss = [&](ebb::Graph& g) { return sum(g.parameter(w) * g.parameter(judge)); };
  ebb::Expr x = graph.input({1}, {0.5}), y = x * 4, h = y + 1;
  const ebb::Expr image = graph.input({1, 4, 4}, Numbers(16, 1));
  const ebb::Expr filters = graph.input({1, 1, 3, 3}, Numbers(9, 1));

  ebb::Mark mark = graph.mark();
  CHECK((y * 2).item() == 4);
  graph.revert(mark);
  std::vector<float> values = y.to_vector<float>();
  std::vector<float> dw = w.gradient().to_vector<float>();
  ebb::Parameter p = model.add("p", {3}, ebb::init::constant(0.5));
  ebb::Expr slope = ebb::grad(sum(tanh(x) * x), x);
  ebb::Expr maps = conv2d(image, filters, {.stride = {2, 2}, .padding = ebb::Padding::same});
  ebb::Expr peaks =
      max_pool2d(maps, {.window = {2, 2}, .stride = {2, 2}, .padding = ebb::Padding::same});
  bool right = ebb::check_gradients(model, [&](ebb::Graph& g) { return my_loss(g); }).passed();
  CHECK(values == std::vector<float>{2});
  CHECK(dw == std::vector<float>(3));
  check_values(slope, {std::tanh(0.5) + 0.5 / std::pow(std::cosh(0.5), 2)});
  check_values(maps, {9, 6, 6, 4});
  check_values(peaks, {9});
  CHECK(right);
  check_values(detach(x), {0.5});

  ebb::Tensor state = h.to_tensor();
  graph.clear();
  h = graph.input(state);
  CHECK(h.item() == 3);

  ebb::Adam critic(model.scope("critic"));
  const ebb::Expr loss = my_loss(graph);
  graph.backward(loss, {.only = model.scope("generator")});
  check_values(judge.gradient(), {0, 0, 0});
  critic.zero_grad();
  check_values(w.gradient(), {2, 2, 2});

  const ebb::testing::ScratchFolder folder;
  ebb::save(folder.path("model.safetensors"), model);
  p.set({1, 1, 1});
  ebb::load(folder.path("model.safetensors"), model);
  check_values(p.value(), {0.5, 0.5, 0.5});
}

namespace ebb {

TEST_CASE("a shape error is thrown where the op is written, and the graph goes on") {
  Graph graph(context_on("cpu"));
  const Expr a = graph.input({2}, {1, 2}), b = graph.input({3}, {1, 2, 3});
  const std::string place = "(interface.cc:" + std::to_string(__LINE__ + 1) + ")";
  CHECK_ERROR(a + b, place.c_str());
  CHECK_ERROR(graph.input({2}, {1, 2, 3}), "needs 2 values");
  CHECK_ERROR(a.item(), "one element");
  CHECK_ERROR(graph.backward(a), "sum or mean");
  CHECK(graph.statistics().nodes == 2);
  check_values(a + a, {2, 4});
}

// clab/dynet#527
TEST_CASE("stale, empty, foreign and orphaned expressions are errors") {
  const Context context = context_on("cpu");
  Graph graph(context);
  const Expr cleared = graph.input({}, {1});
  graph.clear();
  const Expr good = graph.input({}, {5});
  const Mark mark = graph.mark();
  const Expr reverted = good * good;
  graph.revert(mark);
  const Expr in_its_place = good + good;
  Graph other(context);
  const Expr foreign = other.input({}, {2});
  const Expr orphan = Graph(context).input({}, {3});

  const std::vector<std::pair<Expr, const char*>> cases{{cleared, "stale"},
                                                        {reverted, "stale"},
                                                        {Expr(), "empty"},
                                                        {orphan, "destroyed"},
                                                        {foreign, "another graph"}};
  for (const auto& [expression, reason] : cases) {
    const Expr bad = expression;
    const char* text = reason;
    CHECK_ERROR(good + bad, text);
    CHECK_ERROR(stack({good, bad}), text);
    CHECK_ERROR(grad(good, bad), text);
    CHECK_ERROR(graph.backward(bad), text);
    CHECK_ERROR(graph.keep(bad), text);
    if (&expression == &cases.back().first) continue;
    CHECK_ERROR(bad.item(), text);
    CHECK_ERROR(bad.shape(), text);
    CHECK_ERROR(bad.to_tensor(), text);
    CHECK_ERROR(bad * 2, text);
  }
  CHECK(in_its_place.item() == 10);
}

TEST_CASE("what belongs to another context is an error") {
  const Context other = context_on("cpu");
  Graph graph(context_on("cpu"));
  CHECK_ERROR(graph.parameter(add_parameter(Model(other), "w", {1})), "another Context");
  CHECK_ERROR(graph.input(Tensor::zeros(other.device(), {1})), "another Context");
  CHECK_ERROR(to_device(graph.input({}, {1}), other.device()), "another Context");
}

TEST_CASE("expressions follow a graph that is moved") {
  Graph first(context_on("cpu"));
  const Expr x = first.input({}, {3});
  Graph second = std::move(first);
  CHECK((x * second.input({}, {2})).item() == 6);
  second = Graph(context_on("cpu"));
  CHECK_ERROR(x.item(), "destroyed");
}

TEST_EVERYWHERE("handles can be destroyed in any order") {
  std::array order{0, 1, 2, 3, 4};
  int count = 0;
  do {
    if (device == "gpu" && count++ % 17 != 0) continue;
    std::optional<Context> context = context_on(device);
    std::optional<Model> model(std::in_place, *context);
    std::optional<Parameter> w = add_parameter(*model, "w", {3});
    std::optional<SGD> optimizer(std::in_place, *model, SGDOptions{.learning_rate = 1});
    std::optional<Graph> graph(std::in_place, *context);
    const Expr y = square(graph->parameter(*w));
    graph->backward(y);
    const Tensor tensor = y.to_tensor();
    const Expr kept = y + 1;
    graph->keep(kept);
    const Mark mark = graph->mark();
    for (const int next : order) {
      if (next == 0) context.reset();
      if (next == 1) model.reset();
      if (next == 2) w.reset();
      if (next == 3) graph.reset();
      if (next != 4) continue;
      optimizer->step();
      optimizer.reset();
      if (w) check_values(w->value(), {-3});
      if (graph) CHECK(kept.item() == 10);
    }
    CHECK(tensor.item() == 9);
  } while (std::next_permutation(order.begin(), order.end()));
}

TEST_EVERYWHERE("a tensor holds its values, of any type, on any device") {
  const Context context = context_on(device);
  const std::vector<std::int64_t> large{(std::int64_t{1} << 60) + 1, -2};
  const Tensor integers(context.device(), {2}, large);
  CHECK(integers.dtype() == DType::i64);
  CHECK(integers.to(context.device("cpu")).to_vector<std::int64_t>() == large);
  CHECK(Tensor(context.device(), {}, {0.1}).item() == 0.1F);
  CHECK(Tensor(context.device(), {}, {0.1}, DType::f64).item() == 0.1);
  CHECK(Tensor::zeros(context.device(), {0, 3}).to_vector().empty());
  CHECK_ERROR(Tensor().shape(), "holds nothing");
  CHECK_ERROR(integers.item(), "one element");
  CHECK_ERROR(Tensor(context.device(), {3}, large), "needs 3 values");

  Graph graph(context);
  const Expr x = graph.input(Tensor(context.device(), {2, 2}, {1, 2, 3, 4}));
  const Tensor turned = transpose(x).to_tensor();
  CHECK(concatenate({graph.input(integers)}).to_vector<std::int64_t>() == large);
  graph.clear();
  check_values(graph.input({16}, Numbers(16, 7)) * 2, Numbers(16, 14));
  check_values(turned, {1, 3, 2, 4});
  CHECK(turned.device() == context.device());
}

// clab/dynet#1296
TEST_EVERYWHERE("a weight, a bias and an input on different devices give the one-device result") {
  const Context context = context_on(device);
  const Device &first = context.device(), &cpu = context.device("cpu");
  const Model model(context);
  const Parameter w = add_parameter(model, "w", {1, 2, 3, 4}, {.device = first});
  const Parameter b = add_parameter(model, "b", {10, 20}, {.device = cpu});
  SGD optimizer(model, {.learning_rate = 1});
  Graph graph(context);
  for (const Device& where : {first, cpu}) {
    const Expr x = graph.input({2}, {1, -1}, {.device = cpu});
    const Expr y =
        linear(to_device(x, where), to_device(reshape(graph.parameter(w), {2, 2}), where),
               to_device(graph.parameter(b), where));
    CHECK(y.device() == where);
    graph.backward(sum(square(to_device(y, cpu))));
    check_values(y, {9, 19});
  }
  check_values(w.gradient(), {36, -36, 76, -76});
  check_values(b.gradient(), {36, 76});
  if (first != cpu) CHECK_ERROR(graph.parameter(w) * sum(graph.parameter(b)), "to_device");
  optimizer.step();
  check_values(w.value(), {-35, 38, -73, 80});
  check_values(b.value(), {-26, -56});
}

TEST_EVERYWHERE("a graph's precision converts what enters, and gradients keep their type") {
  const Context context = context_on(device);
  const Model model(context);
  const Parameter w = add_parameter(model, "w", {1 + 0x1p-10});
  SUBCASE("f64") {
    Graph graph(context, {.precision = DType::f64});
    const Expr y = graph.parameter(w) * graph.input({1}, {3}) + 0x1p-40;
    graph.backward(y);
    CHECK(y.item() == 3 * (1 + 0x1p-10) + 0x1p-40);
    CHECK(graph.input(w.value()).dtype() == DType::f64);
  }
  SUBCASE("bf16 rounds after every op, fused or not") {
    Graph graph(context, {.precision = DType::bf16});
    const Expr y = graph.parameter(w) * graph.input({1}, {3}) + 0x1p-8 - 3;
    graph.backward(y);
    CHECK(y.dtype() == DType::bf16);
    CHECK(y.item() == 0);
  }
  CHECK(w.gradient().dtype() == DType::f32);
  CHECK(w.gradient().item() == 3);
  CHECK_ERROR(Graph(context, {.precision = DType::i32}), "floating");
}

}  // namespace ebb
