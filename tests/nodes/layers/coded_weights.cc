// Models in 16 bits, quantized ones, and first values that wait until they are used.
#include <thread>

#include "tests/framework/files/scratch_folder.h"
#include "tests/framework/simulated_gpu.h"
#include "tests/nodes/layers/layer_checks.h"

namespace ebb::test {
namespace {

struct TiedNetwork {
  static constexpr int words = 300, width = 72;

  explicit TiedNetwork(const Context& context, DType dtype = DType::f32)
      : model(context, {.dtype = dtype}) {}
  Expr operator()(Graph& graph, std::int64_t count, const std::optional<Expr>& added = {}) const {
    const Expr x = table(cast(arange(graph, count), DType::i64));
    return output(tanh(hidden(norm(added ? x + *added : x)))) + sum(table(graph, 7));
  }
  /// Gives this one's parameters the other's values.
  void take(const TiedNetwork& other) const {
    for (const Parameter& own : model.parameters())
      own.set(other.model.parameter(own.name()).value().to_vector());
  }

  Model model;
  Embedding table{model.scope("table"), words, width, {.initializer = init::normal(0, 0.1)}};
  LayerNorm norm{model.scope("norm"), width};
  Linear hidden{model.scope("hidden"), width, width}, output{table.weight()};
};

}  // namespace

TEST_CASE("wide weights are the same whether they are quantized before they are drawn or after") {
  const auto outputs = [](bool draws_first) {
    const Context context = context_on("cpu");
    const Model model(context);
    const Linear layer(model, 4099, 70);
    if (draws_first) layer.weight().value();
    quantize(model, 8);
    Graph graph(context);
    return numbers(layer(wave_input(graph, {4099}, 0)));
  };
  CHECK(outputs(false) == outputs(true));
}

TEST_EVERYWHERE(
    "a coded model computes, and passes gradients, as an f32 one with its values does") {
  const Context context = context_on(device);
  for (const int bits : {16, 15, 8, 4}) {
    const TiedNetwork coded(context, bits == 16   ? DType::bf16
                                     : bits == 15 ? DType::f16
                                                  : DType::f32),
        plain(context);
    if (bits <= 8) quantize(coded.model, bits);
    plain.take(coded);
    const Model adapters(context);
    const Parameter shift = adapters.add("shift", {TiedNetwork::width}, init::normal(0, 0.1));
    Graph graph(context), narrow(context, {.precision = DType::bf16});
    for (const int count : {1, 3, 40}) {
      const auto slope = [&](const TiedNetwork& network) {
        SGD(adapters).zero_grad();
        graph.backward(mean(square(network(graph, count, graph.parameter(shift)))));
        return shift.gradient().to_vector<double>();
      };
      const Numbers expected = plain(graph, count).to_vector<double>();
      check_close(numbers(coded(graph, count)), expected, 2e-5);
      CHECK(relative_error(coded(narrow, count).to_vector<double>(), expected) < 0.03);
      CHECK(relative_error(slope(coded), slope(plain)) < 2e-5);
    }
    const Expr weight = graph.parameter(coded.hidden.weight());
    check_close(numbers(weight), plain.hidden.weight().value().to_vector<double>(), 0);
    CHECK_ERROR(grad(sum(coded(graph, 1)), transpose(weight)), "has no gradient");
    CHECK_ERROR(coded.hidden.weight().set_trainable(true), "cannot be trained");
    CHECK_ERROR(coded.table(graph, TiedNetwork::words), "outside the range");
  }
  CHECK_ERROR(SGD(TiedNetwork(context, DType::bf16).model), "set the graph's precision");
}

TEST_ON_DEVICES(
    "quantizing loses what its bits must, frees the memory, and leaves the rest as it was") {
  const Context context = context_on(device);
  for (const int bits : {8, 4}) {
    const Model model(context);
    const Linear wide(model.scope("wide"), 512, 512), thin(model.scope("thin"), 31, 2);
    wide.weight().initialize(init::normal());
    const Numbers weights = wide.weight().value().to_vector<double>(),
                  others = thin.weight().value().to_vector<double>();
    Graph graph(context);
    graph.backward(sum(graph.parameter(thin.weight())) + sum(graph.parameter(wide.weight())));
    const std::size_t before = context.device().usage(Pool::parameters).used;
    quantize(model, bits);
    // Rounding to steps of peak / 2^(bits - 1) costs a step / sqrt(12), and the peak of 32 normal
    // numbers is 2.35.
    CHECK(relative_error(wide.weight().value().to_vector<double>(), weights) <
          1.05 * 2.35 / (1 << (bits - 1)) / std::sqrt(12));
    CHECK(context.device().usage(Pool::parameters).used < before / 3);
    CHECK(wide.weight().shape() == Shape{512, 512});
    check_close(numbers(thin.weight().value()), others, 0);
    check_close(numbers(thin.weight().gradient()), Numbers(62, 1), 0);
  }
  CHECK_ERROR(quantize(Model(context), 5), "8 or 4 bits");
}

TEST_CASE("4 bits favour a layer's small columns and a table's large ones, loaded or not") {
  constexpr int rows = 1000, columns = 288;
  const Context context = context_on("cpu");
  for (const bool is_table : {false, true}) {
    const auto matrix_in = [&](const Model& model) {
      return is_table ? Embedding(model, rows, columns).weight()
                      : Linear(model, columns, rows).weight();
    };
    const Model model(context), loaded(context);
    const Parameter matrix = matrix_in(model), twin = matrix_in(loaded);
    matrix.initialize(init::normal());
    Numbers weights = matrix.value().to_vector<double>();
    for (std::size_t i = 0; i < weights.size(); i += 2) weights[i] /= 3;
    matrix.set(weights);
    const testing::ScratchFolder folder;
    save(folder.path("full"), model);
    for (const Model* each : {&model, &loaded}) quantize(*each, 4);
    load(folder.path("full"), loaded);
    const Numbers coded = matrix.value().to_vector<double>();
    CHECK(twin.value().to_vector<double>() == coded);
    std::array<double, 2> errors{};
    for (std::size_t i = 0; i < weights.size(); ++i)
      errors[i % 2] += std::pow(coded[i] - weights[i], 2);
    // Plain rounding would give all columns the same error.
    CHECK(errors[is_table] < 0.9 * errors[!is_table]);
  }
}

TEST_CASE("a block of zeros stays zeros, and one with a NaN or an infinity shows it") {
  const Model model(context_on("cpu"));
  const Linear layer(model, 32, 4);
  Numbers weights(128);
  weights[32] = std::nan("");
  weights[64] = HUGE_VAL;
  weights[96] = -3;
  quantize(model, 4);
  layer.weight().set(weights);
  const Numbers values = layer.weight().value().to_vector<double>();
  CHECK(values[0] == 0);
  CHECK(std::isnan(values[32]));
  CHECK(std::isnan(values[64]));
  CHECK(values[96] == doctest::Approx(-3).epsilon(0.004));
  CHECK(values[97] == 0);
}

TEST_ON_DEVICES("coded models are saved as they are, and load from any floating file") {
  const Context context = context_on(device);
  const testing::ScratchFolder folder;
  const std::string full = folder.path("full"), small = folder.path("small");
  const TiedNetwork first(context), loaded(context), early(context), other(context),
      half(context, DType::bf16);
  const auto values = [](const TiedNetwork& network) {
    return network.table.weight().value().to_vector<double>();
  };
  save(full, first.model);
  save(small, first.model, {.dtype = DType::bf16});
  CHECK(read_tensors(small, context.device()).at("table.weight").dtype() == DType::bf16);
  load(small, other.model);
  load(full, half.model);
  CHECK(values(other) == values(half));
  CHECK(relative_error(values(half), values(first)) < 0x1p-8);

  for (const TiedNetwork* network : {&first, &loaded, &early}) quantize(network->model, 4);
  save(small, first.model);
  // Three blocks of 16 bytes, their scales, and two bytes to fill the word.
  CHECK(read_tensors(small, context.device()).at("table.weight").shape() == Shape{300, 56});
  load(small, loaded.model);
  load(full, early.model);
  CHECK(values(loaded) == values(first));
  CHECK(values(early) == values(first));
  CHECK_ERROR(load(small, other.model), "quantize the model to the same bits");
}

TEST_CASE("what has used a model goes on, or says why not, once that is quantized") {
  const Context context = context_on("cpu");
  const TiedNetwork network(context), plain(context);
  Adam optimizer(network.model);
  MovingAverage average(network.model, 0.5);
  const Publisher publisher(network.model);
  Checkpoint checkpoint(network.model);
  checkpoint.add("optimizer", optimizer);
  checkpoint.add("average", average);
  const auto scores = cell([&](Graph& own, const Expr& word) {
    return network.output(network.table(word)) + sum(own.parameter(network.table.weight()));
  });
  Graph graph(context), follower(context);
  const auto train = [&] {
    optimizer.minimize(mean(square(network(graph, 3))) + mean(scores(graph, 1)));
    average.update();
    graph.clear();
  };
  train();
  const Expr old = network(graph, 1);
  quantize(network.model, 8);
  CHECK_ERROR(old.to_vector(), "has been updated");
  train();
  average.swap();
  const testing::ScratchFolder folder;
  save(folder.path("run"), checkpoint);
  load(folder.path("run"), checkpoint);
  optimizer.set_history(optimizer.history());
  plain.take(network);
  check_close(numbers(scores(graph, 2)),
              (plain.output(plain.table(graph, 2)) + sum(graph.parameter(plain.table.weight())))
                  .to_vector<double>(),
              1e-4);
  CHECK_ERROR(publisher.publish(), "make a new Publisher");
  follower.follow(publisher);
  CHECK_ERROR(network(follower, 2), "follow a new Publisher");
  follower.follow(Publisher(network.model));
  check_close(numbers(network(follower, 2)), plain(graph, 2).to_vector<double>(), 2e-5);
}

TEST_CASE("first values do not depend on when, or on which thread, they are first used") {
  const auto draw = [](bool shared) {
    const Model model(context_on("cpu"), {.shared = shared});  // A shared model draws at once.
    const std::array all{model.add("a", {1 << 16}, init::normal()),
                         model.add("b", {1 << 16}, init::normal())};
    std::array<Numbers, 4> values;
    {
      std::array<std::jthread, 4> readers;
      for (int i = 0; i < 4; ++i)
        readers[i] =
            std::jthread([&, i] { values[i] = all[1 - i / 2].value().to_vector<double>(); });
    }
    return values;
  };
  CHECK(draw(false) == draw(true));

  const auto quantized = [](bool is_used_first) {
    const TiedNetwork network(context_on("cpu"), DType::bf16);
    if (is_used_first) network.table.weight().value();
    quantize(network.model, 4);
    return numbers(network.table.weight().value());
  };
  CHECK(quantized(false) == quantized(true));
}

}  // namespace ebb::test
