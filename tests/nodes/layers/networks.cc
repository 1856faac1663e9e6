// Norm and attention layers: their agreement with PyTorch, caches, tying, freezing and errors.
#include <numeric>

#include "tests/nodes/layers/layer_checks.h"
#include "tests/nodes/layers/network_results.h"

namespace ebb::test {
namespace {

std::vector<Parameter> by_name(std::vector<Parameter> parameters) {
  std::ranges::sort(parameters, {}, &Parameter::name);
  return parameters;
}

/// Runs a case of make_network_results.py. `build` adds the layer and gives the function to check.
class TorchTwin {
 public:
  using Inputs = std::vector<std::pair<const char*, Shape>>;
  using Apply = std::function<Expr(Graph&, const std::vector<Expr>&)>;

  explicit TorchTwin(const std::string& device) : context_(exact_context(device)) {}

  void check(const std::string& name, const Inputs& inputs,
             const std::function<Apply(const Scope&)>& build) const {
    for (const auto& [dtype, tolerance] : {std::pair(DType::f64, 1e-8),
                                           {DType::f32, 2e-5},
                                           {DType::f16, 2e-2},
                                           {DType::bf16, 0.15}}) {
      const std::string title = name + " in " + to_string(dtype);
      INFO(title);
      const Model model(context_, {.dtype = dtype == DType::f64 ? dtype : DType::f32});
      const Apply apply = build(model.scope("layer"));
      for (const auto& [key, shape] : inputs) model.add(key, shape, init::constant(0));
      double phase = 0;
      for (const Parameter& p : by_name(model.parameters())) p.set(wave(p.shape().size(), phase++));

      Graph graph(context_, {.precision = dtype});
      std::vector<Expr> xs;
      for (const auto& input : inputs) xs.push_back(graph.parameter(model.parameter(input.first)));
      const Expr y = apply(graph, xs);
      graph.backward(weighted_sum(graph, y, -1));
      const auto [names, values] = summarize(model, y);
      CHECK(names == network_results.at(name).first);
      check_close(values, network_results.at(name).second, tolerance);
    }
  }

 private:
  static std::pair<std::string, Numbers> summarize(const Model& model, const Expr& y) {
    std::string names;
    Numbers values = numbers(y);
    for (const Parameter& parameter : by_name(model.parameters())) {
      names += parameter.name() + ';';
      const Numbers gradient = numbers(parameter.gradient());
      const Numbers weights = wave(std::ssize(gradient), -2);
      values.push_back(std::inner_product(gradient.begin(), gradient.end(), weights.begin(), 0.0));
    }
    for (const Parameter& buffer : by_name(model.buffers())) {
      names += buffer.name() + ';';
      for (const double value : numbers(buffer.value())) values.push_back(value);
    }
    return {names, values};
  }

  Context context_;
};

template <class Layer>
TorchTwin::Apply applied(const Layer& layer) {
  return [layer](Graph&, const std::vector<Expr>& x) { return layer(x[0]); };
}

template <class Layer>
TorchTwin::Apply trained_then_evaluated(const Layer& layer) {
  return [layer](Graph& graph, const std::vector<Expr>& x) {
    const Expr first = layer(x[0]), second = layer(x[0] * 2 + 1);
    graph.set_training(false);
    return first + second + layer(x[0]);
  };
}

TEST_ON_DEVICES("norms have PyTorch's names, values, gradients and running statistics") {
  const TorchTwin twin(device);
  const TorchTwin::Inputs images{{"x", {2, 4, 1, 3}}};
  twin.check("BatchNorm2d", images,
             [](const Scope& s) { return trained_then_evaluated(BatchNorm2d(s, 4)); });
  twin.check("BatchNorm", {{"x", {4, 3}}}, [](const Scope& s) {
    return trained_then_evaluated(BatchNorm(s, 3, {0.1, 0.4, false}));
  });
  twin.check("GroupNorm", images, [](const Scope& s) { return applied(GroupNorm(s, 2, 4)); });
  twin.check("LayerNorm", {{"x", {2, 2, 3}}}, [](const Scope& s) {
    return applied(LayerNorm(s, {2, 3}));
  });
  twin.check("RMSNorm", {{"x", {2, 5}}}, [](const Scope& s) { return applied(RMSNorm(s, 5)); });
  twin.check("weight_norm", {{"v", {3, 2, 2}}, {"g", {3, 1, 1}}}, [](const Scope&) {
    return [](Graph&, const std::vector<Expr>& x) { return weight_norm(x[0], x[1]); };
  });
}

TEST_ON_DEVICES("attention has PyTorch's names, values and gradients") {
  const TorchTwin twin(device);
  const TorchTwin::Inputs three{{"q", {1, 4, 3, 2}}, {"k", {1, 2, 4, 2}}, {"v", {1, 2, 4, 2}}};
  twin.check("causal", three, [](const Scope&) {
    return [](Graph&, const std::vector<Expr>& x) {
      return scaled_dot_product_attention(x[0], x[1], x[2], {.causal = true});
    };
  });
  twin.check("masked", three, [](const Scope&) {
    return [](Graph& graph, const std::vector<Expr>& x) {
      const Expr mask =
          graph.input({3, 4}, {1, 0, 1, 1, 0, 0, 0, 0, 0, 1, 1, 0}, {.dtype = DType::boolean});
      return scaled_dot_product_attention(x[0], x[1], x[2], {.mask = mask, .scale = 2});
    };
  });
  const TorchTwin::Inputs sequences{{"x", {2, 3, 4}}};
  twin.check("self", sequences,
             [](const Scope& s) { return applied(MultiheadAttention(s, 4, 2)); });
  twin.check("cross", {{"x", {3, 4}}, {"memory", {2, 4}}}, [](const Scope& s) {
    return [layer = MultiheadAttention(s, 4, 2)](Graph&, const std::vector<Expr>& x) {
      return layer.cross(x[0], x[1]);
    };
  });
  twin.check("norm last", sequences, [](const Scope& s) {
    return applied(TransformerBlock(s, 4, 2, {.hidden = 6, .dropout = 0}));
  });
  twin.check("norm first", sequences, [](const Scope& s) {
    return applied(TransformerBlock(
        s, 4, 2,
        {.dropout = 0, .activation = gelu, .norm_first = true, .bias = false, .causal = true}));
  });
  twin.check("decoder", {{"x", {3, 4}}, {"memory", {2, 4}}}, [](const Scope& s) {
    const TransformerDecoderBlock block(s, 4, 2, {.hidden = 6, .dropout = 0, .causal = true});
    return [block](Graph&, const std::vector<Expr>& x) { return block(x[0], x[1]); };
  });
}

TEST_ON_DEVICES("a key-value cache gives what the whole sequence does, in pieces of any length") {
  const Context context = exact_context(device);
  const Model model(context);
  const TransformerBlock block(
      model, 8, 4, {.dropout = 0, .causal = true, .key_heads = 2, .rotary = RotaryOptions{}});
  Graph graph(context);
  const Expr x = wave_input(graph, {2, 6, 8}, 0);
  KeyValueCache cache;
  std::vector<Expr> pieces;
  for (const Expr& piece : split(x, {2, 1, 3}, 1)) {
    const Mark mark = graph.mark();
    KeyValueCache trial = cache;
    numbers(block(piece * 2, {.cache = &trial}));
    graph.revert(mark);
    pieces.push_back(block(piece, {.cache = &cache}));
  }
  CHECK(cache.length() == 6);
  check_close(numbers(concatenate(pieces, 1)), numbers(block(x)), 1e-5);
}

TEST_ON_DEVICES("cross-attention fills a cache once, and then gives what it does without one") {
  const Context context = exact_context(device);
  const Model model(context);
  const MultiheadAttention layer(model, 8, 2, {.rotary = RotaryOptions{}});
  Graph graph(context);
  const Expr memory = wave_input(graph, {2, 5, 8}, 0);
  KeyValueCache cache;
  for (const Expr& x : wave_inputs(graph, 3, {2, 2, 8}, 1)) {
    check_close(numbers(layer.cross(x, memory, {.cache = &cache})),
                numbers(layer.cross(x, memory)));
    CHECK(cache.length() == 5);
  }
  const Expr other = slice(memory, 1, 0, 3);
  KeyValueCache by_hand{cache.keys, cache.values};
  CHECK_REFUSED(layer.cross(other, other, {.cache = &by_hand}), "holds 5 positions");
  for (const Expr& next : {memory * 2, other}) {
    check_close(numbers(layer.cross(other, next, {.cache = &cache})),
                numbers(layer.cross(other, next)), 1e-6);
  }
}

TEST_ON_DEVICES("1-D, 3-D and transposed convolution layers have PyTorch's shapes and bounds") {
  const Context context = exact_context(device);
  const Model model(context);
  const Conv1d line(model.scope("line"), 4, 6, 8, {.stride = 2, .padding = 1, .groups = 2});
  const Conv3d volume(model.scope("volume"), 2, 9, {1, 2, 4}, {.dilation = 2, .bias = false});
  const ConvTranspose2d up(model.scope("up"), 6, 8, 2,
                           {.stride = 2, .output_padding = 1, .groups = 2});
  CHECK(line.weight().shape() == Shape{6, 2, 8});
  CHECK(volume.weight().shape() == Shape{9, 2, 1, 2, 4});
  CHECK(up.weight().shape() == Shape{6, 4, 2, 2});
  CHECK(model.parameter("up.bias").shape() == Shape{8});
  CHECK_FALSE(volume.bias());
  Graph graph(context);
  const auto of = [&](const char* name) { return graph.parameter(model.parameter(name)); };
  // Each fan in is 16.
  for (const char* name : {"line.weight", "volume.weight", "up.weight"}) {
    CHECK(max(abs(of(name))).item() == doctest::Approx(0.225).epsilon(0.025));
  }
  const Expr a = wave_input(graph, {2, 4, 11}, 0), b = wave_input(graph, {2, 2, 4, 8}, 0),
             c = wave_input(graph, {6, 2, 3}, 0);
  check_close(numbers(line(a)), numbers(conv1d(a, of("line.weight"), of("line.bias"),
                                               {.stride = 2, .padding = 1, .groups = 2})));
  check_close(numbers(volume(b)), numbers(conv3d(b, of("volume.weight"), {.dilation = 2})));
  check_close(numbers(up(c)),
              numbers(conv_transpose2d(c, of("up.weight"), of("up.bias"),
                                       {.stride = 2, .output_padding = 1, .groups = 2})));
  CHECK_ERROR(Conv3d(model, 2, 2, {3, 3}), "Conv3d", "3 axes");
  CHECK_ERROR(Conv1d(model, 2, 2, 0), "Conv1d", "at least 1");
  CHECK_ERROR(ConvTranspose2d(model, 3, 2, 1, {.groups = 2}), "2 groups");
}

TEST_ON_DEVICES("norms and attention batch across samples, and run inside recurrent cells") {
  const Context context = exact_context(device);
  const Model model(context);
  const TransformerBlock block(model.scope("block"), 4, 2,
                               {.activation = gelu, .causal = true, .rotary = RotaryOptions{}});
  const GroupNorm groups(model.scope("groups"), 1, 4);
  const auto step = cell([&](const Expr& h, const Expr& x) { return block(groups(h) + x); });
  const Loss loss = [&](Graph& graph) {
    std::vector<Expr> terms;
    for (int sample = 0; sample < 3; ++sample) {
      Expr h = block(wave_input(graph, {3, 4}, sample));
      for (const Expr& x : wave_inputs(graph, 2 + sample, {3, 4})) h = step(h, x);
      terms.push_back(weighted_sum(graph, h, sample));
    }
    return mean(terms);
  };
  check_against_reference_executor(context, model, loss);
}

TEST_CASE("a tied weight gets the gradient of both uses, and a frozen scope gets none") {
  const Context context = exact_context("cpu");
  const Model model(context);
  const Embedding words(model.scope("words"), 5, 3, {.sparse = true});
  const Sequential network{Linear(model.scope("body"), 3, 3), tanh, Linear(words.weight()),
                           [](const Expr& x) { return x * 2; }};
  const Loss loss = [&](Graph& graph) { return cross_entropy(network(words(graph, 1)), 2); };
  CHECK(model.parameters().size() == 3);
  check_finite_differences(model, loss);

  model.scope("body").set_trainable(false);
  const Numbers before = numbers(words.weight().value());
  Graph graph(context);
  graph.backward(loss(graph));
  check_close(numbers(model.parameter("body.bias").gradient()), {0, 0, 0});
  SGD(model).step();
  CHECK(numbers(words.weight().value()).back() != before.back());
  CHECK_ERROR(model.scope("bdoy").set_trainable(false), "bdoy");
}

TEST_CASE("norms and attention refuse operands that do not fit") {
  const Context context = exact_context("cpu");
  const Model model(context);
  Graph graph(context);
  const Expr x = graph.zeros({3, 2, 4}), pair = graph.zeros({2, 2, 4}), five = graph.zeros({5});
  const auto attend = [&](const Expr& key, const AttentionOptions& options = {}) {
    return scaled_dot_product_attention(x, key, key, options);
  };
  CHECK_REFUSED(layer_norm(x, five), "layer_norm", "[3, 2, 4]", "[5]");
  CHECK_REFUSED(rms_norm(x, {.epsilon = -1}), "epsilon");
  CHECK_REFUSED(layer_norm(cast(x, DType::i32)), "floating");
  CHECK_REFUSED(group_norm(x, 3), "3 groups", "2 channels");
  CHECK_REFUSED(weight_norm(x, five), "one length for each row");
  CHECK_REFUSED(rotary_embedding(five), "even width");
  CHECK_ERROR(attend(pair), "2 key heads", "3 heads");
  CHECK_ERROR(attend(five), "[3, 2, 4]", "[5]");
  CHECK_ERROR(attend(x, {.mask = five}), "the mask", "[3, 2, 2]");
  CHECK_ERROR(attend(x, {.dropout = 2}), "dropout");
  CHECK_ERROR(TransformerBlock(model, 5, 2), "2 heads", "width 5");
  CHECK(model.parameters().empty());
  CHECK_REFUSED(MultiheadAttention(model, 6, 2)(x), "[..., positions, 6]");
}

}  // namespace
}  // namespace ebb::test
