// Computing in 16 bits, at sizes that reach a GPU's own kernels for them.
#include "framework/model/model_state.h"
#include "tests/nodes/layers/layer_checks.h"

namespace ebb::test {
namespace {

/// The length of the difference, as a share of the expected values' length.
/// The result, and then each gradient of a weighted sum of it.
std::vector<Numbers> results_in(const Model& model, const GraphOptions& options,
                                const Loss& result) {
  const Context& context = detail::state_of(model).context();
  context.device().reseed(3);
  SGD(model).zero_grad();
  Graph graph(context, options);
  const Expr y = result(graph);
  graph.keep(y);
  graph.backward(sum(cast(y * wave_input(graph, y.shape(), 1), DType::f32)));
  std::vector<Numbers> all{numbers(y)};
  for (const Parameter& parameter : model.parameters())
    all.push_back(numbers(parameter.gradient()));
  return all;
}

void check_results(const std::vector<Numbers>& actual, const std::vector<Numbers>& expected,
                   double tolerance) {
  for (std::size_t i = 0; i < expected.size(); ++i) {
    INFO("result ", i);
    CHECK(relative_error(actual[i], expected[i]) <= tolerance);
  }
}

/// `roundings` is how many of the type's own rounding errors may add up.
void check_against_f64(const Model& model, const Loss& result, double roundings) {
  const std::vector<Numbers> exact = results_in(model, {DType::f64}, result);
  for (const auto& [dtype, unit] :
       {std::pair(DType::f32, 0x1p-20), {DType::f16, 0x1p-11}, {DType::bf16, 0x1p-8}}) {
    const std::string name = to_string(dtype);
    INFO(name);
    check_results(results_in(model, {dtype}, result), exact, roundings * unit);
  }
}

TEST_ON_DEVICES("fused 16-bit arithmetic rounds after each op, as the reference executor does") {
  const Context context = exact_context(device);
  Numbers values = wave(64, 0);
  for (int i = 0; i < 64; ++i) values[i] = std::ldexp(values[i], i - 40);
  values.insert(values.end(), {1 + 0x1p-8, 1 + 0x3p-8, 1 + 0x1p-11, 1 + 0x3p-11, 0x1p-25, 0x3p-25,
                               65519, -65520, 3.4e38, 0, infinity, -infinity, not_a_number});
  for (const DType dtype : {DType::bf16, DType::f16}) {
    const auto run = [&](const Passes& passes) {
      Graph graph(context, {.passes = passes});
      const Expr x = cast(graph.input({values.size()}, values), dtype);
      const Numbers y = numbers(concatenate({cast(x, DType::f32), cast(x * x + x, DType::f32)}));
      return std::pair(y, graph.report().kernels);
    };
    const auto [fused, kernels] = run({});
    check_close(fused, run(Passes::none()).first);
    CHECK(kernels <= 3);
  }
}

TEST_ON_DEVICES("a tensor enters a 16-bit graph rounded to nearest even, whatever its length") {
  const Context context = exact_context(device);
  const Numbers given{1 + 0x1p-8, 1 + 0x3p-8, -3, 65520, 0x1p-30, infinity, not_a_number};
  const Numbers in_bf16{1, 1 + 0x1p-6, -3, 65536, 0x1p-30, infinity, not_a_number};
  const Numbers in_f16{1 + 0x1p-8, 1 + 0x3p-8, -3, infinity, 0, infinity, not_a_number};
  for (const DType dtype : {DType::bf16, DType::f16}) {
    for (const int count : {0, 1, 4, 7, 2053}) {
      Numbers values(count), expected(count);
      for (int i = 0; i < count; ++i) {
        values[i] = given[i % 7];
        expected[i] = (dtype == DType::bf16 ? in_bf16 : in_f16)[i % 7];
      }
      Graph graph(context, {dtype});
      const Expr x = graph.input(Tensor(context.device(), {count}, values));
      CHECK(x.dtype() == dtype);
      check_close(numbers(x), expected, 0);
    }
  }
}

TEST_ON_DEVICES("16-bit products, convolutions, pooling and norms stay near their f64 results") {
  const Context context = exact_context(device);
  constexpr std::int64_t size = 24;
  for (const int channels : {3, 16}) {
    const Model model(context);
    const Conv2d first(model.scope("first"), 3, channels, 3, {.padding = 1, .bias = false});
    const BatchNorm2d batch(model.scope("batch"), channels);
    const Conv2d second(model.scope("second"), channels, channels, 3,
                        {.stride = 2, .groups = channels % 2 == 0 ? 2 : 3});
    const GroupNorm groups(model.scope("groups"), 1, channels);
    // Among thousands of rows of 3, some would be almost constant, and their norm ill-conditioned.
    const Linear widen(model.scope("widen"), channels, channels + 16);
    const LayerNorm rows(model.scope("rows"), channels + 16);
    const Loss network = [&](Graph& graph) {
      const Expr maps =
          groups(second(silu(batch(first(wave_input(graph, {size, 3, size, size}, 0))))));
      return rms_norm(rows(widen(permute(maps, {0, 2, 3, 1}))) + 1);
    };
    check_against_f64(model, network, 8);

    // Whole numbers are exact in every type, so the same cells win.
    const Model cells(context);
    const Parameter image = cells.add("image", {2, channels, size, size}, init::constant(0));
    Numbers values = wave(image.shape().size(), 0);
    for (double& value : values) value = std::round(100 * value);
    image.set(values);
    const Loss pooled = [&](Graph& graph) {
      const Expr x = graph.parameter(image);
      return max_pool2d(x) + max_pool2d(x, {.window = 3, .stride = 2, .padding = 1});
    };
    check_against_f64(cells, pooled, 2);
  }
}

TEST_ON_DEVICES("norms keep their digits when the mean is far from 0 or the first element is odd") {
  const Context context = exact_context(device);
  for (const Shape& shape : {Shape{20000, 4}, Shape{3, 4096}, Shape{70001, 1}}) {
    const Model model(context);
    const Parameter x = model.add("x", shape, init::constant(0));
    Numbers values = wave(shape.size(), 0);
    for (double& value : values) value += 64;
    values[0] = 1000;
    x.set(values);
    const Loss normalized = [&](Graph& graph) {
      const Expr all = graph.parameter(x);
      return layer_norm(shape[0] > shape[1] ? transpose(all) : all);
    };
    check_results(results_in(model, {}, normalized), results_in(model, {DType::f64}, normalized),
                  1e-4);
  }
}

TEST_ON_DEVICES(
    "loss scaling saves an f16 gradient that would vanish, and skips one that overflows") {
  const Context context = exact_context(device);
  const Model model(context);
  const Parameter p = model.add("p", {}, init::constant(0));
  SGD optimizer(model, {.learning_rate = 0x1p28});
  Graph graph(context, {DType::f16});
  const auto step = [&](LossScaler& scaler, double slope) {
    graph.clear();
    const Expr x = graph.parameter(p), loss = (x - detach(x)) * slope * slope + 5;
    const bool stepped = scaler.minimize(optimizer, loss);
    CHECK(loss.item() == 5);
    return stepped;
  };
  LossScaler none({.enabled = false}), scaler({.growth_interval = 2});
  CHECK(step(none, 0x1p-14));
  CHECK(p.value().item() == 0);
  CHECK(step(scaler, 0x1p-14));
  CHECK(p.value().item() == -1);

  CHECK_FALSE(step(scaler, 4));
  CHECK(p.value().item() == -1);
  CHECK(scaler.scale() == 16384);
  for (const double scale : {16384, 32768}) {
    CHECK(step(scaler, 0x1p-14));
    CHECK(scaler.scale() == scale);
  }
  CHECK(p.value().item() == -3);
  CHECK_ERROR(LossScaler({.backoff_factor = 2}), "backoff_factor");
}

TEST_ON_DEVICES("updates too small for 16 bits add up in the master weights") {
  const Context context = exact_context(device);
  const Model model(context);
  const Parameter p = model.add("p", {}, init::constant(1));
  SGD optimizer(model, {.learning_rate = 0x1p-12});
  Graph graph(context, {DType::bf16});
  for (int step = 0; step < 8; ++step, graph.clear()) optimizer.minimize(graph.parameter(p));
  CHECK(p.value().item() == 1 - 0x1p-9);
}

TEST_ON_DEVICES("the many uses of a 16-bit parameter add up their gradients in f32") {
  const Context context = exact_context(device);
  // A sum of ones in bf16 stops at 256. This count is exact in bf16.
  constexpr int uses = 384;
  const Model model(context);
  const Parameter p = model.add("p", {1}, init::constant(1));
  const Parameter q = model.add("q", {1}, init::constant(1));
  const Parameter row = model.add("row", {2 * uses}, init::constant(1));
  const auto step = cell([&](Graph& graph, const Expr& x) { return x * graph.parameter(p); });
  const auto check = [&](const char* what, const Parameter& used, const auto& use) {
    for (const Passes& passes : {Passes{}, Passes::none()}) {
      INFO(std::string(what), ", fusion ", passes.fusion);
      SGD(model).zero_grad();
      Graph graph(context, {DType::bf16, passes});
      Expr chain = graph.input({1}, {1.0F});
      std::vector<Expr> terms;
      for (int i = 1; i <= uses; ++i) terms.push_back(sum(use(graph, chain, i)));
      const Expr loss = sum(terms);
      CHECK(numbers(grad(loss, graph.parameter(used)))[0] == uses);
      graph.backward(loss);
      // A batch of uses gives one term, which is rounded once.
      CHECK(std::abs(numbers(used.gradient())[0] - uses) <= 1);
    }
  };
  check("in ops of many shapes", p, [&](Graph& graph, Expr& /*chain*/, int i) {
    return slice(graph.zeros({i}) + graph.parameter(p), 0, 0, 1);
  });
  check("in one batch", p, [&](Graph& graph, Expr& /*chain*/, int /*i*/) {
    return graph.input({1}, {1.0F}) * graph.parameter(p);
  });
  check("in turn with another", p, [&](Graph& graph, Expr& /*chain*/, int /*i*/) {
    return graph.input({1}, {1.0F}) * graph.parameter(p) +
           graph.input({1}, {1.0F}) * graph.parameter(q);
  });
  check("in a chain", p, [&](Graph& graph, Expr& chain, int i) {
    chain = chain * graph.parameter(p);
    return i == uses ? chain : graph.zeros({1});
  });
  check("in a chain of cells", p, [&](Graph& graph, Expr& chain, int i) {
    chain = step(graph, chain);
    return i == uses ? chain : graph.zeros({1});
  });
  check("in slices that overlap", row, [&](Graph& graph, Expr& /*chain*/, int /*i*/) {
    return slice(graph.parameter(row), 0, 0, 1);
  });
}

TEST_ON_DEVICES("the many uses of any 16-bit value add up their gradients in f32") {
  for (const Passes& passes : {Passes{}, Passes::none()}) {
    const Context context = exact_context(device);
    const Parameter p = Model(context).add("p", {1}, init::constant(1));
    Graph graph(context, {DType::bf16, passes});
    const Expr x = graph.input({1}, {1}), shared = graph.parameter(p) * x;
    std::vector<Expr> uses(640);
    for (Expr& use : uses) use = cast(abs(shared), DType::f32);
    const Expr loss = sum(uses);
    graph.backward(loss);
    check_close(numbers(p.gradient()), {640});
    check_close(numbers(grad(loss, x)), {640});
  }
}

TEST_ON_DEVICES("small 16-bit gradients do not cancel against a rounded result") {
  const Context context = exact_context(device);
  // The values are PyTorch's in f64.
  constexpr double unlikely = 9.110512e-4;
  for (const DType dtype : {DType::bf16, DType::f16}) {
    Graph graph(context, {dtype});
    const Expr scores = graph.input({2}, {7, 0}), x = graph.input({2}, {-7, -4});
    const auto check = [&](const char* what, const Expr& y, const Expr& of, const Numbers& slopes) {
      INFO(std::string(what), " in ", to_string(dtype));
      const Numbers actual = numbers(grad(sum(y), of));
      for (std::size_t i = 0; i < slopes.size(); ++i) {
        CHECK(actual[i] == doctest::Approx(slopes[i]).epsilon(0x1p-7).scale(0));
      }
    };
    check("cross_entropy", cross_entropy(scores, 0), scores, {-unlikely, unlikely});
    check("log_softmax", select(log_softmax(scores), 0, 0), scores, {unlikely, -unlikely});
    check("softmax", select(softmax(scores), 0, 0), scores, {9.102212e-4, -9.102212e-4});
    check("elu", elu(x), x, {9.118820e-4, 1.831564e-2});
    check("expm1", expm1(x), x, {9.118820e-4, 1.831564e-2});
    check("selu", selu(x), x, {1.603179e-3, 3.220071e-2});
    check("silu", silu(-x), x, {-1.005460, -1.052665});
    check("gelu", gelu(x + 3), x, {-5.036497e-4, -8.331547e-2});
    const Expr even = graph.zeros({100000});
    CHECK(max(abs(grad(sum(log_softmax(even)), even))).item() < 1e-4);
  }
}

TEST_CASE("an input keeps the type that it asks for in a 16-bit graph, but not in a wider one") {
  const Context context = exact_context("cpu");
  Graph narrow(context, {DType::bf16}), wide(context, {DType::f64});
  const InputOptions single{.dtype = DType::f32};
  CHECK(narrow.input({}, {257.0F}, single).item() == 257);
  CHECK(narrow.input({}, {257.0F}).item() == 256);
  CHECK(narrow.input(narrow.input({}, {257.0F}, single).to_tensor()).item() == 256);
  CHECK(numbers(arange(narrow, 258, single)).back() == 257);
  CHECK(narrow.zeros({2}, single).dtype() == DType::f32);
  CHECK(wide.input({}, {257.0F}, single).dtype() == DType::f64);
}

TEST_CASE("fused attention agrees with composed attention [gpu]" * doctest::skip(!has_gpu())) {
  const Context context = exact_context("gpu");
  struct Case {
    std::int64_t key_heads, queries, keys;
    bool causal;
    DType dtype;
  };
  for (const Case& c :
       {Case{4, 200, 200, true, DType::bf16}, Case{2, 128, 301, false, DType::f16}}) {
    const Model model(context);
    const Parameter q = model.add("q", {8, c.queries, 4, 32}, init::normal());
    const Parameter kv = model.add("kv", {8, c.keys, 2 * c.key_heads, 32}, init::normal());
    const auto attend = [&](Graph& graph, bool fused) {
      const std::vector<Expr> pair = chunk(transpose(graph.parameter(kv), 1, 2), 2, 1);
      return scaled_dot_product_attention(transpose(graph.parameter(q), 1, 2), pair[0], pair[1],
                                          {.causal = c.causal, .fused = fused});
    };
    check_results(results_in(model, {c.dtype}, [&](Graph& g) { return attend(g, true); }),
                  results_in(model, {c.dtype}, [&](Graph& g) { return attend(g, false); }),
                  c.dtype == DType::f16 ? 0x1p-9 : 0x1p-6);
    const auto slope = [&](Graph& graph, bool fused) {
      return grad(sum(square(attend(graph, fused))), graph.parameter(q));
    };
    check_results(results_in(model, {c.dtype}, [&](Graph& g) { return slope(g, true); }),
                  results_in(model, {c.dtype}, [&](Graph& g) { return slope(g, false); }),
                  c.dtype == DType::f16 ? 0x1p-8 : 0x1p-5);
    Graph graph(context, {c.dtype});
    const Expr x = graph.parameter(q), heads = transpose(x, 1, 2);
    const Expr dropped =
        scaled_dot_product_attention(tile(heads, {1, 1, 2, 1}), heads, heads, {.dropout = 0.5});
    CHECK_ERROR(grad(sum(grad(sum(square(dropped)), x)), x), "fused = false");
  }
}

TEST_CASE("fused attention drops the same weights in both passes [gpu]" *
          doctest::skip(!has_gpu())) {
  const Context context = exact_context("gpu");
  Graph graph(context, {DType::bf16});
  // With equal scores and the identity for values, the result is the mask.
  Numbers identity(128 * 128);
  for (std::size_t i = 0; i < identity.size(); i += 129) identity[i] = 1;
  const Shape shape{16, 4, 128, 128};
  const Expr zero = graph.zeros(shape), v = broadcast_to(graph.input({128, 128}, identity), shape);
  const auto mask = [&] { return scaled_dot_product_attention(zero, zero, v, {.dropout = 0.5}); };
  const Expr y = mask();
  const Numbers kept = numbers(y * 64);
  CHECK(std::ranges::count(kept, 0) + std::ranges::count(kept, 1) == shape.size());
  CHECK(std::abs(2 * std::ranges::count(kept, 1) - shape.size()) < 6000);
  CHECK(numbers(mask() * 64) != kept);
  const Expr by_key = broadcast_to(unsqueeze(sum(y, 2), -1), shape);
  check_close(numbers(grad(sum(y), v)), numbers(by_key));
}

}  // namespace
}  // namespace ebb::test
