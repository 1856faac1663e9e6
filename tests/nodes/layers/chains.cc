// Chains: products and the steps around them in one kernel. A GPU runs the kernels. Without one,
// the same models check the planner's side, and that their kernels compile.
#include <random>
#include <regex>
#include <set>

#include "devices/cuda/codegen/chain_source.h"
#include "devices/cuda/codegen/runtime_compiler.h"
#include "tests/nodes/layers/offered_primitives.h"

namespace ebb::test {
namespace {

using detail::Chain;
using Build = std::function<Expr(Graph&, const Model&)>;

/// It forms the chains that an H100 does, and runs their statements in turn.
class ChainingGpu final : public SimulatedGpu {
 public:
  ChainingGpu() {
    multiplies_in_16_bits = true;
    run_optional = [](const detail::Primitive& primitive, void* const* operands) {
      run_defined(std::get<detail::Product>(primitive), operands);
    };
  }
  bool offers(const detail::Primitive& primitive) override {
    if (const auto* coded = std::get_if<detail::CodedProduct>(&primitive)) return coded->m <= 4;
    const auto* product = std::get_if<detail::Product>(&primitive);
    return product && product->batch == 1 && product->aligned && SimulatedGpu::offers(primitive);
  }
  bool can_capture() const override { return false; }
  std::unique_ptr<detail::Kernel> prepare(const detail::Primitive& primitive,
                                          const detail::Scratch& scratch) override {
    if (tuning_bytes > 0) scratch(tuning_bytes);
    return std::holds_alternative<detail::CodedProduct>(primitive)
               ? host_->prepare(primitive, scratch)
               : SimulatedGpu::prepare(primitive, scratch);
  }
  std::size_t chain_length(const Chain& chain) override {
    return detail::gpu::chain_length(chain, limits);
  }
  std::unique_ptr<detail::Kernel> prepare_chain(
      const Chain& chain, const detail::PrepareAlone& prepare_alone) override {
    if (!detail::gpu::only_casts(chain))
      sources.insert(detail::gpu::plan_chain(chain, limits).source);
    auto kernel = std::make_unique<InTurn>();
    kernel->chain = chain;
    for (const Chain::Statement& statement : chain.statements)
      kernel->parts.push_back(prepare_alone(statement.primitive));
    return kernel;
  }

  detail::gpu::ChainLimits limits{132, 227 << 10, 90};
  std::set<std::string> sources;
  std::size_t tuning_bytes = 0;  ///< what it borrows to prepare any primitive

 private:
  /// What is not kept goes to memory of its own, so that the plan cannot count on it.
  struct InTurn final : detail::Kernel {
    void run(void* const* operands, void* workspace) override {
      std::vector<Numbers> own(chain.values.size());
      for (std::size_t i = 0; i < parts.size(); ++i) {
        std::vector<void*> addresses;
        for (const Chain::Link& link : chain.statements[i].links) {
          const Chain::Value& value = chain.values[link.value];
          addresses.push_back(*operands++);
          if (!value.is_made || value.is_kept) continue;
          own[link.value].resize(value.size);
          addresses.back() = reinterpret_cast<std::byte*>(own[link.value].data()) +
                             link.offset * size_of(value.dtype);
        }
        parts[i]->run(addresses.data(), workspace);
      }
    }
    std::size_t workspace_bytes() const override {
      std::size_t bytes = 0;
      for (const auto& part : parts) bytes = std::max(bytes, part->workspace_bytes());
      return bytes;
    }
    Chain chain;
    std::vector<std::unique_ptr<Kernel>> parts;
  };
};

/// A deterministic GPU waits for its chains' kernels, and always takes them.
Context chaining_context(const std::string& device) {
  return device == "gpu"
             ? Context({.device = "gpu", .seed = 1, .tf32 = false, .deterministic = true})
             : with_simulated(std::make_unique<ChainingGpu>());
}

void check_sources(const Context& context) {
  const auto* gpu = dynamic_cast<ChainingGpu*>(&detail::state_of(context.device()).backend());
  if (gpu == nullptr) return;
  for (const std::string& source : gpu->sources) {
    // A block has a thread for each column that it sums.
    const std::regex sums(R"(store_sums<[^>]*>\(\w+, (\d+))");
    for (std::sregex_iterator one(source.begin(), source.end(), sums), end; one != end; ++one)
      CHECK(std::stoi((*one)[1]) <= 256);
  }
#ifdef HAS_NVRTC
  for (const std::string& source : gpu->sources) {
    const std::string code = detail::gpu::compile_kernel(source, 90, detail::gpu::DiskCache({}));
    CHECK(code.starts_with("\177ELF"));
  }
#endif
}

std::size_t count_in(const std::string& text, const std::string& word) {
  std::size_t count = 0;
  for (auto at = text.find(word); at != std::string::npos; at = text.find(word, at + 1)) ++count;
  return count;
}

std::size_t count_product_chains(const std::string& plan) {
  const std::regex start(R"(chain:\n[^=]*= product)");
  return std::distance(std::sregex_iterator(plan.begin(), plan.end(), start), {});
}

/// The loss, and then each gradient after so many backward passes.
std::vector<Numbers> train(const Context& context, GraphOptions options, const Build& build,
                           int passes, std::string* plan = nullptr) {
  const Model model(context);
  Graph graph(context, options);
  const Expr loss = build(graph, model);
  if (plan) *plan = backward_plan_to_text(loss);
  for (int pass = 0; pass < passes; ++pass) graph.backward(loss);
  std::vector<Numbers> all{numbers(loss)};
  for (const Parameter& parameter : model.parameters())
    all.push_back(numbers(parameter.gradient()));
  return all;
}

/// Against the same steps as separate kernels, and more loosely against f64 on the CPU. With no
/// passes, it only plans.
void check_chained(const std::string& device, DType dtype, std::size_t chains, const Build& build,
                   int passes = 1) {
  const Context context = chaining_context(device);
  if (passes == 0) {
    Graph graph(context, {dtype});
    CHECK(count_product_chains(backward_plan_to_text(build(graph, Model(context)))) >= chains);
    return check_sources(context);
  }
  std::string plan;
  const std::vector<Numbers> chained = train(context, {dtype}, build, passes, &plan);
  INFO(plan.substr(plan.find("== form_chains")));
  CHECK(count_product_chains(plan) >= chains);
  check_sources(context);
  const auto apart = train(context, {dtype, {.chains = false}}, build, passes);
  const auto exact = train(context_on("cpu"), {DType::f64}, build, passes);
  const double rounding = dtype == DType::f16 ? 0x1p-10 : 0x1p-7;
  for (std::size_t i = 0; i < exact.size(); ++i) {
    CAPTURE(i);
    CHECK(relative_error(chained[i], exact[i]) <=
          2 * relative_error(apart[i], exact[i]) + rounding);
  }
}

Expr layer(Graph& graph, const Model& model, const Expr& x, std::int64_t width) {
  const std::int64_t inputs = x.shape()[-1];
  const Expr weight = wave_parameter(graph, model, {width, inputs});
  return linear(x, weight * (2 / std::sqrt(inputs)), wave_parameter(graph, model, {width}));
}

Expr wide_mse(Graph& graph, const Expr& y) {
  const Expr target = cast(wave_input(graph, y.shape(), 3), DType::f32);
  return mse_loss(cast(y, DType::f32), target) * 64;
}

Build perceptron(std::int64_t rows, std::int64_t inputs, const std::vector<std::int64_t>& widths) {
  return [=](Graph& graph, const Model& model) {
    Expr x = wave_input(graph, {rows, inputs}, 1);
    for (const std::int64_t& width : widths) {
      x = layer(graph, model, x, width);
      if (&width != &widths.back()) x = relu(x);
    }
    return wide_mse(graph, x);
  };
}

#define TEST_ON_GPUS(name, body)                                                     \
  void body(const std::string& device);                                              \
  TEST_CASE(name " [simulated]") { body("simulated"); }                              \
  TEST_CASE(name " [gpu]" * doctest::skip(!::ebb::test::has_gpu())) { body("gpu"); } \
  void body(const std::string& device)

TEST_ON_GPUS("narrow layers of any width run forward and backward as a chain", narrow_layers) {
  check_chained(device, DType::f16, 1, perceptron(4099, 3, {17, 8, 1}), 2);
  if (device != "gpu") return;
  check_chained(device, DType::bf16, 1, perceptron(70'001, 32, {64, 64, 64, 64, 3}));
  check_chained(device, DType::f16, 1, perceptron(20'000, 39, {50, 100, 7}), 2);
  check_chained(device, DType::f16, 2, perceptron(9000, 128, {128, 128, 128, 128, 128, 24}));
}

TEST_CASE("the statements of a chain borrow their memory for tuning in turn") {
  auto gpu = std::make_unique<ChainingGpu>();
  gpu->tuning_bytes = 16 << 20;
  const Context context = with_simulated(std::move(gpu));
  train(context, {DType::f16}, perceptron(4099, 8, {8, 8, 8}), 1);
  const std::size_t peak = context.device().usage(Pool::gradients).peak;
  CHECK(peak >= 16 << 20);
  CHECK(peak < 32 << 20);
}

TEST_ON_GPUS("a narrow chain holds norms, gates, residuals and cross-entropy", narrow_steps) {
  const std::int64_t rows = device == "gpu" ? 3001 : 1025, width = device == "gpu" ? 48 : 8;
  check_chained(device, DType::f16, 1, [&](Graph& graph, const Model& model) {
    const Expr x = layer(graph, model, wave_parameter(graph, model, {4, rows, 16}), width);
    const Expr normed = layer_norm(x, wave_parameter(graph, model, {width}));
    const std::vector<Expr> halves = chunk(layer(graph, model, normed, 2 * width), 2, -1);
    const Expr y = x + layer(graph, model, silu(halves[0]) * halves[1], width);
    std::vector<int> labels(4 * rows);
    for (std::size_t i = 0; i < labels.size(); ++i) labels[i] = static_cast<int>(i * i % 10);
    const Expr scores = reshape(layer(graph, model, y, 10), {4 * rows, 10});
    return cross_entropy(cast(scores, DType::f32), graph.input({4 * rows}, labels)) * 1024;
  });
}

Expr random_network(Graph& graph, const Model& model, unsigned seed, std::int64_t widest) {
  std::mt19937 random(seed);
  const auto draw = [&](std::int64_t most) {
    return static_cast<std::int64_t>(random() % most) + 1;
  };
  const auto width = [&] { return draw(2) == 1 ? 8 * draw(widest / 8) : draw(widest); };
  const std::int64_t rows = 4096 + draw(200);
  const Expr given = wave_parameter(graph, model, {rows, width()});
  Expr x = given;
  for (std::int64_t count = 1 + draw(3); count > 0; --count) {
    x = layer(graph, model, tanh(layer(graph, model, x, width())), width() + 3);
    const std::int64_t columns = x.shape()[1];
    switch (draw(8)) {
      case 1: x = concatenate({sin(x), given}, 1); break;
      case 2: x = sigmoid(slice(x, 1, draw(columns - 1), columns)); break;
      case 3: x = softmax(x, 1) * 4; break;
      case 4: x = rms_norm(x); break;
      case 5: x = x - unsqueeze(mean(x, {0}), 0); break;
      case 6: x = x + gelu(layer(graph, model, x, columns)); break;
      case 7: x = x * wave_parameter(graph, model, {rows, 1}); break;
      default: x = x + matmul(tanh(x), cos(wave_parameter(graph, model, {columns, columns})) / 8);
    }
  }
  return wide_mse(graph, x);
}

TEST_ON_GPUS("random narrow networks give the same in chains", random_networks) {
  const char* const asked = std::getenv("EBB_PROGRAMS");
  const unsigned count = asked ? std::stoi(asked) : device == "gpu" ? 6 : 2;
  for (unsigned seed = 0; seed < count; ++seed) {
    CAPTURE(seed);
    check_chained(device, DType::f16, 1, [&](Graph& graph, const Model& model) {
      return random_network(graph, model, seed, device == "gpu" || asked ? 72 : 16);
    });
  }
}

TEST_ON_GPUS("a narrow product can weigh the rows of a wide sum", wide_sums) {
  check_chained(device, DType::f16, 0, [](Graph& graph, const Model& model) {
    const Expr weight = wave_parameter(graph, model, {1, 8});
    const Expr shares = linear(wave_input(graph, {4096, 8}, 1), weight);
    return wide_mse(graph, sum(shares * wave_input(graph, {4096, 264}, 2), {0}) / 64);
  });
}

TEST_ON_GPUS("dropout in a chain draws what it does alone", dropout_draws) {
  const auto run = [&](bool chains, std::string* plan) {
    const Context context = chaining_context(device);
    const Build build = [](Graph& graph, const Model& model) {
      const Expr x = layer(graph, model, wave_input(graph, {4100, 8}, 1), 24);
      return wide_mse(graph, layer(graph, model, dropout(tanh(x), 0.5), 24));
    };
    return train(context, {DType::f16, {.chains = chains}}, build, 1, plan);
  };
  std::string plan;
  const std::vector<Numbers> chained = run(true, &plan), apart = run(false, nullptr);
  CHECK(std::regex_search(plan, std::regex(R"(\n  t[^\n]*random\()")));
  for (std::size_t i = 0; i < apart.size(); ++i)
    CHECK(relative_error(chained[i], apart[i]) < 0x1p-9);
}

TEST_ON_GPUS("a large product runs the program after it on each tile", wide_layers) {
  const int passes = device == "gpu" ? 1 : 0;
  check_chained(
      device, DType::f16, 2,
      [](Graph& graph, const Model& model) {
        const Expr hidden = gelu(layer(graph, model, wave_input(graph, {4100, 200}, 1), 1048));
        return wide_mse(graph, layer(graph, model, hidden, 136));
      },
      passes);
  if (device != "gpu") return;
  check_chained(device, DType::bf16, 2, [](Graph& graph, const Model& model) {
    const Expr x = wave_parameter(graph, model, {3, 9000, 64});
    const Expr gate = silu(layer(graph, model, x, 512));
    return wide_mse(graph, layer(graph, model, gate * layer(graph, model, x, 512), 144));
  });
}

TEST_ON_GPUS("the casts of many parameters share kernels", casts) {
  const Context context = chaining_context(device);
  const Model model(context);
  Graph graph(context, {.precision = DType::f16, .passes = {.batching = false}});
  std::vector<Expr> terms;
  double expected = 0;
  for (std::int64_t i = 0; i < 140; ++i) {
    // Small whole numbers, so that nothing is rounded.
    Numbers values(2 * (2 + i * i % 1100));
    for (std::size_t k = 0; k < values.size(); ++k) expected += values[k] = (k + i) % 3 - 1.0;
    const std::int64_t length = std::ssize(values) / 2;
    const Parameter added = model.add(std::to_string(i), {length, 2}, init::constant(0));
    added.set(values);
    const Expr ones = graph.input({2, length}, Numbers(values.size(), 1));
    terms.push_back(sum(cast(matmul(ones, graph.parameter(added)), DType::f32)));
  }
  const Expr loss = sum(terms);
  CHECK(count_in(backward_plan_to_text(loss), "chain:") == 2);
  graph.backward(loss);
  CHECK(loss.item() == 2 * expected);
}

/// The last of some tokens' results. With `by_tokens` they come one by one, through a cache.
Numbers decode(const Context& context, int bits, bool by_tokens, std::string* plan = nullptr) {
  constexpr int width = 96, tokens = 5;
  const Model model(context);
  const RMSNorm norm(model.scope("norm"), width);
  const MultiheadAttention attend(model.scope("attention"), width, 6,
                                  {.key_heads = 2, .causal = true, .rotary = RotaryOptions{}});
  const Linear gate(model.scope("gate"), width, 4500), up(model.scope("up"), width, 4500);
  const Linear narrow(model.scope("narrow"), width, 200), down(model.scope("down"), 200, width);
  double phase = 0;
  for (const Parameter& parameter : model.parameters()) {
    Numbers values = wave(parameter.shape().size(), ++phase);
    for (double& value : values) value /= parameter.shape().rank() > 1 ? 8 : 1;
    parameter.set(values);
  }
  quantize(model, bits);
  Graph graph(context);
  graph.set_training(false);
  KeyValueCache cache;
  const Expr text = wave_input(graph, {2, tokens, width}, 0);
  Numbers last;
  for (int token = by_tokens ? 0 : tokens - 1; token < tokens; ++token) {
    Expr x = by_tokens ? slice(text, 1, token, token + 1) : text;
    x = x + attend(norm(x), {.cache = by_tokens ? &cache : nullptr});
    x = x + down(silu(narrow(norm(x))));
    const Expr y = select(gate(norm(x)) * up(norm(x)), 1, -1);
    if (plan) *plan = plan_to_text(y);
    last = numbers(y);
  }
  return last;
}

TEST_ON_GPUS("a token's small steps share kernels with its products and its cache", tokens) {
  for (const int bits : {8, 4}) {
    const Context context = chaining_context(device);
    std::string plan;
    check_close(decode(context, bits, true, &plan), decode(context_on("cpu"), bits, false), 0.05);
    INFO(plan.substr(plan.find("== form_chains")));
    CHECK(count_in(plan, "chain:") >= 4);
    if (bits == 8) check_sources(context);
  }
}

}  // namespace
}  // namespace ebb::test
