// Each pass does its job: fewer kernels, less memory, and plans that serve again on new data.
#include <chrono>
#include <thread>

#include "tests/framework/expectations.h"

namespace ebb::test {

TEST_EVERYWHERE("fusion makes a chain a few kernels, however many limits it passes") {
  const Context context = context_on(device);
  const auto kernels = [&](const Passes& passes) {
    Graph graph(context, {.passes = passes});
    Expr y = graph.input({3}, {1, 2, 3});
    for (int i = 0; i < 300; ++i) y = i - y;
    check_values(y, {151, 152, 153});
    return graph.statistics().kernels_run;
  };
  CHECK(kernels({.fusion = false}) == 300);
  CHECK(kernels({}) <= 12);
}

TEST_EVERYWHERE("small programs of one size share a kernel, though neither reads the other") {
  Graph graph(context_on(device));
  const Expr row = graph.input({1, 4}, {1, 2, 3, 4}) * 2,
             column = graph.input({4, 1}, {4, 3, 2, 1}) + 1;
  const Expr square = transpose(graph.input({2, 2}, {1, 2, 3, 4})) - 1;
  check_values(matmul(row, column), {60});
  CHECK(graph.report().kernels == 2);
  // These cannot have one shape, as the last does not lie in order.
  check_values(matmul(square, reshape(column * column, {2, 2})), {18, 8, 52, 28});
}

TEST_EVERYWHERE("placement reuses the memory of dead values") {
  const auto peak = [&](const Passes& passes) {
    const Context context = context_on(device);
    const Parameter w = Model(context).add("w", {64, 64}, init::constant(1));
    Graph graph(context, {.passes = passes});
    const Expr average = graph.input({64, 64}, Numbers(4096, 1.0 / 64));
    Expr y = graph.parameter(w);
    for (int i = 0; i < 40; ++i) y = matmul(average, y);
    graph.backward(sum(y));
    check_values(w.gradient(), Numbers(4096, 1));
    return context.device().usage(Pool::values).peak + context.device().usage(Pool::gradients).peak;
  };
  CHECK(8 * peak({}) < peak({.placement = false}));
}

TEST_EVERYWHERE("a large value with a bias is not stored, though the gradient reads it too") {
  constexpr std::int64_t rows = 512, width = 256;
  const Context context = context_on(device);
  const Model model(context);
  const Parameter bias = model.add("bias", {width}, init::constant(0.25));
  const Parameter w = model.add("w", {width, 1}, init::constant(2));
  Graph graph(context);
  const Expr x = graph.input({rows, width}, Numbers(rows * width, 0.5)) + graph.parameter(bias);
  graph.backward(sum(matmul(sin(x), graph.parameter(w))));
  check_values(bias.gradient(), Numbers(width, rows * 2 * std::cos(0.75)));
  check_values(w.gradient(), Numbers(width, rows * std::sin(0.75)));
  // The sines, and their gradient.
  CHECK(context.device().usage(Pool::gradients).peak < 2.5 * rows * width * sizeof(float));
}

TEST_EVERYWHERE(
    "a large, cheap value is computed again after the peak, and gives the same gradients") {
  constexpr std::int64_t rows = 1 << 21, width = 4, layers = 4;
  const Context context = context_on(device);
  const Model model(context);
  const Parameter row = model.add("row", {width}, init::constant(1));
  const Parameter w = model.add("w", {width, width}, init::constant(0.25));
  const Parameter scale = model.add("scale", {width}, init::constant(2));
  Graph graph(context);
  Expr x = broadcast_to(graph.parameter(row), {rows, width});
  for (int i = 0; i < layers; ++i) {
    x = relu(matmul(x, graph.parameter(w)) * graph.parameter(scale));
  }
  graph.backward(mean(x));
  // The loss is the mean of row, times (4 w scale) to the fourth power.
  check_values(row.gradient(), Numbers(width, 4));
  check_values(scale.gradient(), Numbers(width, 8));
  check_values(w.gradient(), Numbers(width * width, 16));
  // Otherwise each layer would keep two values.
  CHECK(context.device().usage(Pool::gradients).peak <
        (2 * layers - 0.5) * rows * width * sizeof(float));
}

TEST_EVERYWHERE("the gradient of a pooled relu reaches the winners that are positive") {
  const Context context = context_on(device);
  const Parameter x = Model(context).add("x", {1, 2, 4}, init::constant(0));
  x.set({1, 3, -1, -2, 3, 2, -4, 0});
  for (const double direct : {0, 1}) {
    Graph graph(context);
    const Expr positive = relu(graph.parameter(x));
    Expr loss = sum(max_pool2d(positive, {.window = 2}) * graph.input({2}, {10, 20}));
    if (direct > 0) loss = loss + sum(positive);
    check_values(grad(loss, positive),
                 {direct, 10 + direct, 20 + direct, direct, direct, direct, direct, direct});
    graph.backward(loss);
    // The second pass adds to the first.
    check_values(x.gradient(), {direct, 10 + 11 * direct, 0, 0, direct, direct, 0, 0});
  }
}

TEST_EVERYWHERE("biases that are added together share one sum of their gradient") {
  constexpr std::int64_t rows = 512, width = 256;
  const Context context = context_on(device);
  const Model model(context);
  const Parameter first = model.add("first", {width}, init::constant(0.25));
  const Parameter second = model.add("second", {width}, init::constant(0.5));
  const Parameter third = model.add("third", {rows, 1}, init::constant(0.125));
  Numbers inputs;
  for (std::int64_t i = 0; i < rows * width; ++i) {
    const std::int64_t row = i / width;
    inputs.push_back(static_cast<double>(i % width + row) / -512);
  }
  Numbers by_column(width), by_row(rows);
  Graph graph(context, {.passes = {.reduction_fusion = false}});
  const Profiler profiler(context);
  // The second pass adds to the gradients.
  for (int pass = 0; pass < 2; ++pass) {
    graph.clear();
    const Expr x = graph.input({rows, width}, inputs);
    graph.backward(
        sum(sin(x + graph.parameter(first) + graph.parameter(third) + graph.parameter(second))));
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      by_column[i % width] += std::cos(inputs[i] + 0.875);
      by_row[i / width] += std::cos(inputs[i] + 0.875);
    }
    check_values(first.gradient(), by_column);
    check_values(second.gradient(), by_column);
    check_values(third.gradient(), by_row);
  }
  std::uint64_t sums = 0;
  for (const ProfileRow& row : profiler.rows()) {
    if (row.backward && (row.kernel == "reduction")) sums += row.calls;
  }
  CHECK(sums == 4);
}

// The values of random programs are too small for some of the passes.
TEST_EVERYWHERE("any one part of fusion may be off, or alone, where values are large") {
  constexpr std::int64_t rows = 512, width = 128;
  const Context context = context_on(device);
  const Model model(context, {.dtype = DType::f64});
  const Parameter first = model.add("first", {width}, init::normal());
  const Parameter second = model.add("second", {width}, init::normal());
  const Parameter w = model.add("w", {width, 2}, init::normal());
  const Tensor input = Tensor::normal(context.device(), {rows, width});
  SGD optimizer(model);
  const auto differentiate = [&](const Passes& passes) {
    optimizer.zero_grad();
    Graph graph(context, {.precision = DType::f64, .passes = passes});
    const Expr x = graph.input(input) + graph.parameter(first) + graph.parameter(second);
    const Expr gates = matmul(sin(x), graph.parameter(w)) * 0.1;
    graph.backward(mean(tanh(slice(gates, 1, 0, 1)) * sigmoid(slice(gates, 1, 1, 2))));
  };
  differentiate(Passes::none());
  const Numbers of_bias = first.gradient().to_vector<double>(),
                of_w = w.gradient().to_vector<double>();
  for (unsigned part = 0; part < 16; ++part) {
    CAPTURE(part);
    differentiate(parts_of_fusion(part < 8 ? 1U << part : ~(1U << (part - 8))));
    check_values(first.gradient(), of_bias, 1e-12);
    check_values(second.gradient(), of_bias, 1e-12);
    check_values(w.gradient(), of_w, 1e-12);
  }
}

TEST_EVERYWHERE("every replay of a network with branches gives the gradients of its first run") {
  const Context context = context_on(device);
  const Model model(context);
  const Conv2d left(model.scope("left"), 8, 16, 3), right(model.scope("right"), 8, 16, 3);
  const Conv2d last(model.scope("last"), 16, 16, 1);
  const Linear output(model.scope("output"), 16 * 7 * 7, 10);
  const Tensor images = Tensor::normal(context.device(), {16, 8, 16, 16});
  SGD optimizer(model);
  Graph graph(context, {.precision = DType::f64});
  const auto gradients = [&] {
    optimizer.zero_grad();
    graph.clear();
    const Expr x = graph.input(images);
    const Expr maps = last(max_pool2d(tanh(left(x)) * sigmoid(right(x))));
    graph.backward(mean(square(output(flatten(maps, 1)))));
    std::vector<Numbers> all;
    for (const Parameter& parameter : model.parameters()) {
      all.push_back(parameter.gradient().to_vector<double>());
    }
    return all;
  };
  const std::vector<Numbers> first = gradients();
  for (int step = 0; step < 2 || (device != "cpu" && graph.statistics().replays < 20); ++step) {
    REQUIRE(step < 600);
    if (step > 1 && graph.statistics().replays == 0) {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
    gradients();
    for (std::size_t i = 0; i < first.size(); ++i) {
      check_values(model.parameters()[i].gradient(), first[i]);
    }
  }
}

TEST_EVERYWHERE("a reused plan sees new inputs, scalars, labels, masks and learning rates") {
  const Context context = context_on(device);
  const Model model(context);
  const Parameter w = model.add("w", {32}, init::normal());
  SGD optimizer(model);
  // As one kernel, the step would not be worth replaying.
  Graph graph(context, {.passes = {.reduction_fusion = false}});
  Numbers weights = w.value().to_vector<double>(), last_mask;
  // A GPU replays only once its kernels are compiled, which happens in the background.
  const auto waits = [&] { return device != "cpu" && graph.statistics().replays < 10; };
  int step = 0;
  for (; step < 12 || (waits() && step < 600); ++step) {
    if (step >= 12) std::this_thread::sleep_for(std::chrono::milliseconds(100));
    const double input = 1 + std::cos(step) / 2, scalar = 1 + std::sin(step) / 2;
    const int label = step * 7 % 32;
    optimizer.set_learning_rate(0.01 * (1 + step % 3));
    const Expr mask = dropout(graph.input({32}, Numbers(32, input)), 0.5);
    const Expr loss = cross_entropy(graph.parameter(w) * mask * scalar, label);
    graph.keep(mask);
    graph.backward(loss);
    optimizer.step();

    Numbers kept = mask.to_vector<double>(), scores(32);
    double total = 0;
    for (int i = 0; i < 32; ++i) {
      kept[i] = kept[i] != 0 ? 2 : 0;
      total += std::exp(scores[i] = weights[i] * kept[i] * input * scalar);
    }
    check_values(loss, {std::log(total) - scores[label]}, 1e-4);
    for (int i = 0; i < 32; ++i) {
      const double slope = std::exp(scores[i]) / total - (i == label ? 1 : 0);
      weights[i] -= optimizer.learning_rate() * slope * kept[i] * input * scalar;
    }
    check_values(w.value(), weights, 1e-4);
    CHECK(std::exchange(last_mask, kept) != kept);
    graph.clear();
  }
  CHECK(graph.statistics().plans_built == 1);
  CHECK(graph.statistics().plans_reused == step - 1);
  CHECK_FALSE(waits());
}

TEST_CASE("graphs that differ in one operand or attribute get their own plans") {
  Graph graph(context_on("cpu"));
  for (int round = 0; round < 8; ++round) {
    graph.clear();
    const int start = round % 2;
    const bool twice = round % 4 >= 2;
    const Expr a = graph.input({2}, {1, 2}), b = graph.input({2}, {10, 20});
    const Expr y = slice((a - b) * (twice ? a : b), 0, start, start + 1);
    CHECK(y.item() == (twice ? -9 : -90) * (start == 0 ? 1 : 4));
  }
  CHECK(graph.statistics().plans_built == 4);
}

TEST_CASE("the plan cache drops old plans and keeps the one in use") {
  Graph graph(context_on("cpu"));
  const auto builds = [&](int size) {
    graph.clear();
    const auto before = graph.statistics().plans_built;
    CHECK(sum(graph.input({size}, Numbers(size, 1))).item() == size);
    return graph.statistics().plans_built > before;
  };
  CHECK(builds(2));
  for (int size = 3; size < 1000; ++size) {
    CHECK(builds(size));
    CHECK_FALSE(builds(2));
  }
  CHECK(builds(3));
}

TEST_CASE("ever new shapes make a graph start afresh, with no plan left to mistake") {
  Graph graph(context_on("cpu"));
  const auto negated = [&] { return (-graph.input({}, {3})).item(); };
  CHECK(negated() == -3);
  for (int size = 2; size < 160'000; ++size) broadcast_to(graph.input({}, {1}), {size});
  graph.clear();
  CHECK(square(graph.input({}, {3})).item() == 9);
  CHECK(negated() == -3);
  CHECK(graph.statistics().plans_built == 3);
}

}  // namespace ebb::test
