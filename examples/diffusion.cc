// A diffusion model: a small U-Net learns to take noise out of Fashion-MNIST's pictures, and then
// draws new ones from noise alone.
#include <ebb/ebb.h>
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "support/loop.h"
#include "support/mnist.h"

namespace {

using ebb::DType;
using ebb::Expr;
using example::Mnist;

constexpr int classes = 10, groups = 8, waves = 32, hint_width = 128;
constexpr ebb::ConvLayerOptions same{.padding = ebb::Padding::same};

/// Two convolutions and a shortcut. The hint [N, hint_width] tells of the noise and the class.
struct Block {
  Block(const ebb::Scope& scope, int inputs, int outputs)
      : norm1(scope.scope("norm1"), groups, inputs),
        norm2(scope.scope("norm2"), groups, outputs),
        conv1(scope.scope("conv1"), inputs, outputs, 3, same),
        conv2(scope.scope("conv2"), outputs, outputs, 3, same),
        shortcut(scope.scope("shortcut"), inputs, outputs, 1),
        shift(scope.scope("shift"), hint_width, outputs) {}

  Expr operator()(const Expr& x, const Expr& hint) const {
    const Expr y = norm2(conv1(silu(norm1(x)))) + unsqueeze(unsqueeze(shift(hint), -1), -1);
    return shortcut(x) + conv2(silu(y));
  }

  ebb::GroupNorm norm1, norm2;
  ebb::Conv2d conv1, conv2, shortcut;
  ebb::Linear shift;
};

struct UNet {
  UNet(const ebb::Model& model, int width)
      : label(model.scope("label"), classes, hint_width),
        time(model.scope("time"), 2 * waves, hint_width),
        mix(model.scope("mix"), hint_width, hint_width),
        input(model.scope("input"), 1, width, 3, same),
        output(model.scope("output"), width, 1, 3, same),
        down28(model.scope("down28"), width, width),
        down14(model.scope("down14"), width, 2 * width),
        down7(model.scope("down7"), 2 * width, 2 * width),
        up7(model.scope("up7"), 2 * width, 2 * width),
        up14(model.scope("up14"), 4 * width, width),
        up28(model.scope("up28"), 2 * width, width) {}

  /// Noisy pictures [N, 1, 28, 28], their angles [N, 1, 1, 1] and labels [N] to velocities. Those
  /// are all f32, whatever the graph's precision.
  Expr operator()(ebb::Graph& graph, const Expr& x, const Expr& angles, const Expr& labels) const {
    const Expr labelled = label(labels);
    const Expr phases = flatten(angles, 1) * exp2(arange(graph, waves, {.dtype = DType::f32}) / 4);
    const Expr timed = cast(ebb::concatenate({sin(phases), cos(phases)}, 1), labelled.dtype());
    const Expr hint = silu(mix(silu(time(timed) + labelled)));

    const Expr large = down28(input(cast(x, hint.dtype())), hint);
    const Expr middle = down14(avg_pool2d(large), hint);
    Expr y = up7(down7(avg_pool2d(middle), hint), hint);
    y = up14(ebb::concatenate({interpolate(y, {14, 14}), middle}, 1), hint);
    y = up28(ebb::concatenate({interpolate(y, {28, 28}), large}, 1), hint);
    return cast(output(silu(y)), DType::f32);
  }

  ebb::Embedding label;
  ebb::Linear time, mix;
  ebb::Conv2d input, output;
  Block down28, down14, down7, up7, up14, up28;
};

// A noisy picture is cos(angle) * picture + sin(angle) * noise, so a right angle leaves only noise.
// The network predicts its velocity: how it changes with the angle (Salimans and Ho, 2022).
constexpr double right_angle = std::numbers::pi / 2;

Expr denoising_loss(ebb::Graph& graph, const UNet& net, const Expr& clean, const Expr& labels) {
  const Expr angles = right_angle * rand(graph, {clean.shape()[0], 1, 1, 1}, {.dtype = DType::f32});
  const Expr noise = randn_like(clean), noisy = cos(angles) * clean + sin(angles) * noise;
  return mse_loss(net(graph, noisy, angles, labels), cos(angles) * noise - sin(angles) * clean);
}

struct Settings {
  int width = 64, batch_size = 128, samples = 0, columns = 10, steps = 100;
  double learning_rate = 1e-3;
  std::string precision = "auto", output = "samples.png";
};

std::size_t samples_used(const Mnist& data, const Settings& settings) {
  return settings.samples > 0 ? std::min<std::size_t>(settings.samples, data.size()) : data.size();
}

void train(example::Setup& setup, const UNet& net, const Settings& settings) {
  const Mnist data(setup.flags.data, "train");
  const std::size_t samples = samples_used(data, settings);
  ebb::Graph& graph = setup.graph;
  ebb::Adam optimizer(setup.model, {.beta2 = 0.99});
  ebb::LossScaler scaler({.enabled = setup.precision == DType::f16});
  example::Loop loop(setup);
  loop.add("optimizer", optimizer);
  loop.add("scaler", scaler);
  optimizer.set_schedule(ebb::schedule::warm_up(20));
  loop.run_epochs({samples, static_cast<std::size_t>(settings.batch_size)}, [&](auto batch) {
    graph.clear();
    const Expr loss =
        denoising_loss(graph, net, data.images(graph, batch), data.labels(graph, batch));
    optimizer.set_learning_rate(settings.learning_rate * (1 - loop.done()));
    scaler.minimize(optimizer, loss, {.clip_norm = 1});
    return loss.item();
  });
}

/// A picture for each label, by DDIM: each step guesses the picture and the noise, and mixes them
/// again at a smaller angle.
Expr draw(ebb::Graph& graph, const UNet& net, const std::vector<int>& labels, int steps) {
  constexpr double black = -Mnist::mean / Mnist::deviation, white = black + 255 / Mnist::deviation;
  const ebb::InputOptions f32{.dtype = DType::f32};
  const ebb::Shape shape{labels.size(), 1, Mnist::side, Mnist::side};
  std::vector<float> pictures = randn(graph, shape, f32).to_vector();
  for (int step = steps; step > 0; --step) {
    graph.clear();
    const double angle = right_angle * step / steps, next = right_angle * (step - 1) / steps;
    const Expr x = graph.input(shape, pictures, f32);
    const Expr velocity = net(graph, x, graph.zeros({labels.size(), 1, 1, 1}, f32) + angle,
                              graph.input({labels.size()}, labels));
    const Expr clean = clamp(std::cos(angle) * x - std::sin(angle) * velocity, black, white);
    const Expr noise = (x - std::cos(angle) * clean) / std::sin(angle);
    (std::cos(next) * clean + std::sin(next) * noise).evaluate_into(pictures);
  }
  return graph.input(shape, pictures, f32) * Mnist::deviation + Mnist::mean;
}

/// A row of pictures for each class.
ebb::Image draw_sheet(ebb::Graph& graph, const UNet& net, const Settings& settings) {
  std::vector<int> labels;
  for (int label = 0; label < classes; ++label)
    labels.insert(labels.end(), settings.columns, label);
  const Expr pictures = reshape(draw(graph, net, labels, settings.steps),
                                {classes, settings.columns, Mnist::side, Mnist::side, 1});
  const Expr rgb = tile(round(transpose(pictures, 1, 2)), {1, 1, 1, 1, 3});
  return {classes * Mnist::side, settings.columns * Mnist::side, rgb.to_vector<std::uint8_t>()};
}

/// On the first thousand test pictures at most.
double test_loss(ebb::Graph& graph, const UNet& net, const Mnist& data, const Settings& settings) {
  std::vector<std::size_t> batch(std::min<std::size_t>(samples_used(data, settings), 1000));
  std::iota(batch.begin(), batch.end(), 0);
  return denoising_loss(graph, net, data.images(graph, batch), data.labels(graph, batch)).item();
}

void program(const example::Flags& flags, const Settings& settings) {
  if (std::min({settings.batch_size, settings.columns, settings.steps}) == 0)
    throw ebb::Error("--batch, --columns and --steps must be at least 1");
  if (!ebb::can_read_images()) throw ebb::Error("this needs an Ebb built with -Dimages=enabled");
  example::Setup setup(flags, settings.precision);
  const Mnist test_data(flags.data, "t10k");
  const UNet net(setup.model, settings.width);
  setup.load();
  if (flags.epochs > 0) train(setup, net, settings);
  setup.save();

  setup.graph.clear();
  setup.graph.set_training(false);
  ebb::write_png(settings.output, draw_sheet(setup.graph, net, settings));
  fmt::print("test_loss={:.4f}\n", test_loss(setup.graph, net, test_data, settings));
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  example::Flags defaults{.data = "/usr/share/datasets/fashion-mnist", .epochs = 10};
  defaults.extra = {
      {"--width", "Channels at full size; a multiple of 8", &settings.width},
      {"--batch", "Pictures in a step", &settings.batch_size},
      {"--samples", "Uses only this many of each set; 0 takes all", &settings.samples},
      {"--learning-rate", "Adam's at the start; it falls to 0", &settings.learning_rate},
      {"--steps", "From noise to a picture", &settings.steps},
      {"--columns", "Pictures to draw of each class", &settings.columns},
      {"--output", "The PNG file to write them to", &settings.output},
      example::precision_flag(settings.precision)};
  return example::run(argc, argv, "Trains a diffusion model on Fashion-MNIST, and draws from it.",
                      defaults, [&](const example::Flags& flags) { program(flags, settings); });
}
