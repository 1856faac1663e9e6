// Generating token by token: caches that grow in place, and what a read keeps.
#include "tests/framework/simulated_gpu.h"
#include "tests/nodes/layers/layer_checks.h"

namespace ebb::test {
namespace {

/// Its results without a cache are the expected ones.
struct SmallDecoder {
  static constexpr int width = 16;

  explicit SmallDecoder(const Context& context) : model(context) {
    for (const char* name : {"first", "second"}) {
      blocks.emplace_back(model.scope(name), width, 4,
                          TransformerBlockOptions{.hidden = 8,
                                                  .dropout = 0,
                                                  .causal = true,
                                                  .key_heads = 2,
                                                  .rotary = RotaryOptions{}});
    }
  }

  using Caches = std::array<KeyValueCache, 2>;
  Expr operator()(Expr x, Caches* caches = nullptr) const {
    for (std::size_t i = 0; i < blocks.size(); ++i)
      x = blocks[i](x, {.cache = caches ? &(*caches)[i] : nullptr});
    return x;
  }

  static Expr tokens(Graph& graph, const std::vector<int>& numbers) {
    Numbers values;
    for (const int number : numbers)
      std::ranges::copy(wave(width, number), std::back_inserter(values));
    return graph.input({numbers.size(), width}, values);
  }
  Numbers last_of(Graph& graph, const std::vector<int>& numbers) const {
    return select((*this)(tokens(graph, numbers)), 0, -1).to_vector<double>();
  }

  Model model;
  std::vector<TransformerBlock> blocks;
};

std::size_t bytes_in_use(const Context& context) {
  return context.device().usage(Pool::values).used;
}

}  // namespace

TEST_EVERYWHERE("a cache grows in place, with one plan for each capacity") {
  const Context context = context_on(device);
  const SmallDecoder decoder(context);
  Graph graph(context), whole(context);
  SmallDecoder::Caches caches;
  std::vector<int> text{1, 2, 3, 4, 5, 6, 7, 8, 9, 10};
  decoder(SmallDecoder::tokens(graph, text), &caches).to_vector();
  for (int i = 10; i < 600; ++i) {
    text.push_back(i % 37);
    const Numbers y =
        decoder(SmallDecoder::tokens(graph, {text.back()}), &caches).to_vector<double>();
    if (i == 10 || i == 255 || i == 256 || i == 599)
      check_close(y, decoder.last_of(whole, text), 1e-4);
  }
  CHECK(caches[1].length() == 600);
  CHECK(graph.statistics().plans_built <= 10);
  if (device == "simulated") CHECK(graph.statistics().replays > 570);
  whole.clear();
  // Four stores of rows of 32 bytes, at each capacity, and a token's own few numbers.
  CHECK(bytes_in_use(context) < 4 * 32 * (256 + 512 + 1024) + 600 * 512);
}

TEST_EVERYWHERE("continuations of one cache do not see each other, with or without a revert") {
  const Context context = context_on(device);
  const SmallDecoder decoder(context);
  Graph graph(context), whole(context);
  const auto next = [&](SmallDecoder::Caches& caches, int token) {
    return decoder(SmallDecoder::tokens(graph, {token}), &caches);
  };
  for (const bool reads_first : {true, false}) {
    SmallDecoder::Caches shared;
    const Expr prompt = decoder(SmallDecoder::tokens(graph, {1, 2, 3}), &shared);
    if (reads_first) prompt.to_vector();
    const Mark mark = graph.mark();
    std::size_t used = 0;
    for (int round = 0; round < 4; ++round) {
      SmallDecoder::Caches a = shared, b = shared;
      next(a, 4 + round);
      next(b, 9);
      check_close(numbers(next(b, 10)), decoder.last_of(whole, {1, 2, 3, 9, 10}), 1e-4);
      check_close(numbers(next(a, 11)), decoder.last_of(whole, {1, 2, 3, 4 + round, 11}), 1e-4);
      check_close(numbers(next(b, 12)), decoder.last_of(whole, {1, 2, 3, 9, 10, 12}), 1e-4);
      graph.revert(mark);
      whole.clear();
      if (round > 1) CHECK(bytes_in_use(context) == used);
      used = bytes_in_use(context);
    }
    graph.clear();
  }
}

TEST_EVERYWHERE("beams that are read together do not see each other") {
  const Context context = context_on(device);
  const SmallDecoder decoder(context);
  Graph graph(context), whole(context);
  SmallDecoder::Caches shared;
  std::vector<int> prompt(250, 3);
  decoder(SmallDecoder::tokens(graph, prompt), &shared).to_vector();
  std::vector<SmallDecoder::Caches> beams(6, shared);
  graph.for_each_sample(6, [&](std::int64_t beam) {
    std::vector<int> text = prompt;
    Numbers y;
    for (int i = 0; i < 8; ++i) {
      text.push_back(static_cast<int>(beam) + i);
      y = numbers(decoder(SmallDecoder::tokens(graph, {text.back()}), &beams[beam]));
    }
    check_close(y, decoder.last_of(whole, text), 1e-4);
  });
}

TEST_ON_DEVICES("beams that are reordered through tensors take memory linear in their length") {
  const Context context = context_on(device);
  const SmallDecoder decoder(context);
  Graph graph(context), whole(context);
  SmallDecoder::Caches caches;
  const std::vector<int> order{2, 0, 0};
  std::vector<std::vector<int>> texts(order.size());
  std::vector<std::size_t> used;
  for (int length = 1; length <= 64; ++length) {
    std::vector<int> next{length, 2 * length, 3 * length};
    const Expr y = decoder(unsqueeze(SmallDecoder::tokens(graph, next), 1), &caches);
    for (std::size_t beam = 0; beam < texts.size(); ++beam) texts[beam].push_back(next[beam]);
    const Numbers last = numbers(select(y, 0, 1));
    used.push_back(bytes_in_use(context));
    if (length == 64) check_close(last, decoder.last_of(whole, texts[1]), 1e-4);

    texts = {texts[2], texts[0], texts[0]};
    std::vector<std::array<Tensor, 2>> kept;
    for (const KeyValueCache& cache : caches) {
      kept.push_back({index_select(cache.keys.value_or(Expr()), 0, order).to_tensor(),
                      index_select(cache.values.value_or(Expr()), 0, order).to_tensor()});
    }
    graph.clear();
    for (std::size_t i = 0; i < caches.size(); ++i)
      caches[i] = {graph.input(kept[i][0]), graph.input(kept[i][1])};
  }
  CHECK(used[63] <= 2 * used[31]);
}

TEST_CASE("kept keys have the gradient of later positions, and serve after an update") {
  const Context context = context_on("cpu");
  const Model model(context);
  const MultiheadAttention attention(model, 4, 2);
  Graph graph(context);
  KeyValueCache cache;
  attention(wave_input(graph, {3, 4}, 0), {.cache = &cache});
  const Expr keys = cache.keys.value_or(Expr()), values = cache.values.value_or(Expr());
  const auto next = [&](const Expr& with_keys) {
    KeyValueCache own{with_keys, values};
    return sum(square(attention(wave_input(graph, {1, 4}, 1), {.cache = &own})));
  };
  const Expr copy = graph.input(keys.to_tensor());
  const Mark mark = graph.mark();
  const Numbers slope = numbers(grad(next(keys) + sum(keys), keys));
  check_close(slope, numbers(grad(next(copy), copy) + 1), 1e-6);
  graph.revert(mark);
  graph.keep(values);
  model.parameter("in_proj_weight").initialize(init::normal());
  const Numbers later = numbers(next(keys));
  check_close(later, numbers(next(copy)), 1e-6);
}

TEST_CASE("a recurrence that is read last step first, and then in order, costs linear work") {
  const Context context = context_on("cpu");
  const Linear layer(Model(context), 4, 4);
  Graph graph(context);
  Expr h = wave_input(graph, {4}, 0), c = h;
  std::vector<Expr> sums(100);
  for (Expr& total : sums) {
    c = c * 0.5 + wave_input(graph, {4}, 1);
    total = sum(h = tanh(layer(h * c)));
  }
  sums.back().item();
  for (const Expr& total : sums) total.item();
  CHECK(graph.statistics().nodes_evaluated < 3 * graph.statistics().nodes);
}

TEST_EVERYWHERE("a cache may be read, cut and reordered") {
  const Context context = context_on(device);
  const SmallDecoder decoder(context);
  Graph graph(context), whole(context);
  const auto pair = [&](const std::vector<int>& a, const std::vector<int>& b) {
    return stack({SmallDecoder::tokens(graph, a), SmallDecoder::tokens(graph, b)});
  };
  SmallDecoder::Caches caches;
  decoder(pair({1, 2, 3}, {4, 5, 6}), &caches);
  const Expr keys = caches[0].keys.value_or(Expr());
  const Numbers before = keys.to_vector<double>();
  decoder(pair({7}, {8}), &caches).to_vector();
  check_close(numbers(keys * 1), before, 0);
  for (KeyValueCache& cache : caches) {
    for (std::optional<Expr>* part : {&cache.keys, &cache.values})
      *part = index_select(slice(part->value_or(Expr()), -2, 0, 2), 0,
                           graph.input({2}, std::array{1, 0}));
  }
  const Expr y = select(decoder(pair({9, 10}, {11, 12}), &caches), 1, -1);
  check_close(numbers(select(y, 0, 0)), decoder.last_of(whole, {4, 5, 9, 10}), 1e-4);
  check_close(numbers(select(y, 0, 1)), decoder.last_of(whole, {1, 2, 11, 12}), 1e-4);
  CHECK_ERROR(decoder(SmallDecoder::tokens(graph, {1}), &caches), "cannot join");
}

TEST_EVERYWHERE(
    "gradients pass through a cache, though a reverted continuation has left NaN in it") {
  const Context context = context_on(device);
  const SmallDecoder decoder(context);
  const Parameter weight = decoder.model.parameter("first.self_attn.in_proj_weight");
  SGD optimizer(decoder.model);
  Graph graph(context);
  const auto score = [&](const Expr& y) {
    return sum(y * graph.input({SmallDecoder::width}, wave(SmallDecoder::width, 0.3)));
  };
  graph.backward(score(decoder(SmallDecoder::tokens(graph, {1, 2, 3, 4, 5, 6}))));
  const Numbers expected = weight.gradient().to_vector<double>();
  optimizer.zero_grad();

  SmallDecoder::Caches caches;
  Expr loss = score(decoder(SmallDecoder::tokens(graph, {1, 2, 3}), &caches));
  const Mark mark = graph.mark();
  SmallDecoder::Caches spoilt = caches;
  decoder(SmallDecoder::tokens(graph, {1, 1, 1, 1, 1}) * std::nan(""), &spoilt).to_vector();
  graph.revert(mark);
  graph.set_anomaly_mode(device == "cpu");
  loss += score(decoder(SmallDecoder::tokens(graph, {4}), &caches));
  loss += score(decoder(SmallDecoder::tokens(graph, {5, 6}), &caches));
  graph.backward(loss);
  check_close(numbers(weight.gradient()), expected, 1e-4);
}

TEST_CASE("the gradient checker passes a model with a cache") {
  const Model model(context_on("cpu"));
  const MultiheadAttention attention(model, 4, 2, {.key_heads = 1});
  CHECK(check_gradients(model, [&](Graph& graph) {
    KeyValueCache cache;
    const Expr first = attention(graph.input({2, 4}, wave(8, 0)), {.cache = &cache});
    return sum(square(first + attention(graph.input({2, 4}, wave(8, 1)), {.cache = &cache})));
  }));
}

TEST_EVERYWHERE("a read keeps only what the program can still use, until a gradient is taken") {
  const Context context = context_on(device);
  const Model model(context);
  const Linear layer(model, 64, 64);
  constexpr std::size_t each = 128 * 64 * sizeof(float);
  Graph graph(context);
  const auto record = [&](Expr& middle, Expr& branch) {
    Expr x = graph.zeros({128, 64});
    for (int i = 0; i < 20; ++i) {
      x = tanh(layer(x));
      if (i == 5) middle = x;
      if (i == 10) branch = sum(transpose(x));
    }
    return sum(x);
  };
  Expr middle, branch;
  const Expr loss = record(middle, branch);
  loss.item();
  CHECK(bytes_in_use(context) < 3 * each);
  const std::uint64_t evaluated = graph.statistics().nodes_evaluated;
  (branch + sum(middle)).item();
  CHECK(graph.statistics().nodes_evaluated - evaluated <= 4);

  graph.backward(loss);
  graph.clear();
  record(middle, branch).item();
  CHECK(bytes_in_use(context) >= 19 * each);
  graph.clear();
  graph.set_training(false);
  record(middle, branch).item();
  CHECK(bytes_in_use(context) < 3 * each);
}

TEST_CASE("filters are prepared once for reads, and again after an update") {
  for (const int stride : {1, 2}) {
    const Context context = context_on("cpu");
    const Model model(context);
    const Conv2d layer(model, 32, 48, 3, {.stride = stride, .padding = 1, .groups = stride});
    Graph graph(context), trained(context);
    trained.backward(sum(trained.parameter(layer.weight())));  // So its reads prepare nothing.
    const Numbers pixels = wave(32 * 20 * 20, 0);
    for (int round = 0; round < 4; ++round) {
      if (round == 2) layer.weight().initialize(init::normal(0, 0.1));
      check_close(numbers(layer(graph.input({32, 20, 20}, pixels))),
                  layer(trained.input({32, 20, 20}, pixels)).to_vector<double>(), 1e-4);
      CHECK(graph.report().kernels < trained.report().kernels);
      graph.clear();
      trained.clear();
    }
  }
}

TEST_CASE("pointwise and depthwise filters are prepared for each stride, and follow updates") {
  const Context context = context_on("cpu");
  const Model model(context);
  const Parameter pointwise = model.add("pointwise", {128, 400, 1, 1}, init::normal(0, 0.1)),
                  depthwise = model.add("depthwise", {400, 1, 3, 3}, init::normal(0, 0.1));
  Graph graph(context), plain(context);
  for (int round = 0; round < 3; ++round) {
    for (const auto& [filters, groups] : {std::pair(pointwise, 1), std::pair(depthwise, 400)}) {
      if (round == 2) filters.initialize(init::normal(0, 0.1));
      for (const int stride : {1, 2}) {
        const ConvOptions options{.stride = stride, .groups = groups};
        const Expr y = conv2d(wave_input(graph, {400, 5, 5}, 0), graph.parameter(filters), options);
        // An input is never prepared.
        const Expr expected =
            conv2d(wave_input(plain, {400, 5, 5}, 0), plain.input(filters.value()), options);
        check_close(numbers(y), numbers(expected), 1e-4);
      }
      graph.clear();
    }
  }
}

}  // namespace ebb::test
