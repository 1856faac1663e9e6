// Sharded rules that are written with formulas or ops.
#include "tests/framework/parallel/lesson.h"

namespace ebb::test {

TEST_ON_DEVICES("Lion and Muon on 3 replicas equal one device, whatever the buckets") {
  for (const OptimizerCase& rule : lion_and_muon()) {
    const Numbers expected = lone_values(device, rule, 25);
    for (const std::size_t bucket_bytes : {1000, 1 << 20}) {
      INFO(rule.name, ", ", bucket_bytes);
      std::vector<Numbers> results(3);
      replicate(logical(device, 3), {.bucket_bytes = bucket_bytes}, [&](const Replica& replica) {
        results[replica.rank()] = replica_values(replica, rule, 25);
      });
      for (const Numbers& result : results) check_close(result, expected, 1e-9);
    }
  }
}

TEST_ON_DEVICES("replicas share out whole parameters evenly, and each gets all the history") {
  std::vector<std::string> updated(3);
  std::vector<TensorMap> histories(3);
  replicate(logical(device, 3), {.bucket_bytes = 1000}, [&](const Replica& replica) {
    const Model model(replica.context());
    Graph graph(replica.context());
    for (const char* name : {"a", "b", "c", "d", "e", "f"})
      model.add(name, {20, 20}, init::normal());
    const auto update = [&](ParameterUpdate& p) {
      updated[replica.rank()] += p.parameter.name();
      p.state[0] += sum(p.gradient);
    };
    Optimizer optimizer = composed_optimizer(model, {.state = {"total"}, .update = update});
    replica.shard(optimizer);
    for (const Parameter& one : model.parameters())
      one.set_gradient(graph.zeros({20, 20}) + replica.rank());
    optimizer.step();
    histories[replica.rank()] = optimizer.history();
  });
  for (std::string& names : updated) std::ranges::sort(names);
  CHECK(updated == std::vector<std::string>{"ab", "cd", "ef"});
  for (const TensorMap& history : histories) {
    for (const char* name : {"a.total", "f.total"})
      check_close(numbers(history.at(name)), Numbers(400, 400), 1e-6);
  }
}

}  // namespace ebb::test
