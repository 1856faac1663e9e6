// torch_common_models.py has the same models for PyTorch.
#include "common_models.h"

#include "later_models.h"
#include "networks.h"
#include "transformers.h"

namespace bench {
namespace {

using ebb::Expr;

Expr relu6(const Expr& x) { return clamp(x, 0, 6); }

Expr wide_mse(const Expr& result, const Expr& target) {
  return mse_loss(cast(result, ebb::DType::f32), cast(target, ebb::DType::f32));
}

ebb::Sequential::Step inverted_residual(const ebb::Scope& scope, int inputs, int width, int outputs,
                                        int stride) {
  ebb::Sequential main;
  if (width > inputs) main = {normed_conv(scope.scope("1"), inputs, width, 1, 1), relu6};
  main.push_back(normed_conv(scope.scope("2"), width, width, 3, stride, width));
  main.push_back(relu6);
  main.push_back(normed_conv(scope.scope("3"), width, outputs, 1, 1));
  if (stride > 1 || inputs != outputs) return main;
  return [=](const Expr& x) { return x + main(x); };
}

Loss mobilenet(bool full, const ebb::Context& context, const ebb::Model& model) {
  struct Stage {
    int outputs, blocks, stride;
  };
  ebb::Sequential body{normed_conv(model.scope("stem"), 3, 32, 3, 2), relu6,
                       inverted_residual(model.scope("first"), 32, 32, 16, 1)};
  int inputs = 16;
  for (const auto [outputs, blocks, stride] :
       {Stage{24, 2, 2}, {32, 3, 2}, {64, 4, 2}, {96, 3, 1}, {160, 3, 2}, {320, 1, 1}}) {
    for (int i = 0; i < blocks; ++i, inputs = outputs) {
      const ebb::Scope scope = model.scope(std::to_string(body.size()));
      body.push_back(inverted_residual(scope, inputs, 6 * inputs, outputs, i == 0 ? stride : 1));
    }
  }
  body.push_back(normed_conv(model.scope("last"), inputs, 1280, 1, 1));
  body.push_back(relu6);
  return image_classifier(full ? 128 : 8, without_graph(body), 1280, context, model);
}

Loss unet(bool full, const ebb::Context& context, const ebb::Model& model) {
  const auto unit = [](const ebb::Scope& scope, int inputs, int outputs) {
    return ebb::Sequential{ebb::Conv2d(scope.scope("conv"), inputs, outputs, 3, {.padding = 1}),
                           ebb::GroupNorm(scope.scope("norm"), 8, outputs), ebb::silu};
  };
  const auto level = [&](const char* name, int inputs, int outputs) {
    const ebb::Scope scope = model.scope(name);
    return ebb::Sequential{unit(scope.scope("1"), inputs, outputs),
                           unit(scope.scope("2"), outputs, outputs)};
  };
  const ebb::Sequential down1 = level("down1", 3, 64), down2 = level("down2", 64, 128);
  const ebb::Sequential bottom = level("bottom", 128, 256);
  const ebb::Sequential up2 = level("up2", 256 + 128, 128), up1 = level("up1", 128 + 64, 64);
  const ebb::Conv2d output(model.scope("output"), 64, 3, 1);
  const ebb::Tensor images = ebb::Tensor::normal(context.device(), {full ? 64 : 2, 3, 64, 64});
  return [=](ebb::Graph& graph) {
    const auto beside = [](const Expr& coarse, const Expr& fine) {
      const std::int64_t side = fine.shape()[-1];
      return ebb::concatenate({interpolate(coarse, {side, side}), fine}, 1);
    };
    const Expr x = graph.input(images), fine = down1(x), middle = down2(avg_pool2d(fine));
    const Expr rising = up2(beside(bottom(avg_pool2d(middle)), middle));
    return wide_mse(output(up1(beside(rising, fine))), x);
  };
}

Loss narrow_mlp(bool full, const ebb::Context& context, const ebb::Model& model) {
  ebb::Sequential body;
  for (const int inputs : {32, 64, 64, 64}) {
    body.push_back(ebb::Linear(model.scope(std::to_string(body.size())), inputs, 64));
    body.push_back(ebb::relu);
  }
  body.push_back(ebb::Linear(model.scope("output"), 64, 3));
  const int rows = full ? 1 << 18 : 1 << 14;
  const ebb::Tensor points = ebb::Tensor::normal(context.device(), {rows, 32});
  const ebb::Tensor targets = ebb::Tensor::normal(context.device(), {rows, 3});
  return
      [=](ebb::Graph& graph) { return wide_mse(body(graph.input(points)), graph.input(targets)); };
}

Loss lstm_lm(bool full, const ebb::Context& context, const ebb::Model& model) {
  const ebb::Embedding tokens(model.scope("tokens"), 10'000, 650);
  const ebb::LSTM lstm(model.scope("lstm"), 650, 650, {.layers = 2});
  const ebb::Linear output(model.scope("output"), 650, 10'000);
  const ebb::Tensor text = random_symbols(context, {70, full ? 64 : 8}, 10'000, 1);
  const ebb::Tensor labels = random_symbols(context, text.shape(), 10'000, 2);
  return [=](ebb::Graph& graph) {
    const Expr states = stack(lstm(unbind(tokens(graph.input(text)))).outputs);
    return wide_cross_entropy(output(states), graph.input(labels));
  };
}

/// `always_full` is for a model that has only one size.
template <Loss (*build)(bool, const ebb::Context&, const ebb::Model&), bool always_full = false>
Workload common(const char* name) {
  return {.name = name,
          .build =
              [](const ebb::Context& context, const ebb::Model& model) {
                return build(always_full || context.device().is_gpu(), context, model);
              },
          .gpu_precision = ebb::DType::bf16,
          .build_small = [](const ebb::Context& context,
                            const ebb::Model& model) { return build(false, context, model); }};
}

template <int prompt_length, int tokens, int bits>
Loss generate(bool full, const ebb::Context& context, const ebb::Model& model) {
  return generation(full ? prompt_length : 32, full ? tokens : 3, bits, context, model);
}

template <int prompt_length, int tokens, int bits>
Workload generating(const char* name) {
  Workload workload = common<generate<prompt_length, tokens, bits>, true>(name);
  workload.optimizes = false;
  workload.generated_tokens = tokens;
  if (bits < 32) workload.mode = "ebb-" + std::to_string(bits) + "-bits";
  return workload;
}

/// In a GPU's precision on a CPU too.
Workload in_bf16(Workload workload, const char* name) {
  workload.name = name;
  workload.cpu_precision = workload.gpu_precision;
  return workload;
}

}  // namespace

std::vector<Workload> common_models() {
  return {common<gpt2>("gpt2"),
          in_bf16(common<gpt2>("gpt2"), "gpt2-bf16"),
          common<llama>("llama"),
          common<vit>("vit"),
          common<masked, true>("masked"),
          common<mobilenet>("mobilenet"),
          common<unet>("unet"),
          common<narrow_mlp>("narrow-mlp"),
          common<lstm_lm>("lstm-lm"),
          common<convnext>("convnext"),
          common<swin>("swin"),
          common<whisper>("whisper"),
          common<ragged, true>("ragged"),
          generating<32, decoded_tokens, 32>("decode"),
          generating<32, decoded_tokens, 16>("decode"),
          generating<32, decoded_tokens, 8>("decode"),
          generating<32, decoded_tokens, 4>("decode"),
          generating<512, 1, 32>("prompt"),
          generating<512, 1, 16>("prompt"),
          generating<512, 1, 8>("prompt"),
          generating<512, 1, 4>("prompt")};
}

}  // namespace bench
