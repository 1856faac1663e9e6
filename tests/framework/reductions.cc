// Programs that hold reductions: that they form, and that they give what the separate ops do.
#include <random>
#include <thread>

#include "tests/framework/expectations.h"

namespace ebb::test {
namespace {

Numbers drawn(std::mt19937& generator, std::int64_t count) {
  Numbers values(count);
  // Multiples of 1/32 are the same in every type.
  for (double& value : values) value = (static_cast<int>(generator() % 129) - 64) / 32.0;
  return values;
}

Parameter add_drawn(const Model& model, std::mt19937& generator, const Shape& shape) {
  Parameter added = model.add(std::to_string(model.parameters().size()), shape, init::constant(0));
  added.set(drawn(generator, shape.size()));
  return added;
}

/// The kernels of a backward pass that move at least that many bytes.
int large_kernels(Graph& graph, const Context& context, const Expr& loss, double bytes) {
  const Profiler profiler(context);
  graph.backward(loss);
  int count = 0;
  for (const ProfileRow& row : profiler.rows()) {
    if (row.device != "host" && row.bytes >= bytes) count += static_cast<int>(row.calls);
  }
  return count;
}

Expr random_step(std::mt19937& generator, Graph& graph, const Model& model, const Expr& x) {
  const Shape shape = x.shape();
  const auto below = [&](int limit) { return static_cast<int>(generator() % limit); };
  std::vector<int> axes{shape.rank() - 1};
  if (below(2) == 0) axes = {below(shape.rank())};
  if (const int other = below(shape.rank()); below(3) == 0 && other != axes[0])
    axes.push_back(other);
  const auto weight = [&](const Shape& size) {
    return graph.parameter(add_drawn(model, generator, size));
  };
  constexpr ReduceOptions keep{.keep_dims = true};
  switch (below(11)) {
    case 0: return x - mean(x, axes, keep);
    case 1: return x / sqrt(mean(x * x, axes, keep) + 1);
    case 2: return x * softmax(x, axes[0]) + x;
    case 3: return sin(log_softmax(x, axes[0]));
    case 4: return layer_norm(x, weight({shape[-1]}), weight({shape[-1]}), {.epsilon = 0.1});
    case 5: return batch_norm(x, weight({shape[1]}), weight({shape[1]}), {.epsilon = 0.1});
    case 6: return x + detach(max(x, axes, keep) + min(x, axes, keep)) / 4;
    case 7: return tanh(x * weight({shape[-1]}) + weight({shape[-2], 1}));
    case 8: return transpose(x, below(shape.rank()), below(shape.rank())) * 0.75;
    case 9: return reshape(sin(x), {shape[0] * shape[1], shape.size() / shape[0] / shape[1]}) + 1;
    default: return shape[-1] % 2 == 0 || shape[-1] == 1 ? x * 2 : slice(x, -1, 1, shape[-1]);
  }
}

void check_chain(const std::vector<Numbers>& actual, const std::vector<Numbers>& expected,
                 double tolerance) {
  REQUIRE(actual.size() == expected.size());
  for (std::size_t k = 0; k < actual.size(); ++k) {
    // A gradient that should cancel is judged by the size of its terms, which is about 1 in all.
    double error = 0, size = k > 1 ? 1e-4 : 0;
    for (std::size_t i = 0; i < actual[k].size(); ++i) {
      error += std::pow(actual[k][i] - expected[k][i], 2);
      size += std::pow(expected[k][i], 2);
    }
    INFO("result ", k);
    CHECK(std::sqrt(error) <= tolerance * std::sqrt(size));
  }
}

/// The loss and each gradient of a random chain of ops. With `settles`, those of a later run too.
std::vector<Numbers> run_chain(const Context& context, unsigned seed, const GraphOptions& options,
                               bool settles) {
  const std::vector<Shape> shapes{{3, 70, 384},   {2, 33, 1001},  {1500, 3, 24},  {5, 6, 40, 64},
                                  {2, 3, 20'000}, {2, 2, 17'001}, {9, 8, 7, 145}, {6000, 12}};
  const Model model(context, {.dtype = options.precision == DType::f64 ? DType::f64 : DType::f32});
  Graph graph(context, options);
  std::mt19937 generator(seed);
  // A GPU fuses the column sums of the larger ones only.
  Shape shape = shapes[seed % shapes.size()];
  if (seed / 16 % 2 == 1) shape[0] *= 4;
  Expr x = graph.parameter(add_drawn(model, generator, shape));
  for (int step = 0; step < 4; ++step) x = random_step(generator, graph, model, x);
  const Expr wide = cast(x, model.parameters()[0].dtype());
  const Expr loss = mean(sin(wide + graph.input(x.shape(), drawn(generator, x.shape().size()),
                                                {.dtype = wide.dtype()})) +
                         1);
  const auto run = [&] {
    SGD(model, {.learning_rate = 1}).zero_grad();
    graph.backward(loss);
    std::vector<Numbers> results{{loss.item()}};
    for (const Parameter& one : model.parameters())
      results.push_back(one.gradient().to_vector<double>());
    return results;
  };
  std::vector<Numbers> first = run();
  if (!settles) return first;
  // From the third run on, the plan stays the same. It is replayed once all its kernels have been
  // compiled, unless it has too few.
  run();
  std::vector<Numbers> interpreted = run();
  for (int tries = 0; graph.statistics().replays == 0 && tries < 300; ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    run();
  }
  INFO(backward_plan_to_text(loss));
  check_chain(run(), interpreted, 0);
  return first;
}

}  // namespace

TEST_EVERYWHERE("random chains of reductions, views and weights give what the reference does") {
  const Context context = context_on(device), host({.device = "cpu", .threads = 2});
  const unsigned first = from_environment("EBB_FIRST_SEED", 0);
  for (unsigned seed = first;
       seed < first + from_environment("EBB_CHAINS", device == "gpu" ? 32 : 16); ++seed) {
    INFO("seed ", seed);
    const Context& own = device == "cpu" ? host : context;
    const bool is_narrow = seed / 8 % 2 == 1;
    const DType dtype = is_narrow ? DType::bf16 : DType::f32;
    check_chain(run_chain(own, seed, {.precision = dtype}, device == "gpu"),
                run_chain(host, seed, {is_narrow ? dtype : DType::f64, Passes::none()}, false),
                is_narrow ? 0x1p-7 : 1e-4);
  }
}

TEST_EVERYWHERE("a norm written with plain ops is one pass forward and one backward") {
  constexpr std::int64_t rows = 1024, width = 256;
  const Context context = context_on(device);
  const Model model(context);
  std::mt19937 generator(1);
  const Parameter input = add_drawn(model, generator, {rows, width});
  const Parameter gain = add_drawn(model, generator, {width});
  const Numbers mixing = drawn(generator, width);
  Graph graph(context, {.passes = {.chains = false}});
  const Expr x = graph.parameter(input);
  const Expr y = x / sqrt(mean(x * x, -1, {.keep_dims = true}) + 1) * graph.parameter(gain);
  // The product stands between the two passes, and is two kernels itself.
  const Expr loss = sum(matmul(y, graph.input({width}, mixing)));
  CHECK(large_kernels(graph, context, loss, 4.0 * rows * width) == 4);

  const Numbers values = input.value().to_vector<double>(),
                gains = gain.value().to_vector<double>();
  Numbers of_input(values.size()), of_gain(width);
  for (std::int64_t row = 0; row < rows; ++row) {
    const double* own = &values[row * width];
    double squares = 0, products = 0;
    for (int i = 0; i < width; ++i) {
      squares += own[i] * own[i];
      products += own[i] * gains[i] * mixing[i];
    }
    const double scale = 1 / std::sqrt(squares / width + 1);
    for (int i = 0; i < width; ++i) {
      of_gain[i] += own[i] * scale * mixing[i];
      of_input[row * width + i] =
          scale * gains[i] * mixing[i] - own[i] * products * std::pow(scale, 3) / width;
    }
  }
  check_values(input.gradient(), of_input);
  check_values(gain.gradient(), of_gain, 1e-4);
}

TEST_EVERYWHERE("cross-entropy and its gradient are one pass, with smoothing and weights too") {
  constexpr std::int64_t rows = 80, classes = 1003;
  const Context context = context_on(device);
  const Model model(context);
  const Parameter scores = model.add("scores", {rows, classes}, init::constant(0.5));
  std::vector<int> labels(rows, 7);
  labels[0] = -100;
  Graph graph(context, {.precision = DType::bf16});
  const Expr loss =
      cross_entropy(cast(graph.parameter(scores), DType::f32), graph.input({rows}, labels),
                    {.weight = graph.input({classes}, Numbers(classes, 2), {.dtype = DType::f32}),
                     .ignore_index = -100,
                     .label_smoothing = 0.25});
  CHECK(large_kernels(graph, context, loss, 2.0 * rows * classes) <= 2);
  // With equal scores every class has the probability 1 / classes.
  CHECK(loss.item() == doctest::Approx(std::log(classes)));
  const Numbers slopes = scores.gradient().to_vector<double>();
  CHECK(slopes[7] == 0);
  CHECK(slopes[classes + 7] * (rows - 1) == doctest::Approx(0.75 / classes - 0.75).epsilon(0.01));
  CHECK(slopes[classes + 8] * (rows - 1) * classes == doctest::Approx(0.75).epsilon(0.01));
}

TEST_EVERYWHERE("a batch norm's variance survives a large mean, and an outlier in each image") {
  constexpr std::int64_t count = 6 << 14;
  Graph graph(context_on(device));
  for (const std::int64_t images : {1, 2, 6, 16, 18}) {
    std::vector<float> values(2 * count);
    for (std::int64_t i = 0; i < count; ++i) values[2 * i] = i % 2 == 0 ? 4095 : 4097;
    for (std::int64_t i = 0; i < images; ++i) values[2 * (count * i / images) + 1] = 1234.567F;
    const Expr y = batch_norm(graph.input({count, 2}, values), graph.input({2}, {1, 1}),
                              graph.input({2}, {0, 0}), {.epsilon = 0});
    check_values(select(y, 0, 0), {-1, std::sqrt(double{count} / double(images) - 1)});
  }
}

TEST_EVERYWHERE("a formula may hold more reductions than one program can") {
  Graph graph(context_on(device));
  Expr x = graph.input({256, 256}, Numbers(256L * 256, 1)), total = x;
  for (int i = 0; i < 40; ++i) {
    x = cos(x);
    total = total + x / sum(x, -1, {.keep_dims = true});
  }
  check_values(total, Numbers(256L * 256, 1 + 40.0 / 256));
}

}  // namespace ebb::test
