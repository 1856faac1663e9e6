// A small model whose samples build different graphs, to train on any number of replicas.
#pragma once

#include <ebb/parallel.h>

#include "tests/framework/training/checks.h"
#include "tests/framework/training/every_optimizer.h"

namespace ebb::test {

/// `count` logical devices on the "cpu" or on a "gpu".
inline ContextOptions logical(const std::string& device, int count) {
  const std::string prefix =
      device == "cpu" ? "cpu:" : Context({.device = device}).device().name() + '.';
  return {.device = prefix + "0.." + std::to_string(count - 1), .threads = 1, .tf32 = false};
}

inline Numbers all_values(const Scope& scope) {
  Numbers all;
  for (const Parameter& parameter : scope.parameters()) {
    for (const double value : numbers(parameter.value())) all.push_back(value);
  }
  return all;
}

struct Lesson {
  explicit Lesson(const Context& context, DType dtype = DType::f64)
      : model(context, {.dtype = dtype}),
        words(model.scope("words"), 11, 3, {.sparse = true}),
        hidden(model.scope("hidden"), 3, 70),
        never(model.add("never", {5}, init::normal())),
        rare(model.add("rare", {70}, init::normal())),
        output(model.scope("output"), 70, 2),
        graph(context, {.precision = dtype}) {
    model.add("empty", {0}, init::constant(0));
  }

  /// Few samples use `rare`, and fewer the whole table.
  Expr loss(std::span<const std::size_t> samples) {
    std::vector<Expr> losses;
    for (const std::size_t sample : samples) {
      Expr h = tanh(hidden(words(graph, sample * 7 % 11)));
      if (sample % 13 == 5) h = h * graph.parameter(rare);
      losses.push_back(cross_entropy(output(h), sample % 2));
      if (sample % 37 == 20) losses.back() += mean(square(graph.parameter(words.weight())));
    }
    return mean(losses);
  }

  /// A step's samples are the same for any number of replicas, and their shares are uneven. The
  /// three ways to step take turns, differently on each replica.
  void train(Optimizer& optimizer, int first_step, int last_step, int rank = 0, int size = 1,
             StepOptions options = {}) {
    for (int step = first_step; step < last_step; ++step) {
      std::vector<std::size_t> own;
      for (int i = 0; i < 1 + step % 4; ++i) {
        if ((step + i * (step % 3 == 0 ? 1 : i)) % size == rank) own.push_back(4 * step + i);
      }
      options.samples = own.size();
      const int way = size == 1 ? 0 : only_minimizes ? 1 : (step + rank) % 3;
      if (own.empty()) {
        optimizer.step(options);
      } else if (way == 0) {
        graph.backward(loss(own));
        optimizer.step(options);
      } else if (way == 1 || own.size() == 1) {
        optimizer.minimize(loss(own), options);
      } else {
        const auto count = static_cast<double>(own.size());
        graph.backward(loss(std::span(own).first(1)) / count);
        optimizer.minimize(loss(std::span(own).subspan(1)) * ((count - 1) / count), options);
      }
      graph.clear();
    }
  }

  Model model;
  Embedding words;
  Linear hidden;
  Parameter never, rare;
  Linear output;
  Graph graph;
  bool only_minimizes = false;  ///< as uneven shares must, with full sharding
};

/// The values after some steps on one device.
inline Numbers lone_values(const std::string& device, const OptimizerCase& rule, int steps,
                           const StepOptions& options = {}, DType dtype = DType::f64) {
  Lesson lesson(exact_context(device), dtype);
  Optimizer optimizer = rule.make(lesson.model);
  lesson.train(optimizer, 0, steps, 0, 1, options);
  return all_values(lesson.model);
}

inline Numbers replica_values(const Replica& replica, const OptimizerCase& rule, int steps,
                              const StepOptions& options = {}, DType dtype = DType::f64,
                              bool full = false) {
  Lesson lesson(replica.context(), dtype);
  Optimizer optimizer = rule.make(lesson.model);
  replica.shard(optimizer, {.full = lesson.only_minimizes = full});
  lesson.train(optimizer, 0, steps, replica.rank(), replica.size(), options);
  return all_values(lesson.model);
}

}  // namespace ebb::test
