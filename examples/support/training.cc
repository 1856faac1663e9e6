// The loops over samples. They only record: Ebb batches what the samples have in common.
#include "training.h"

#include <ebb/ebb.h>
#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "progress.h"

namespace example {
namespace {

/// One update. Returns the mean loss of its predictions.
double step(ebb::Graph& graph, ebb::Optimizer& optimizer, const Task& task,
            std::span<const std::size_t> batch) {
  std::vector<ebb::Expr> losses;
  for (const std::size_t sample : batch) {
    for (const Prediction& prediction : task.predict(graph, sample)) {
      losses.push_back(cross_entropy(prediction.scores, prediction.label));
    }
  }
  const ebb::Expr loss = mean(losses);
  graph.backward(loss);
  optimizer.step();
  const double value = loss.item();
  graph.clear();
  return value;
}

}  // namespace

void train(ebb::Graph& graph, const ebb::Model& model, const Task& training, const Task& dev,
           const Flags& flags, const Schedule& schedule) {
  std::vector<std::size_t> order(training.size);
  std::iota(order.begin(), order.end(), 0);
  std::mt19937_64 random(flags.context.seed);
  ebb::Adam optimizer(model);
  const std::vector<ebb::Parameter> parameters = model.parameters();
  std::vector<ebb::Tensor> best_values;
  double best_accuracy = -1;
  for (int epoch = 0; epoch < flags.epochs; ++epoch) {
    std::shuffle(order.begin(), order.end(), random);
    graph.set_training(true);
    Progress progress(fmt::format("epoch {}/{}", epoch + 1, flags.epochs), order.size());
    for (std::size_t first = 0; first < order.size(); first += schedule.batch_size) {
      const std::span batch(&order[first], std::min(schedule.batch_size, order.size() - first));
      const double done = epoch + static_cast<double>(first) / static_cast<double>(order.size());
      optimizer.set_learning_rate(schedule.learning_rate * (1 - done / flags.epochs));
      progress.advance(batch.size(), step(graph, optimizer, training, batch));
    }
    const double dev_accuracy = accuracy(graph, dev);
    fmt::print(stderr, "epoch {}/{} dev accuracy {:.4f}\n", epoch + 1, flags.epochs, dev_accuracy);
    if (dev_accuracy > best_accuracy) {
      best_accuracy = dev_accuracy;
      best_values.clear();
      for (const ebb::Parameter& parameter : parameters) best_values.push_back(parameter.value());
    }
  }
  for (std::size_t i = 0; i < best_values.size(); ++i)
    parameters[i].set(best_values[i].to_vector());
}

double accuracy(ebb::Graph& graph, const Task& task) {
  constexpr std::size_t batch_size = 64;
  graph.set_training(false);
  double right = 0, total = 0;
  for (std::size_t first = 0; first < task.size; first += batch_size) {
    std::vector<ebb::Expr> scores;
    std::vector<int> labels;
    for (std::size_t sample = first; sample < std::min(first + batch_size, task.size); ++sample) {
      for (const Prediction& prediction : task.predict(graph, sample)) {
        scores.push_back(prediction.scores);
        labels.push_back(prediction.label);
      }
    }
    // One read for them all: a read of each would evaluate each on its own.
    const std::vector<int> guesses = argmax(stack(scores), 1).to_vector<int>();
    for (std::size_t i = 0; i < labels.size(); ++i) right += guesses[i] == labels[i];
    total += static_cast<double>(labels.size());
    graph.clear();
  }
  return right / total;
}

}  // namespace example
