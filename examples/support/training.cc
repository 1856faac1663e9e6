// The loops over samples. They only record: Ebb batches what the samples have in common.
#include "training.h"

#include <ebb/ebb.h>
#include <fmt/core.h>

#include <algorithm>

#include "loop.h"

namespace example {
namespace {

/// One update. Returns the mean loss of its predictions.
double step(ebb::Graph& graph, ebb::Optimizer& optimizer, const Task& task, Samples batch) {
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

void train(Setup& setup, const Task& training, const Task& dev, const Schedule& schedule) {
  ebb::Adam optimizer(setup.model);
  Best best(setup.model);
  const auto test = [&](int epoch) {
    const double result = accuracy(setup.graph, dev);
    fmt::print(stderr, "epoch {}/{} dev accuracy {:.4f}\n", epoch, setup.flags.epochs, result);
    best.offer(result);
  };
  Loop loop(setup);
  loop.add("optimizer", optimizer);
  loop.add("best", best);
  loop.run_epochs({training.size, schedule.batch_size, test}, [&](Samples batch) {
    setup.graph.set_training(true);
    optimizer.set_learning_rate(schedule.learning_rate * (1 - loop.done()));
    return step(setup.graph, optimizer, training, batch);
  });
  best.restore();
}

double accuracy(ebb::Graph& graph, const Task& task) {
  constexpr std::size_t batch_size = 64;
  graph.set_training(false);
  double right = 0, total = 0;
  for (std::size_t first = 0; first < task.size; first += batch_size) {
    std::vector<ebb::Expr> best;
    std::vector<int> labels;
    for (std::size_t sample = first; sample < std::min(first + batch_size, task.size); ++sample) {
      for (const Prediction& prediction : task.predict(graph, sample)) {
        best.push_back(argmax(prediction.scores));
        labels.push_back(prediction.label);
      }
    }
    // One read for them all: a read of each would evaluate each on its own.
    const std::vector<int> guesses = stack(best).to_vector<int>();
    for (std::size_t i = 0; i < labels.size(); ++i) right += guesses[i] == labels[i];
    total += static_cast<double>(labels.size());
    graph.clear();
  }
  return right / total;
}

}  // namespace example
