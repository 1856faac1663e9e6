// A convolutional network that classifies Fashion-MNIST.
#include <ebb/ebb.h>
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <random>

#include "support/flags.h"
#include "support/mnist.h"
#include "support/progress.h"

namespace {

struct Network {
  explicit Network(const ebb::Model& model)
      : conv1(model.scope("conv1"), 1, 32, 5, {.padding = ebb::Padding::same}),
        conv2(model.scope("conv2"), 32, 64, 5, {.padding = ebb::Padding::same}),
        hidden(model.scope("hidden"), 64 * 7 * 7, 1024),
        output(model.scope("output"), 1024, 10) {}

  /// Images [N, 1, 28, 28] to scores [N, 10].
  ebb::Expr operator()(ebb::Expr x) const {
    x = max_pool2d(relu(conv1(x)), {.window = 2});
    x = max_pool2d(relu(conv2(x)), {.window = 2});
    return output(dropout(relu(hidden(flatten(x, 1))), 0.4));
  }

  ebb::Conv2d conv1, conv2;
  ebb::Linear hidden, output;
};

constexpr std::size_t batch_size = 128;
constexpr double peak_learning_rate = 1.5e-3;

using Samples = std::span<const std::size_t>;

std::vector<std::size_t> all_samples(const example::Mnist& data) {
  std::vector<std::size_t> samples(data.size());
  std::iota(samples.begin(), samples.end(), 0);
  return samples;
}

Samples batch_at(Samples samples, std::size_t first) {
  return samples.subspan(first, std::min(batch_size, samples.size() - first));
}

void train(ebb::Graph& graph, const ebb::Model& model, const Network& network,
           const example::Flags& flags) {
  const example::Mnist data(flags.data, "train");
  std::vector<std::size_t> order = all_samples(data);
  std::mt19937_64 random(flags.context.seed);
  ebb::Adam optimizer(model);
  for (int epoch = 0; epoch < flags.epochs; ++epoch) {
    std::shuffle(order.begin(), order.end(), random);
    example::Progress progress(fmt::format("epoch {}/{}", epoch + 1, flags.epochs), data.size());
    for (std::size_t first = 0; first < data.size(); first += batch_size) {
      const Samples batch = batch_at(order, first);
      const ebb::Expr loss =
          cross_entropy(network(data.images(graph, batch)), data.labels(graph, batch));
      graph.backward(loss);
      // The rate falls to 0 along half a cosine, however many epochs there are.
      const double done =
          (epoch + static_cast<double>(first) / static_cast<double>(data.size())) / flags.epochs;
      optimizer.set_learning_rate(peak_learning_rate * (1 + std::cos(std::numbers::pi * done)) / 2);
      optimizer.step();
      progress.advance(batch.size(), loss.item());
      graph.clear();
    }
  }
}

double accuracy(ebb::Graph& graph, const Network& network, const example::Mnist& data) {
  const std::vector<std::size_t> samples = all_samples(data);
  graph.set_training(false);
  double right = 0;
  for (std::size_t first = 0; first < data.size(); first += batch_size) {
    const ebb::Expr scores = network(data.images(graph, batch_at(samples, first)));
    const std::vector<int> guesses = argmax(scores, 1).to_vector<int>();
    for (std::size_t i = 0; i < guesses.size(); ++i) right += guesses[i] == data.label(first + i);
    graph.clear();
  }
  return right / static_cast<double>(data.size());
}

void program(const example::Flags& flags) {
  const ebb::Context context(flags.context);
  fmt::print(stderr, "{}: {}\n", context.device().name(), context.reason());
  const example::Mnist test_data(flags.data, "t10k");
  const ebb::Model model(context);
  const Network network(model);
  if (!flags.load.empty()) ebb::load(flags.load, model);

  ebb::Graph graph(context);
  if (flags.epochs > 0) train(graph, model, network, flags);
  if (!flags.save.empty()) ebb::save(flags.save, model);
  fmt::print("test_accuracy={:.4f}\n", accuracy(graph, network, test_data));
}

}  // namespace

int main(int argc, char** argv) {
  return example::run(argc, argv, "Trains a convolutional network on Fashion-MNIST.",
                      {.data = "/usr/share/datasets/fashion-mnist", .epochs = 6}, program);
}
