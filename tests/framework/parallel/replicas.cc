// Replicas on threads against one device that has their joined batch.
#include <numeric>
#include <set>

#include "tests/framework/files/scratch_folder.h"
#include "tests/framework/parallel/lesson.h"

namespace ebb::test {
namespace {

/// What `body` returns on each of `count` replicas.
std::vector<Numbers> on_replicas(const std::string& device, int count,
                                 const std::function<Numbers(const Replica&)>& body) {
  std::vector<Numbers> results(count);
  replicate(logical(device, count), {.bucket_bytes = 1000},
            [&](const Replica& replica) { results[replica.rank()] = body(replica); });
  return results;
}

void check_all_equal(const std::vector<Numbers>& results, const Numbers& expected,
                     double tolerance) {
  check_close(results[0], expected, tolerance);
  for (const Numbers& result : results) CHECK(result == results[0]);
}

}  // namespace

TEST_ON_DEVICES("1 to 4 replicas equal one device after 50 steps, with every optimizer") {
  const std::vector<OptimizerCase> rules = every_optimizer();
  const auto all_rules = [&](const auto& values_with) {
    Numbers all;
    for (const OptimizerCase& rule : rules) {
      for (const double value : values_with(rule)) all.push_back(value);
    }
    return all;
  };
  const Numbers expected = all_rules([&](auto& rule) { return lone_values(device, rule, 50); });
  for (int count = 1; count <= 4; ++count) {
    INFO(count, " replicas");
    const auto body = [&](const Replica& replica) {
      return all_rules([&](auto& rule) {
        replica.context().device().reseed(0);
        return replica_values(replica, rule, 50);
      });
    };
    check_all_equal(on_replicas(device, count, body), expected, 1e-9);
  }
}

TEST_ON_DEVICES("replicas clip by the norm of the whole gradient, in f32 too") {
  const OptimizerCase rule = every_optimizer()[1];
  const StepOptions options{.gradient_factor = 2, .clip_norm = 0.9, .clip_value = 0.2};
  const Numbers expected = lone_values(device, rule, 50, options, DType::f32);
  CHECK(difference(expected, lone_values(device, rule, 50, {1, 2, false, 0, 0.2}), 1e-2) != "");
  const auto body = [&](auto& replica) {
    return replica_values(replica, rule, 50, options, DType::f32);
  };
  check_all_equal(on_replicas(device, 3, body), expected, 2e-5);
}

TEST_ON_DEVICES("a history from 3 replicas resumes on 1, 2 and 4") {
  const OptimizerCase rule = every_optimizer()[3];
  TensorMap history;
  std::vector<Numbers> values;
  replicate(logical(device, 3), [&](const Replica& replica) {
    Lesson lesson(replica.context());
    Optimizer optimizer = rule.make(lesson.model);
    replica.shard(optimizer);
    lesson.train(optimizer, 0, 10, replica.rank(), 3);
    const TensorMap whole = optimizer.history();
    if (replica.rank() != 2) return;
    history = whole;
    for (const Parameter& p : lesson.model.parameters()) values.push_back(numbers(p.value()));
  });
  const Numbers expected = lone_values(device, rule, 20);
  for (const int count : {1, 2, 4}) {
    const auto resume = [&](const Replica& replica) {
      Lesson lesson(replica.context());
      for (std::size_t i = 0; i < values.size(); ++i) lesson.model.parameters()[i].set(values[i]);
      Optimizer optimizer = rule.make(lesson.model);
      if (count == 2) optimizer.set_history(history);
      replica.shard(optimizer);
      if (count != 2) optimizer.set_history(history);
      lesson.train(optimizer, 10, 20, replica.rank(), count);
      return all_values(lesson.model);
    };
    check_all_equal(on_replicas(device, count, resume), expected, 1e-11);
  }
}

TEST_ON_DEVICES("all replicas refuse a step in which one has a NaN") {
  const OptimizerCase rule = every_optimizer()[2];
  const auto body = [&](const Replica& replica) {
    Lesson lesson(replica.context());
    Optimizer optimizer = rule.make(lesson.model);
    replica.shard(optimizer);
    for (int step = 0; step < 6; ++step) {
      const Expr word = lesson.words(lesson.graph, step);
      const Expr loss = step % 2 == 0 ? sum(word) : sum(lesson.hidden(word));
      CHECK(!optimizer.minimize(loss * (replica.rank() == 1 ? not_a_number : 1),
                                {.refuse_non_finite = true}));
      lesson.train(optimizer, step, step + 1, replica.rank(), 3, {.refuse_non_finite = true});
    }
    return all_values(lesson.model);
  };
  check_all_equal(on_replicas(device, 3, body), lone_values(device, rule, 6), 1e-11);
}

TEST_ON_DEVICES("replicas start alike, draw their own random numbers and share later changes") {
  const std::vector<Numbers> masks = on_replicas(device, 3, [](const Replica& replica) {
    const Model model(replica.context());
    const Parameter w = model.add("w", {64}, init::normal());
    SGD optimizer(model, {.learning_rate = 1});
    replica.shard(optimizer);
    const Numbers first =
        numbers(Model(exact_context("cpu")).add("w", {64}, init::normal()).value());
    check_close(numbers(w.value()), first);

    if (replica.rank() == 1) w.set(Numbers(64, 5));
    const Parameter late = model.add("late", {1}, init::constant(replica.rank() + 2));
    CHECK_ERROR(optimizer.step(), "\"late\"", "shard");
    replica.shard(optimizer);
    if (replica.rank() == 2) w.set(Numbers(64, w.value().to_vector()[0] + 1));
    replica.shard(optimizer);
    Graph graph(replica.context());
    optimizer.minimize(sum(graph.parameter(late)));
    check_close({numbers(w.value())[63], late.value().item()}, {6, 1}, 1e-6);
    CHECK(replica.sum(replica.rank() + 1) == 6);
    return numbers(dropout(graph.parameter(w), 0.5));
  });
  CHECK(std::set(masks.begin(), masks.end()).size() == 3);
}

TEST_ON_DEVICES("running statistics are averaged by the replicas' samples") {
  const auto body = [](const Replica& replica) {
    const Model model(replica.context());
    const BatchNorm norm(model.scope("norm"), 2), alone(model.scope("alone"), 2);
    SGD optimizer(model);
    replica.shard(optimizer);
    Graph graph(replica.context());
    if (replica.rank() == 0) {
      optimizer.minimize(sum(norm(graph.input({2, 2}, {0, 10, 2, 10}))), {.samples = 2});
    } else if (replica.rank() == 1) {
      const Expr x = graph.input({3, 2}, {4, 20, 6, 20, 8, 20});
      optimizer.minimize(sum(norm(x) + alone(x)), {.samples = 3});
    } else {
      optimizer.step({.samples = 0});
    }
    Numbers all;
    for (const char* name : {"norm.running_mean", "norm.running_var", "alone.running_mean",
                             "alone.num_batches_tracked"}) {
      for (const double value : numbers(model.parameter(name).value())) all.push_back(value);
    }
    return all;
  };
  check_all_equal(on_replicas(device, 3, body), {0.4, 1.6, 1.22, 0.9, 0.6, 2, 1}, 1e-6);
}

TEST_ON_DEVICES("shard copies a buffer that has been loaded, set or initialized") {
  const testing::ScratchFolder folder;
  const auto body = [&](const Replica& replica) {
    const Model model(replica.context());
    const BatchNorm norm(model.scope("norm"), 1);
    const Parameter table = model.add_buffer("table", {100}, init::constant(0));
    if (replica.rank() == 1) {
      norm.running_mean().set({100.F});
      save(folder.path("norm"), model.scope("norm"));
    }
    SGD optimizer(model);
    replica.shard(optimizer);
    Graph graph(replica.context());
    Numbers means;
    // The replicas' batches have the means 0, 100 and 200.
    const auto step = [&] {
      replica.shard(optimizer);
      const float middle = 100.F * static_cast<float>(replica.rank());
      optimizer.minimize(sum(norm(graph.input({2, 1}, {middle - 1, middle + 1}))), {.samples = 2});
      graph.clear();
      means.push_back(norm.running_mean().value().item());
    };
    if (replica.rank() == 1) load(folder.path("norm"), model.scope("norm"));
    step();
    if (replica.rank() > 0) norm.running_mean().set(Numbers(1, 10 * replica.rank()));
    step();
    if (replica.rank() == 2) norm.running_mean().initialize(init::constant(50));
    step();
    Numbers whole(100);
    std::iota(whole.begin(), whole.end(), 0);
    table.set(whole);
    step();
    CHECK(numbers(table.value()) == whole);
    return means;
  };
  check_all_equal(on_replicas(device, 3, body), {100, 19, 55, 59.5}, 1e-5);
}

TEST_ON_DEVICES("values set on all replicas, or on one before shard, give one device's step") {
  for (const bool on_all : {true, false}) {
    const auto body = [&](const Replica& replica) {
      const Model model(replica.context());
      const Parameter w = model.add("w", {1}, init::constant(50));
      SGD optimizer(model, {.learning_rate = 0.25});
      replica.shard(optimizer);
      if (on_all || replica.rank() == 1) w.set({2.F});
      if (!on_all) replica.shard(optimizer);
      Graph graph(replica.context());
      optimizer.minimize(sum(square(graph.parameter(w))));
      return numbers(w.value());
    };
    check_all_equal(on_replicas(device, 2, body), {1}, 0);
  }
}

TEST_ON_DEVICES("a step refuses values that differ among the replicas, and updates nothing") {
  using Change = std::function<void(const Model& model, int rank)>;
  const std::vector<std::pair<std::string, Change>> changes{
      {"w",
       [](const Model& model, int rank) {
         if (rank == 1) model.parameter("w").set({2.F});
       }},
      {"w", [](const Model& model, int rank) { model.parameter("w").set(Numbers(1, rank)); }},
      {"w", [](const Model& model, int) { model.parameter("w").initialize(init::normal()); }},
      {"mask",
       [](const Model& model, int rank) {
         if (rank == 0) model.parameter("mask").set({0.F});
       }},
      {"norm.running_mean", [](const Model& model, int rank) {
         if (rank == 0) model.parameter("norm.running_mean").set({7.F});
       }}};
  for (const auto& change : changes) {
    const auto body = [&](const Replica& replica) {
      const Model model(replica.context());
      const Parameter w = model.add("w", {1}, init::constant(50));
      const Parameter mask = model.add_buffer("mask", {1}, init::constant(1));
      const BatchNorm norm(model.scope("norm"), 1);
      SGD optimizer(model);
      replica.shard(optimizer);
      change.second(model, replica.rank());
      const Numbers before = all_values(model);
      Graph graph(replica.context());
      const Expr x = norm(graph.input({2, 1}, {1, 3}));
      CHECK_ERROR(optimizer.minimize(sum(x + graph.parameter(w) * graph.parameter(mask))),
                  "different values of \"" + change.first, "shard");
      CHECK(all_values(model) == before);
    };
    CHECK_ERROR(replicate(logical(device, 2), body), "replicas 0 and 1");
  }
}

TEST_ON_DEVICES("statistics that all replicas have set are averaged, and taken back on all") {
  const auto body = [](const Replica& replica) {
    const Model model(replica.context());
    const BatchNorm norm(model.scope("norm"), 1);
    SGD optimizer(model);
    replica.shard(optimizer);
    norm.running_mean().set({10.F});
    Graph graph(replica.context());
    // The replicas' batches have the means 0, 100 and 200.
    const float middle = 100.F * static_cast<float>(replica.rank());
    const auto loss = [&] { return sum(norm(graph.input({2, 1}, {middle - 1, middle + 1}))); };
    optimizer.minimize(loss());
    graph.clear();
    CHECK_FALSE((replica.rank() == 0
                     ? optimizer.step({.samples = 0, .refuse_non_finite = true})
                     : optimizer.minimize(loss() * infinity, {.refuse_non_finite = true})));
    return Numbers{norm.running_mean().value().item(),
                   model.parameter("norm.num_batches_tracked").value().item()};
  };
  check_all_equal(on_replicas(device, 3, body), {19, 1}, 1e-6);
}

TEST_ON_DEVICES("passes with uneven shares accumulate to the mean over all their samples") {
  const auto body = [](const Replica& replica) {
    const Model model(replica.context());
    const Parameter w = model.add("w", {1}, init::constant(0));
    SGD optimizer(model, {.learning_rate = 1});
    replica.shard(optimizer);
    Graph graph(replica.context());
    const auto passes = replica.sampler(5, {.batch_size = 4}).batches(0);
    const std::size_t total = passes[0].size() + passes[1].size();
    for (const auto& pass : passes) {
      if (pass.empty()) continue;
      const Expr x = graph.input({pass.size()}, std::vector<float>(pass.begin(), pass.end()));
      graph.backward(sum(graph.parameter(w) * x) / static_cast<double>(total));
      graph.clear();
    }
    optimizer.step({.samples = total});
    return numbers(w.value());
  };
  for (const int count : {1, 2, 3, 4})
    check_all_equal(on_replicas(device, count, body), {-2}, 1e-6);
}

TEST_ON_DEVICES("a large frozen parameter beside a small one neither travels nor gets state") {
  replicate(logical(device, 2), {.bucket_bytes = 4096}, [](const Replica& replica) {
    const Model model(replica.context());
    const Parameter before = model.add("before", {64}, init::constant(1));
    const Parameter frozen = model.add("frozen", {2048}, init::constant(1));
    const Parameter after = model.add("after", {64}, init::constant(1));
    frozen.set_trainable(false);
    Graph graph(replica.context());
    graph.backward(sum(graph.parameter(before) * graph.parameter(after)) *
                   sum(graph.parameter(frozen)));
    const auto used = [&] { return replica.context().device().usage(Pool::parameters).used; };
    const std::size_t without_state = used();
    Adam optimizer(model);
    replica.shard(optimizer);
    const ReplicaTraffic start = replica.traffic();
    optimizer.step();
    CHECK(replica.traffic().reduced - start.reduced == 128 * sizeof(float));
    CHECK(replica.traffic().gathered - start.gathered == 128 * sizeof(float));
    CHECK(used() - without_state < 2048 * sizeof(float) / 2);
  });
}

TEST_ON_DEVICES("each replica holds its share of the optimizer's memory") {
  for (const int count : {1, 2, 3, 4}) {
    replicate(logical(device, count), [&](const Replica& replica) {
      const Model model(replica.context());
      const Parameter w = model.add("w", {3 << 14}, init::constant(1));
      Graph graph(replica.context());
      graph.backward(sum(graph.parameter(w)));
      const auto used = [&] { return replica.context().device().usage(Pool::parameters).used; };
      const std::size_t before = used();
      Adam optimizer(model);
      replica.shard(optimizer);
      optimizer.step();
      constexpr std::size_t moments = 2 * sizeof(float) * (3 << 14), padding = 1024;
      CHECK(used() - before >= moments / count);
      CHECK(used() - before <= moments / count + padding);
    });
  }
}

TEST_ON_DEVICES("only touched rows and used buckets travel, the latter during the backward pass") {
  replicate(logical(device, 2), {.bucket_bytes = 1}, [](const Replica& replica) {
    const Model model(replica.context());
    const Embedding table(model.scope("table"), 1000, 64, {.sparse = true});
    const Linear first(model.scope("first"), 64, 64, {false}),
        unused(model.scope("unused"), 64, 64);
    const Linear last(model.scope("last"), 64, 32, {false});
    SGD optimizer(model, {.learning_rate = 0.01});
    replica.shard(optimizer);
    Graph graph(replica.context());
    // A GPU replays the later steps, stage by stage.
    for (int step = 0; step < 5; ++step) {
      const ReplicaTraffic before = replica.traffic();
      const Expr rows = table(graph.input({2}, std::vector{7, 100 + 800 * replica.rank()}));
      optimizer.minimize(sum(last(tanh(first(rows)))));
      graph.clear();
      constexpr std::size_t row = 64 * sizeof(float);
      CHECK(replica.traffic().reduced - before.reduced == (3 + 64 + 32) * row);
      CHECK(replica.traffic().gathered - before.gathered == (3 + 64 + 32) * row);
      CHECK(replica.traffic().overlapped - before.overlapped == (64 + 32) * row);
    }
  });
}

TEST_CASE("a sampler deals out the same batches to any number of replicas") {
  const SamplerOptions options{.batch_size = 4, .seed = 3};
  const auto whole = Sampler(9, options).batches(1);
  REQUIRE(whole.size() == 3);
  std::set<std::size_t> seen;
  for (std::size_t batch = 0; batch < 3; ++batch) {
    std::vector<std::size_t> joined;
    for (int rank = 0; rank < 3; ++rank) {
      const auto shares = Sampler(9, options, rank, 3).batches(1);
      joined.insert(joined.end(), shares.at(batch).begin(), shares.at(batch).end());
    }
    CHECK(joined == whole[batch]);
    seen.insert(joined.begin(), joined.end());
  }
  CHECK(seen == std::set<std::size_t>{0, 1, 2, 3, 4, 5, 6, 7, 8});
  CHECK(Sampler(9, options).batches(2) != whole);
  CHECK(Sampler(3, {.batch_size = 2, .shuffle = false}, 1, 2).batches(0) ==
        decltype(whole){{1}, {}});
  CHECK(Sampler(0).batches(0).empty());
  CHECK_ERROR(Sampler(9, {.batch_size = 0}), "batches of 0");
  CHECK_ERROR(Sampler(9, {}, 2, 2), "no rank 2");
}

TEST_CASE("a sampler can leave out a short last batch") {
  using Shares = std::vector<std::vector<std::size_t>>;
  const SamplerOptions options{.batch_size = 4, .shuffle = false, .drop_last = true};
  for (const int samples : {8, 9, 11})
    CHECK(Sampler(samples, options, 1, 2).batches(0) == Shares{{2, 3}, {6, 7}});
  CHECK(Sampler(3, options).batches(0).empty());
}

}  // namespace ebb::test
