// Which form attention takes, and that tiles and the devices' kernels give what composed ops do.
#include "tests/nodes/layers/offered_primitives.h"

namespace ebb::test {
namespace {

using detail::Attention;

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
Expr long_attention(Graph& graph, const Model& model, int form, bool fused, double dropout = 0) {
  const auto add = [&](const Shape& shape) { return wave_parameter(graph, model, shape); };
  // Samples or key heads may be the more, and queries or keys.
  const std::int64_t batch = form % 2 == 0 ? 3 : 1, key_heads = 2, width = form % 3 == 0 ? 8 : 3;
  const std::int64_t queries = form == 1 ? 530 : form == 2 ? 515 : 150, keys = 515;
  const std::int64_t heads = form == 2 ? key_heads : 2 * key_heads;
  AttentionOptions options{.causal = form % 4 != 0, .fused = fused};
  options.dropout = dropout;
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

TEST_EVERYWHERE("tiles of attention drop the weights that composed ops do, with two derivatives") {
  for (const int form : {1, 2, 4, 7, 8}) {
    INFO("form ", form);
    const auto results = [&](const std::string& on, DType dtype, bool fused) {
      return scaled_results(context_on(on), dtype, [&](Graph& graph, const Model& model) {
        return long_attention(graph, model, form, fused, 0.3);
      });
    };
    const Numbers exact = results("cpu", DType::f64, false);
    check_close(results(device, DType::f64, true), exact, 1e-10);
    if (form == 2) check_close(results(device, DType::f32, true), exact, 2e-4);
  }
}

TEST_CASE("threads that take tiles of attention, or share each, give what one does") {
  for (const int form : {2, 4, 5}) {
    const auto build = [&](Graph& graph, const Model& model) {
      return long_attention(graph, model, form, true, form == 2 ? 0 : 0.3);
    };
    const Numbers alone = scaled_results(context_on("cpu"), DType::f64, build);
    for (const int threads : {2, 5}) {
      check_close(scaled_results(Context({.device = "cpu", .threads = threads}), DType::f64, build),
                  alone, 1e-12);
    }
  }
}

TEST_ON_DEVICES("attention's memory grows with the length, not with its square") {
  const auto peak = [&](std::int64_t length, double dropout) {
    const Context context = context_on(device);
    const Model model(context);
    Graph graph(context);
    const Expr x = wave_parameter(graph, model, {1, length, 4});
    graph.backward(
        sum(scaled_dot_product_attention(x, x, x, {.causal = true, .dropout = dropout})));
    const auto of = [&](Pool pool) { return context.device().usage(pool).peak; };
    return of(Pool::values) + of(Pool::gradients) + of(Pool::scratch);
  };
  // All the scores would take 256 MB.
  CHECK(peak(8192, 0) < (device == "gpu" ? 128U : 16U) << 20);
  CHECK(peak(8192, 0.1) < (device == "gpu" ? 192U : 24U) << 20);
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

}  // namespace
}  // namespace ebb::test
