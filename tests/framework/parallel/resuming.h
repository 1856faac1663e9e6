// Training on replicas in stretches, each of which starts from a checkpoint and leaves one.
#pragma once

#include "tests/framework/training/resumable_run.h"

namespace ebb::test {

struct Stretch {
  std::string from, to;  ///< no file is loaded if `from` is empty
  std::int64_t until = 0;
  /// With dropout and batch norm, which make the result depend on the number of replicas.
  bool noisy = false;
  bool loads_before_sharding = false;

  std::int64_t rows = 40;
  bool full = false;
};

struct StretchResult {
  std::string exact;
  Numbers values;  ///< of the optimizer's history and the parameters
};

inline StretchResult train_stretch(const Replica& replica, const Stretch& stretch) {
  const Model model(replica.context(), {.dtype = DType::f64});
  const Embedding words(model.scope("words"), stretch.rows, 5, {.sparse = true});
  const Linear hidden(model.scope("hidden"), 5, 37), output(model.scope("output"), 37, 3);
  const BatchNorm norm(model.scope("norm"), 37);
  Adam optimizer(model, {.learning_rate = 0.05});
  optimizer.set_schedule(schedule::cosine(20));
  Checkpoint checkpoint(model);
  checkpoint.add("adam", optimizer);
  if (!stretch.loads_before_sharding) replica.shard(optimizer, {stretch.full});
  if (!stretch.from.empty()) load(stretch.from, checkpoint);
  if (stretch.loads_before_sharding) replica.shard(optimizer, {stretch.full});

  const Sampler sampler = replica.sampler(36, {.batch_size = 12});
  Graph graph(replica.context());
  for (std::int64_t step = 0; (step = optimizer.steps()) < stretch.until; graph.clear()) {
    std::vector<std::int64_t> ids, labels;
    const auto shares = sampler.batches(step / 3);
    for (const std::size_t sample : shares[step % 3]) {
      ids.push_back(static_cast<std::int64_t>(sample) * stretch.rows / 36);
      labels.push_back(static_cast<std::int64_t>(sample % 3));
    }
    Expr x = hidden(words(graph.input({ids.size()}, ids)));
    if (stretch.noisy) x = dropout(norm(x), 0.3);
    optimizer.minimize(cross_entropy(output(tanh(x)), graph.input({ids.size()}, labels)),
                       {.samples = ids.size()});
  }
  save(stretch.to, checkpoint);

  StretchResult result;
  if (stretch.noisy) result.exact = exact_text(model) + exact_text(optimizer);
  TensorMap all = optimizer.history();
  for (const Parameter& p : model.parameters()) all.emplace(p.name(), p.value());
  for (const auto& [name, tensor] : all) {
    const Numbers own = numbers(tensor);
    result.values.insert(result.values.end(), own.begin(), own.end());
  }
  return result;
}

}  // namespace ebb::test
