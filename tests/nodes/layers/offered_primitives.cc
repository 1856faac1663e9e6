// The lowerings to optional primitives, on a simulated GPU that runs those by their definitions.
#include <set>

#include "devices/base/convert.h"
#include "tests/framework/simulated_gpu.h"
#include "tests/nodes/layers/layer_checks.h"

namespace ebb::test {
namespace {

using detail::Attention;

Numbers fetch_all(const void* from, DType dtype, std::int64_t count) {
  CHECK(reinterpret_cast<std::uintptr_t>(from) % 16 == 0);
  Numbers values(count);
  detail::convert(from, dtype, values.data(), DType::f64, values.size());
  return values;
}

void store_all(const Numbers& values, DType dtype, void* to) {
  CHECK(reinterpret_cast<std::uintptr_t>(to) % 16 == 0);
  detail::convert(values.data(), DType::f64, to, dtype, values.size());
}

/// For a batch of 1.
void run_defined(const detail::Product& p, void* const* operands) {
  REQUIRE(p.batch == 1);
  const auto at = [](const detail::Product::Matrix& matrix, std::int64_t i, std::int64_t j) {
    return matrix.transposed ? j * matrix.pitch + i : i * matrix.pitch + j;
  };
  const Numbers a = fetch_all(operands[0], p.dtype, at(p.a, p.m - 1, p.k - 1) + 1);
  const Numbers b = fetch_all(operands[1], p.dtype, at(p.b, p.k - 1, p.n - 1) + 1);
  const Numbers bias = p.biased ? fetch_all(operands[2], p.dtype, p.n) : Numbers(p.n);
  const int added = p.biased ? 3 : 2;
  const DType stored = p.wide ? DType::f32 : p.dtype;
  Numbers c = p.has_residual || p.accumulate ? fetch_all(operands[added], stored, p.m * p.n)
                                             : Numbers(p.m * p.n);
  for (std::int64_t i = 0; i < p.m * p.n; ++i) {
    c[i] += bias[i % p.n];
    for (std::int64_t k = 0; k < p.k; ++k) c[i] += a[at(p.a, i / p.n, k)] * b[at(p.b, k, i % p.n)];
    if (p.rectified && c[i] < 0) c[i] = 0;
  }
  store_all(c, stored, operands[added + p.has_residual]);
}

/// Without dropout, and for a width of 1, which keeps it quick.
void run_defined(const Attention& a, void* const* operands) {
  const auto given = [&](int i, std::int64_t batch, std::int64_t head, std::int64_t position) {
    return batch * a.strides[i][0] + head * a.strides[i][1] + position * a.strides[i][2];
  };
  const auto fetch = [&](int i, std::int64_t heads, std::int64_t positions) {
    return fetch_all(operands[i], a.dtype, given(i, a.batch - 1, heads - 1, positions - 1) + 1);
  };
  const Numbers q = fetch(0, a.heads, a.queries), k = fetch(1, a.key_heads, a.keys);
  const Numbers v = fetch(2, a.key_heads, a.keys);
  const bool forward = a.kind == Attention::Kind::forward;
  const std::int64_t rows = a.batch * a.heads * a.queries;
  const auto saved = [&](int i, DType dtype) {
    return forward ? Numbers(rows) : fetch_all(operands[i], dtype, rows);
  };
  Numbers y = saved(5, a.dtype), logs = saved(6, DType::f32), dy = saved(7, a.dtype);
  const auto [samples, heads, queries] = a.mask;
  const Numbers mask = fetch_all(operands[4], a.dtype, samples * heads * queries * a.keys);
  Numbers dq(rows), dk(a.batch * a.key_heads * a.keys), dv(dk.size()), ds(rows * a.keys);
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::int64_t i = row % a.queries, head = row / a.queries % a.heads;
    const std::int64_t batch = row / a.queries / a.heads, shared = head / (a.heads / a.key_heads);
    const std::int64_t own = (batch * a.queries + i) * a.heads + head;
    const double query = a.scale * q[given(0, batch, head, i)];
    double total = 0;
    for (std::int64_t j = 0; j < a.keys && (!a.causal || j <= i); ++j) {
      const double key = k[given(1, batch, shared, j)], value = v[given(2, batch, shared, j)];
      const double added =
          mask.empty()
              ? 0
              : mask[((batch % samples * heads + head % heads) * queries + i % queries) * a.keys +
                     j];
      const double weight = std::exp(query * key + added - logs[row]);
      const double slope = weight * dy[own] * (value - y[own]);
      const std::int64_t other = (batch * a.keys + j) * a.key_heads + shared;
      total += weight;
      ds[row * a.keys + j] = slope;
      if (forward) y[own] += weight * value;
      dq[own] += slope * a.scale * key;
      dk[other] += slope * query;
      dv[other] += weight * dy[own];
    }
    if (total == 0 && a.is_short) continue;
    y[own] /= total;
    logs[row] = std::log(total);
  }
  if (forward) {
    store_all(y, a.dtype, operands[5]);
    return store_all(logs, DType::f32, operands[6]);
  }
  if (a.gives_scores) store_all(ds, a.dtype, operands[11]);
  for (int i = 0; i < 3; ++i) {
    const Numbers& slopes = i == 0 ? dq : i == 1 ? dk : dv;
    const std::int64_t run = a.interleaves() ? a.heads : std::ssize(slopes);
    for (std::int64_t first = 0; first < std::ssize(slopes); first += run) {
      store_all(Numbers(slopes.begin() + first, slopes.begin() + first + run), a.dtype,
                static_cast<std::byte*>(operands[8 + i]) + 3 * first * size_of(a.dtype));
    }
  }
}

/// Checks a result and its gradients on such a GPU against the CPU's, which offers neither.
void check_offered(DType dtype, double tolerance, int least_runs,
                   const std::function<Expr(Graph&, const Model&)>& build) {
  int runs = 0;
  const auto results = [&](const Context& context) {
    const Model model(context);
    Graph graph(context, {.precision = dtype, .passes = {.replay = false}});
    const Expr y = build(graph, model);
    graph.keep(y);
    graph.backward(weighted_sum(graph, y));
    Numbers all = numbers(y);
    for (const Parameter& parameter : model.parameters()) {
      for (const double value : numbers(parameter.gradient())) all.push_back(value);
    }
    return all;
  };
  const Context offering = context_on("simulated");
  auto& gpu = static_cast<SimulatedGpu&>(detail::state_of(offering.device()).backend());
  gpu.run_optional = [&](const detail::Primitive& primitive, void* const* operands) {
    ++runs;
    if (const auto* product = std::get_if<detail::Product>(&primitive)) {
      return run_defined(*product, operands);
    }
    run_defined(std::get<Attention>(primitive), operands);
  };
  check_close(results(offering), results(context_on("cpu")), tolerance);
  CHECK(runs >= least_runs);
}

Expr wave_parameter(Graph& graph, const Model& model, const Shape& shape) {
  const std::size_t number = model.parameters().size();
  const Parameter added = model.add(std::to_string(number), shape, init::constant(0));
  added.set(wave(shape.size(), static_cast<double>(number)));
  return graph.parameter(added);
}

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

/// Of y and of each parameter's gradient, each relative to its largest.
template <class Build>
Numbers scaled_results(const Context& context, DType dtype, const Build& build) {
  const Model model(context);
  Graph graph(context, {.precision = dtype});
  const Expr y = build(graph, model);
  graph.keep(y);
  graph.backward(weighted_sum(graph, y));
  Numbers all;
  const auto add = [&](const Numbers& own) {
    const double largest = std::abs(std::ranges::max(own, {}, [](double v) { return v * v; }));
    for (const double value : own) all.push_back(value / largest);
  };
  add(numbers(y));
  for (const Parameter& parameter : model.parameters()) add(numbers(parameter.gradient()));
  return all;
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

TEST_ON_DEVICES("large attention with masks gives in 16 bits what it does in f64") {
  for (const int form : {0, 1, 2}) {
    const auto build = [&](Graph& graph, const Model& model) {
      const auto add = [&](const Shape& shape) { return wave_parameter(graph, model, shape); };
      const Expr first = graph.input({4, 1, 1, 1}, std::vector{0, 5, 200, 260});
      AttentionOptions options{.causal = form > 0};
      if (form < 2) options.mask = arange(graph, 260, {.dtype = DType::i32}) >= first;
      if (form == 2) options.offset = 3;
      const Expr q = add({4, 4, 260, 16}), k = add({4, 2, 260, 16});
      return scaled_dot_product_attention(q, k, add({4, 2, 260, 16}), options);
    };
    INFO("form ", form);
    const Numbers exact = scaled_results(context_on("cpu"), DType::f64, build);
    check_close(scaled_results(context_on(device), DType::f16, build), exact, 0x1p-6);
    check_close(scaled_results(context_on(device), DType::bf16, build), exact, 0x1p-3);
  }
}

/// Long attention with one of several kinds of mask, or its gradient.
Expr long_attention(Graph& graph, const Model& model, int form, bool fused) {
  const auto add = [&](const Shape& shape) { return wave_parameter(graph, model, shape); };
  // Samples or key heads may be the more, and queries or keys.
  const std::int64_t batch = form % 2 == 0 ? 3 : 1, key_heads = 2, width = form % 3 == 0 ? 8 : 3;
  const std::int64_t queries = form == 1 ? 530 : form == 2 ? 515 : 150, keys = 515;
  const std::int64_t heads = form == 2 ? key_heads : 2 * key_heads;
  AttentionOptions options{.causal = form % 4 != 0, .fused = fused};
  const Expr q = transpose(add({batch, queries, heads, width}), 1, 2);
  const Expr k = add({batch, key_heads, keys, width}), v = add({batch, key_heads, keys, width});
  if (form == 4) options.mask = wave_input(graph, {batch, 1, 1, keys}, 1) > 0;
  if (form == 5) options.mask = wave_input(graph, {heads, queries, keys}, 2) * 3;
  if (form == 6 || form == 7) options.mask = add({heads, 1, keys});
  if (form == 8) options.scale = 2;
  Expr y = scaled_dot_product_attention(q, k, v, options);
  if (form < 7) return y;
  const std::vector<Expr> slopes = grad(weighted_sum(graph, sin(y)), std::vector{q, k, v});
  return concatenate({flatten(slopes[0]), flatten(slopes[1]), flatten(slopes[2])});
}

TEST_EVERYWHERE("long attention gives by tiles what it does composed, with two derivatives") {
  for (int form = 0; form < 9; ++form) {
    INFO("form ", form);
    const auto results = [&](const std::string& on, DType dtype, bool fused) {
      return scaled_results(context_on(on), dtype, [&](Graph& graph, const Model& model) {
        return long_attention(graph, model, form, fused);
      });
    };
    const Numbers exact = results("cpu", DType::f64, false);
    check_close(results(device, DType::f64, true), exact, 1e-10);
    check_close(results(device, DType::f32, true), exact, 2e-4);
  }
}

TEST_CASE("threads that take tiles of attention, or share each, give what one does") {
  for (const int form : {2, 4, 5}) {
    const auto build = [&](Graph& graph, const Model& model) {
      return long_attention(graph, model, form, true);
    };
    const Numbers alone = scaled_results(context_on("cpu"), DType::f64, build);
    for (const int threads : {2, 5}) {
      check_close(scaled_results(Context({.device = "cpu", .threads = threads}), DType::f64, build),
                  alone, 1e-12);
    }
  }
}

TEST_ON_DEVICES("attention's memory grows with the length, not with its square") {
  const auto peak = [&](std::int64_t length) {
    const Context context = context_on(device);
    const Model model(context);
    Graph graph(context);
    const Expr x = wave_parameter(graph, model, {1, length, 4});
    graph.backward(sum(scaled_dot_product_attention(x, x, x, {.causal = true})));
    const auto of = [&](Pool pool) { return context.device().usage(pool).peak; };
    return of(Pool::values) + of(Pool::gradients) + of(Pool::scratch);
  };
  // All the scores would take 256 MB.
  CHECK(peak(8192) < (device == "gpu" ? 128U : 16U) << 20);
}

TEST_CASE("a floating mask that lowers a whole row by a huge number leaves gradients right [gpu]" *
          doctest::skip(!has_gpu())) {
  const auto build = [&](Graph& graph, const Model& model) {
    const auto add = [&](const Shape& shape) { return wave_parameter(graph, model, shape); };
    const Expr q = add({4, 4, 256, 16}), k = add({4, 4, 256, 16}), v = add({4, 4, 256, 16});
    const Expr rows = graph.input({4, 1, 1, 1}, {0.0, -0x1p30, 0.0, 0.0});
    const Expr mask = rows + floor(wave_input(graph, {4, 1, 256, 256}, 0)) *
                                 graph.input({4, 1, 1, 1}, {1.0, 0.0, 2.0, 0x1p30});
    return scaled_dot_product_attention(q, k, v, {.mask = mask});
  };
  check_close(scaled_results(context_on("gpu"), DType::bf16, build),
              scaled_results(context_on("cpu"), DType::f64, build), 0x1p-3);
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

TEST_CASE("attention gives the same through a device's own kernel, padded and with grouped heads") {
  for (const bool causal : {true, false}) {
    check_offered(DType::f16, 0x1p-7, 2, [=](Graph& graph, const Model& model) {
      const Expr q = transpose(wave_parameter(graph, model, {2, 1, 370, 4, 1}), -3, -2);
      const std::vector<Expr> pair = chunk(wave_parameter(graph, model, {2, 1, 4, 370, 1}), 2, -3);
      return scaled_dot_product_attention(q, pair[0], pair[1], {.causal = causal, .scale = 3});
    });
  }
}

TEST_CASE("masks and offsets reach the attention kernel, and a query that sees nothing gives 0") {
  for (const int form : {0, 1, 2}) {
    check_offered(DType::f16, 0x1p-7, 2, [&](Graph& graph, const Model& model) {
      const auto add = [&](const Shape& shape) { return wave_parameter(graph, model, shape); };
      const Expr hidden = graph.input({3, 1, 1, 1}, std::vector{0, 150, 400}) >
                          arange(graph, 400, {.dtype = DType::i32});
      AttentionOptions options{.causal = form > 0};
      if (form < 2) options.mask = logical_not(hidden);
      if (form == 2) options.offset = 40;
      const Expr q = add({3, 3, 300, 1}), k = add({3, 1, 400, 1});
      return scaled_dot_product_attention(q, k, add({3, 1, 400, 1}), options);
    });
  }
}

/// Many windows of a few positions, with one of several kinds of mask, or their gradient.
Expr short_attention(Graph& graph, const Model& model, int form, std::int64_t width) {
  const auto add = [&](const Shape& shape) { return wave_parameter(graph, model, shape); };
  const std::int64_t queries = form % 2 == 0 ? 49 : 101, keys = form == 1   ? 128
                                                                : form == 2 ? 37
                                                                            : queries;
  const std::int64_t batch = (1 << 16) / (queries * keys) + 1;
  const Expr q = transpose(add({batch, 2, queries, 8, width}), 2, 3);
  const Expr k = add({batch, 2, 8, keys, width}), v = add({batch, 2, 8, keys, width});
  AttentionOptions options{.causal = form == 1 || form == 3};
  if (form == 0 || form == 4) options.mask = add({2, 8, queries, keys});
  if (form == 2) options.mask = add({8, 1, keys});
  if (form == 3) options.mask = wave_input(graph, {batch, 1, 1, 1, keys}, 0) > 0.5;
  Expr y = scaled_dot_product_attention(q, k, v, options);
  if (form < 4) return y;
  const std::vector<Expr> slopes = grad(sum(square(y)), std::vector{q, options.mask.value()});
  return concatenate({flatten(slopes[0]), flatten(slopes[1])});
}

TEST_CASE("short attention reaches its kernel unpadded, and its mask gets a gradient") {
  const Context context = context_on("simulated");
  int runs = 0;
  static_cast<SimulatedGpu&>(detail::state_of(context.device()).backend()).run_optional =
      [&](const detail::Primitive& primitive, void* const* operands) {
        runs += std::get<Attention>(primitive).is_short ? 1 : -100;
        run_defined(std::get<Attention>(primitive), operands);
      };
  for (int form = 0; form < 5; ++form) {
    INFO("form ", form);
    const auto build = [&](Graph& graph, const Model& model) {
      return short_attention(graph, model, form, 1);
    };
    check_close(scaled_results(context, DType::f16, build),
                scaled_results(context_on("cpu"), DType::f64, build), 0x1p-6);
    CHECK(std::exchange(runs, 0) >= 2);
  }
}

TEST_CASE("short attention gives in 16 bits what it does in f64 [gpu]" *
          doctest::skip(!has_gpu())) {
  for (int form = 0; form < 5; ++form) {
    for (const int width : {8, 32, 56}) {
      INFO("form ", form, ", width ", width);
      const auto build = [&](Graph& graph, const Model& model) {
        return short_attention(graph, model, form, width);
      };
      const Numbers exact = scaled_results(context_on("cpu"), DType::f64, build);
      check_close(scaled_results(context_on("gpu"), DType::f16, build), exact, 0x1p-6);
      if (width == 32)
        check_close(scaled_results(context_on("gpu"), DType::bf16, build), exact, 0x1p-3);
    }
  }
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

TEST_CASE("samples that are each too small for the attention kernel use it as a batch") {
  for (const std::optional<double> scale : {std::optional<double>(), std::optional(2.0)}) {
    const auto attend = [=](const Expr& x) {
      return scaled_dot_product_attention(x, sin(x), cos(x), {.causal = true, .scale = scale});
    };
    for (const bool in_cell : {false, true}) {
      check_offered(DType::f16, 0x1p-7, 2, [&](Graph& graph, const Model& model) {
        const auto traced = cell(attend);
        std::vector<Expr> results;
        for (int sample = 0; sample < 2; ++sample) {
          const Expr x = wave_parameter(graph, model, {8, 256, 1}) +
                         cast(graph.input({1}, Numbers{0}), DType::f16);
          results.push_back(in_cell ? traced(x) : attend(x));
        }
        return stack(results);
      });
    }
  }
}

TEST_CASE("attention with dropout takes the kernel by one sample's size, whatever its batch") {
  const Context context = context_on("simulated");
  auto& gpu = static_cast<SimulatedGpu&>(detail::state_of(context.device()).backend());
  std::vector<std::int64_t> batches;
  gpu.run_optional = [&](const detail::Primitive& primitive, void* const*) {
    if (const auto* call = std::get_if<Attention>(&primitive)) batches.push_back(call->batch);
  };
  const auto batches_for = [&](int samples, int heads, double dropout) {
    Graph graph(context, {.precision = DType::f16, .passes = {.replay = false}});
    std::vector<Expr> results;
    for (int sample = 0; sample < samples; ++sample) {
      const Expr x = graph.input({heads, 256, 1}, std::vector<float>(heads * 256UL));
      results.push_back(scaled_dot_product_attention(x, x, x, {.dropout = dropout}));
    }
    stack(results).to_vector();
    return std::exchange(batches, {});
  };
  CHECK(batches_for(3, 4, 0).empty());
  CHECK(batches_for(4, 4, 0) == std::vector<std::int64_t>{4});
  CHECK(batches_for(4, 4, 0.5).empty());
  CHECK(batches_for(1, 16, 0.5) == std::vector<std::int64_t>{1});
}

TEST_CASE("attention to one projection gives the same when its gradients are interleaved") {
  check_offered(DType::f16, 0x1p-7, 2, [](Graph& graph, const Model& model) {
    const std::vector<Expr> x = chunk(wave_parameter(graph, model, {2, 256, 24, 1}), 3, -2);
    const auto heads = [&](int i) { return transpose(x[i], 1, 2); };
    return scaled_dot_product_attention(heads(0), heads(1), heads(2), {.causal = true, .scale = 3});
  });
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
