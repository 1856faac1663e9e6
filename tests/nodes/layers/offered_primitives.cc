// Norms, convolutions and products give the same through what a device offers for them.
#include <set>

#include "tests/nodes/layers/offered_primitives.h"

namespace ebb::test {
namespace {

TEST_CASE("small norms and sums give the same in programs with reductions") {
  for (const auto& [dtype, tolerance] : {std::pair(DType::f32, 1e-5), {DType::f16, 0x1p-8}}) {
    check_offered(dtype, tolerance, 0, [](Graph& graph, const Model& model) {
      const auto add = [&](const Shape& shape) { return wave_parameter(graph, model, shape); };
      const Expr image = add({2, 3, 9, 4}), scale = add({4}), shift = add({4}), weight = add({9});
      const Expr x = permute(image, {0, 3, 1, 2});
      const Expr by_channel = batch_norm(x, scale, shift) + group_norm(x, 2);
      return sum(by_channel * layer_norm(x, weight) + rms_norm(x), {0, 2});
    });
  }
}

/// A layer norm's derivatives, each relative to its largest. In f64 it is composed of other ops.
Numbers norm_derivatives(const Context& context, DType dtype, const Shape& shape, bool twice) {
  const Model model(context);
  Graph graph(context, {.precision = dtype, .passes = {.replay = false}});
  const Expr x = wave_parameter(graph, model, shape);
  const Expr weight = wave_parameter(graph, model, {shape[-1]});
  const Expr bias = wave_parameter(graph, model, {shape[-1]});
  const Expr distance = x - unsqueeze(mean(x, {-1}), -1);
  const Expr deviation = sqrt(unsqueeze(mean(square(distance), {-1}), -1) + 1e-5);
  const Expr y =
      dtype == DType::f64 ? distance / deviation * weight + bias : layer_norm(x, weight, bias);
  Expr loss = weighted_sum(graph, sin(y));
  if (twice) {
    const std::vector<Expr> slopes = grad(loss, std::vector{x, weight, bias});
    for (const Expr& slope : slopes) loss = loss + weighted_sum(graph, slope);
  }
  graph.backward(loss);
  Numbers all;
  for (const Parameter& parameter : model.parameters()) {
    Numbers own = numbers(parameter.gradient());
    const double largest = std::abs(std::ranges::max(own, {}, [](double v) { return v * v; }));
    for (const double value : own) all.push_back(value / largest);
  }
  return all;
}

TEST_EVERYWHERE("a large layer norm has the derivatives of its formula") {
  const Context context = context_on(device);
  for (const Shape& shape : {Shape{3, 67, 392}, Shape{33, 2048}}) {
    for (const auto& [dtype, tolerance] : {std::pair(DType::f32, 1e-4), {DType::f16, 0x1p-6}}) {
      const bool twice = dtype == DType::f32;
      check_close(norm_derivatives(context, dtype, shape, twice),
                  norm_derivatives(context_on("cpu"), DType::f64, shape, twice), tolerance);
    }
  }
}

TEST_EVERYWHERE("a strided convolution of few channels gives in f16 what it does in f64") {
  struct Case {
    Shape image, filters;
    int padding;
  };
  for (const Case& one : {Case{{2, 3, 64, 66}, {8, 3, 7, 7}, 3},
                          {{1, 65, 67}, {3, 1, 3, 4}, 0},
                          {{1, 4, 71, 64}, {8, 4, 4, 3}, 1},
                          {{2, 2, 64, 69}, {2, 2, 5, 6}, 8}}) {
    const auto build = [&](Graph& graph, const Model& model) {
      const Expr image = wave_parameter(graph, model, one.image);
      return conv2d(image, wave_parameter(graph, model, one.filters),
                    {.stride = 2, .padding = one.padding});
    };
    check_close(scaled_results(context_on(device), DType::f16, build),
                scaled_results(context_on("cpu"), DType::f64, build), 0x1p-6);
  }
}

TEST_ON_DEVICES("depthwise convolutions of any window and stride give what they do in f64") {
  struct Case {
    std::int64_t channels, height, width;
    ConvOptions options;
  };
  for (Case one : {Case{96, 3, 3, {.padding = 1}},
                   {144, 3, 3, {.stride = 2, .padding = 1}},
                   {8, 5, 5, {.padding = 2}},
                   {136, 5, 5, {.stride = 2}},
                   {40, 7, 7, {.padding = 3}},
                   {24, 1, 9, {.stride = {1, 2}, .padding = {0, 4}}},
                   {16, 3, 3, {.padding = 3, .dilation = 2}},
                   {32, 4, 2, {.stride = 3, .padding = 1, .dilation = {2, 3}}}}) {
    one.options.groups = one.channels;
    const auto build = [&](Graph& graph, const Model& model) {
      const Expr image = wave_parameter(graph, model, {3, one.channels, 19, 14});
      return conv2d(image, wave_parameter(graph, model, {one.channels, 1, one.height, one.width}),
                    one.options);
    };
    INFO(one.channels, " channels");
    const Numbers exact = scaled_results(context_on("cpu"), DType::f64, build);
    check_close(scaled_results(context_on(device), DType::f32, build), exact, 1e-4);
    check_close(scaled_results(context_on(device), DType::f16, build), exact, 0x1p-6);
  }
}

TEST_ON_DEVICES("large products and recurrences of odd sizes give in 16 bits what they do in f64") {
  const auto build = [](Graph& graph, const Model& model) {
    const auto add = [&](const Shape& shape) { return wave_parameter(graph, model, shape); };
    const LSTM lstm(model.scope("lstm"), 301, 301);
    const Expr states = stack(lstm(unbind(add({4, 100, 301}))).outputs);
    return linear(states, add({2501, 301}), add({2501}));
  };
  check_close(scaled_results(context_on(device), DType::f16, build),
              scaled_results(context_on("cpu"), DType::f64, build), 0x1p-6);
}

TEST_CASE("a folded convolution names the user's line if its filters are of another graph") {
  const Context context = context_on("simulated");
  Graph graph(context, {.precision = DType::f16}), other(context, {.precision = DType::f16});
  const Expr image = graph.zeros({3, 64, 64}), filters = other.zeros({8, 3, 3, 3});
  CHECK_THROWS_WITH(conv2d(image, filters, {.stride = 2}),
                    doctest::Contains("offered_primitives.cc"));
}

TEST_ON_DEVICES("passes over large values give the same in either direction") {
  const auto build = [](Graph& graph, const Model& model) {
    const auto add = [&](const Shape& shape) { return wave_parameter(graph, model, shape); };
    const Expr rows = add({17, 127, 1, 16}), columns = add({1, 1, 65, 16});
    const Expr x = permute(sin(rows * 3 + columns), {0, 3, 1, 2});
    const Expr scale = add({16}), shift = add({16});
    return sum(sin(batch_norm(sin(batch_norm(x, scale, shift)), shift, scale)), {2});
  };
  check_close(scaled_results(context_on(device), DType::f32, build),
              scaled_results(context_on("cpu"), DType::f64, build), 1e-3);
}

Expr residual_block(Graph& graph, const Model& model, std::int64_t rows, std::int64_t width) {
  const auto add = [&](const Shape& shape) { return wave_parameter(graph, model, shape); };
  const Expr x = add({rows, width}), w = add({width, width}) / static_cast<double>(width),
             b = add({width});
  const Expr hidden = x + linear(relu(linear(x, w, b + 0.125)), w);
  return relu(linear(hidden, w, b + 0.125) + hidden);
}

TEST_CASE("products take a residual and a relu as their epilogue where a device offers that") {
  const Context context = context_on("simulated");
  auto& gpu = static_cast<SimulatedGpu&>(detail::state_of(context.device()).backend());
  gpu.multiplies_in_16_bits = true;
  std::vector<std::pair<bool, bool>> epilogues;
  gpu.run_optional = [&](const detail::Primitive& primitive, void* const* operands) {
    const auto& product = std::get<detail::Product>(primitive);
    epilogues.emplace_back(product.has_residual, product.rectified);
    run_defined(product, operands);
  };
  const auto build = [](Graph& graph, const Model& model) {
    return residual_block(graph, model, 5, 8);
  };
  check_close(scaled_results(context, DType::f16, build),
              scaled_results(context_on("cpu"), DType::f64, build), 0x1p-7);
  epilogues.resize(3);
  CHECK(epilogues == decltype(epilogues){{false, true}, {true, false}, {true, true}});
}

TEST_CASE("epilogues give what separate kernels do, NaN too [gpu]" * doctest::skip(!has_gpu())) {
  for (const auto& [rows, width] :
       {std::pair(1 << 15, 64), {1024, 512}, {1 << 15, 72}, {128, 2048}}) {
    const auto results = [&, rows = rows, width = width](bool epilogues) {
      const Context context = context_on("gpu");
      const Model model(context);
      Graph graph(context, {.precision = DType::f16, .passes = {.epilogues = epilogues}});
      const Expr y = residual_block(graph, model, rows, width);
      const Expr spoilt = masked_fill(y, unsqueeze(arange(graph, rows), 1) == 70, NAN);
      const Expr weight = wave_parameter(graph, model, {width, width}) / width;
      return numbers(concatenate({relu(linear(spoilt, weight)), relu(linear(y, weight) + spoilt)}));
    };
    check_close(results(true), results(false), 0x1p-8);
  }
}

TEST_CASE("a linear layer gives the same when the device's product adds the bias") {
  check_offered(DType::f32, 1e-5, 1, [](Graph& graph, const Model& model) {
    const Expr x = wave_parameter(graph, model, {2, 3, 8});
    const Expr weight = wave_parameter(graph, model, {5, 8});
    return linear(x, weight, slice(wave_parameter(graph, model, {6}), 0, 1, 6));
  });
}

/// A linear layer, a norm, an LSTM and another linear layer, with no two widths alike.
Expr tag_sequence(Graph& graph, const Model& model) {
  const auto add = [&](const Shape& shape) { return wave_parameter(graph, model, shape); };
  const Expr weight = add({16, 24}), bias = add({16}), last = add({40, 8});
  const LSTM lstm(model.scope("lstm"), 16, 8);
  for (const Parameter& parameter : model.scope("lstm").parameters())
    parameter.set(wave(parameter.shape().size(), 1));
  const Expr x = layer_norm(linear(wave_input(graph, {12, 4, 24}, 0), weight, bias));
  return linear(stack(lstm(rows_of(x)).outputs), last);
}

TEST_EVERYWHERE("a model with an LSTM gives in 16 bits what it does in f64") {
  const Numbers exact = scaled_results(context_on("cpu"), DType::f64, tag_sequence);
  check_close(scaled_results(context_on(device), DType::bf16, tag_sequence), exact, 0x1p-4);
  check_close(scaled_results(context_on(device), DType::f16, tag_sequence), exact, 0x1p-7);
}

TEST_CASE("products beside an LSTM stay in bf16, and only those of its loop do not") {
  const Context context = context_on("simulated");
  auto& gpu = static_cast<SimulatedGpu&>(detail::state_of(context.device()).backend());
  std::multiset<std::array<std::int64_t, 3>> products;
  gpu.multiplies_in_16_bits = true;
  gpu.run_optional = [&](const detail::Primitive& primitive, void* const* operands) {
    const auto& product = std::get<detail::Product>(primitive);
    CHECK(product.dtype == DType::bf16);
    products.insert({product.m, product.k, product.n});
    run_defined(product, operands);
  };
  check_close(scaled_results(context, DType::bf16, tag_sequence),
              scaled_results(context_on("cpu"), DType::f64, tag_sequence), 0x1p-4);
  // As rows, inner size and columns, for the 48 rows of all positions.
  CHECK(products == decltype(products){{48, 24, 16},
                                       {48, 16, 32},
                                       {48, 8, 40},  // values
                                       {48, 40, 8},
                                       {48, 32, 16},  // the operands' gradients
                                       {40, 48, 8},
                                       {32, 48, 8},
                                       {32, 48, 16},
                                       {16, 48, 24}});
}

TEST_CASE("products that a device has padded give the same, whichever sizes are odd") {
  for (const Shape& size : {Shape{5, 7, 3}, Shape{8, 9, 16}, Shape{16, 8, 13}, Shape{3, 8, 8}}) {
    const auto build = [&](Graph& graph, const Model& model) {
      const auto add = [&](const Shape& shape) { return wave_parameter(graph, model, shape); };
      const Expr y =
          linear(sin(add({2, size[0], size[1]})), add({size[2], size[1]}), add({size[2]}));
      return matmul(transpose(reshape(y, {2 * size[0], size[2]})), add({2 * size[0], 5}));
    };
    const Context context = context_on("simulated");
    auto& gpu = static_cast<SimulatedGpu&>(detail::state_of(context.device()).backend());
    gpu.product_granule = 8;
    gpu.multiplies_in_16_bits = true;
    int runs = 0;
    gpu.run_optional = [&](const detail::Primitive& primitive, void* const* operands) {
      const auto& product = std::get<detail::Product>(primitive);
      runs += std::gcd(std::gcd(product.a.pitch, product.b.pitch), product.n) % 8 == 0 ? 1 : -100;
      run_defined(product, operands);
    };
    check_close(scaled_results(context, DType::f16, build),
                scaled_results(context_on("cpu"), DType::f64, build), 0x1p-7);
    CHECK(runs == 6);
  }
}

TEST_CASE("a recurrence with padded products gives the same") {
  const Context context = context_on("simulated");
  static_cast<SimulatedGpu&>(detail::state_of(context.device()).backend()).product_granule = 7;
  check_close(scaled_results(context, DType::f32, tag_sequence),
              scaled_results(context_on("cpu"), DType::f64, tag_sequence), 1e-5);
}

TEST_CASE("a cell with a norm and a bias is one loop on a device that fuses both") {
  const auto kernels = [](int length) {
    const Context context = context_on("simulated");
    auto& gpu = static_cast<SimulatedGpu&>(detail::state_of(context.device()).backend());
    gpu.run_optional = [](const detail::Primitive&, void* const*) { FAIL("a loop holds none"); };
    const Model model(context);
    const Linear layer(model, 8, 8);
    const auto step = cell([&](const Expr& h, const Expr& x) { return layer_norm(layer(h) + x); });
    Graph graph(context, {.precision = DType::bf16});
    Expr h = wave_input(graph, {8}, 1);
    for (const Expr& x : wave_inputs(graph, length, {8})) h = step(h, x);
    graph.backward(weighted_sum(graph, h));
    return graph.statistics().kernels_run;
  };
  CHECK(kernels(10) == kernels(30));
}

}  // namespace
}  // namespace ebb::test
