// Fully sharded replicas against one device, and the memory that they hold.
#include <numeric>
#include <random>

#include "framework/parallel/gather_window.h"
#include "tests/framework/files/scratch_folder.h"
#include "tests/framework/parallel/held_gpu.h"

namespace ebb::test {
namespace {

constexpr ShardOptions fully{.full = true};

void on_small_buckets(const std::string& device, int count,
                      const std::function<void(const Replica&)>& body) {
  replicate(logical(device, count), {.bucket_bytes = 1000}, body);
}

/// Its embedding is tied to its output, and a recurrence reads weights inside a loop.
struct Speller {
  Speller(const Context& context, int width, int depth, DType precision = DType::f32)
      : model(context),
        letters(model.scope("letters"), 24, width),
        gru(model.scope("gru"), width, width),
        graph(context, {.precision = precision}) {
    for (int i = 0; i < depth; ++i)
      blocks.push_back(TransformerBlock(model.scope(std::to_string(i)), width, 2,
                                        {.dropout = 0, .causal = true}));
    blocks.push_back(Linear(letters.weight()));
  }

  /// Samples differ in length.
  Expr loss(int first, int end) {
    std::vector<Expr> losses;
    for (int sample = first; sample < end; ++sample) {
      std::vector<int> text(3 + sample % 4);
      std::vector<Expr> states;
      for (std::size_t i = 0; i < text.size(); ++i)
        states.push_back(letters(graph, text[i] = (sample + 5 * i) % 24));
      const Expr scores = cast(blocks(stack(gru(states).outputs)), DType::f32);
      losses.push_back(cross_entropy(scores * 0.1, graph.input({text.size()}, text)));
    }
    return mean(losses);
  }

  Model model;
  Embedding letters;
  GRU gru;
  Sequential blocks;
  Graph graph;
};

}  // namespace

TEST_ON_DEVICES("fully sharded replicas with different graphs equal one device") {
  for (const std::size_t index : {1, 3, 11, 12, 13}) {
    const OptimizerCase rule = every_optimizer()[index];
    const StepOptions options{.clip_norm = index == 1 ? 0.9 : 0};
    const Numbers expected = lone_values(device, rule, 40, options);
    on_small_buckets(device, 2 + index % 3, [&](const Replica& replica) {
      check_close(replica_values(replica, rule, 40, options, DType::f64, true), expected, 1e-9);
    });
  }
}

TEST_ON_DEVICES("full sharding trains ragged samples, reads and accumulates as one device does") {
  for (const DType precision : {DType::f32, DType::bf16}) {
    // The first replica reads its loss before backward, and the second makes two passes.
    const auto train = [&](const Replica& replica) {
      Speller speller(replica.context(), 16, 2, precision);
      SGD optimizer(speller.model, {.learning_rate = 0.1, .momentum = 0.5});
      replica.shard(optimizer, fully);
      const int share = 6 / replica.size();
      for (int step = 0; step < 6; ++step, speller.graph.clear()) {
        const int first = 7 * step + share * replica.rank(), end = first + share;
        const Expr loss = speller.loss(replica.rank() == 1 ? first + 1 : first, end);
        if (replica.rank() == 0) CHECK(loss.item() < 10);
        if (replica.rank() == 1) speller.graph.backward(speller.loss(first, first + 1) / share);
        speller.graph.backward(replica.rank() == 1 ? loss * (share - 1) / share : loss);
        optimizer.step({.samples = share});
      }
      return all_values(speller.model);
    };
    Numbers expected;
    on_small_buckets(device, 1, [&](const Replica& replica) { expected = train(replica); });
    on_small_buckets(device, 3, [&](const Replica& replica) {
      check_close(train(replica), expected, precision == DType::f32 ? 1e-5 : 4e-3);
    });
  }
}

TEST_ON_DEVICES("a model that one replica has no room for is loaded, trained and saved on four") {
  const testing::ScratchFolder folder;
  constexpr int width = 128, depth = 48;
  constexpr std::size_t model_bytes = depth * width * width * sizeof(float);
  const auto build = [](const Model& model) {
    Sequential layers;
    for (int i = 0; i < depth; ++i) {
      const Linear layer(model.scope(std::to_string(i)), width, width, {.bias = false});
      layers.push_back([layer](const Expr& x) { return x + tanh(layer(x)); });
    }
    return layers;
  };
  const auto train = [&](const Replica& replica, DType precision, bool uses_adam) {
    const Model model(replica.context());
    const Sequential layers = build(model);
    Optimizer optimizer = uses_adam ? Optimizer(Adam(model)) : SGD(model);
    replica.shard(optimizer, fully);
    load(folder.path("start"), model);
    Graph graph(replica.context(), {.precision = precision});
    const std::size_t gathered = replica.traffic().gathered;
    for (int step = 0; step < 3; ++step, graph.clear()) {
      const Expr loss = mean(square(layers(graph.input({2, width}, Numbers(2 * width, 0.5)))));
      CHECK(loss.item() > 0);
      optimizer.minimize(loss);
    }
    // For the read, and for the backward pass, which has the read's values.
    const std::size_t each_step = (replica.traffic().gathered - gathered) / 3;
    CHECK(each_step <= 3 * model_bytes / sizeof(float) * size_of(precision));
    if (replica.rank() == 0) save(folder.path("end"), model);
    const Device& own = replica.context().device();
    CHECK(own.usage(Pool::values).peak + own.usage(Pool::gradients).peak < model_bytes / 4);
    return own.usage(Pool::parameters).peak;
  };
  const Model start(exact_context("cpu"));
  build(start);
  save(folder.path("start"), start);

  for (const DType precision : {DType::f32, DType::bf16}) {
    replicate(logical(device, 4), {.bucket_bytes = 1 << 16}, [&](const Replica& replica) {
      CHECK(train(replica, precision, true) == model_bytes);  // a quarter of four arrays
      if (device == "cpu")                                    // A GPU's products have workspaces.
        CHECK(replica.context().device().usage(Pool::scratch).peak < model_bytes / 4);
    });
  }
  // The parameters pool may take two thirds of the values alone.
  ContextOptions one = logical(device, 1), four = logical(device, 4);
  one.memory_limit = four.memory_limit = "64,64,2,256";
  const auto body = [&](const Replica& replica) { train(replica, DType::f32, false); };
  CHECK_ERROR(replicate(one, body), "the parameters pool");
  replicate(four, {.bucket_bytes = 1 << 16}, body);
  const Numbers before = all_values(start);
  load(folder.path("end"), start);
  const Numbers trained = all_values(start);
  CHECK(trained != before);
  one.memory_limit = "";
  replicate(one, [&](const Replica& replica) {
    const Model model(replica.context());
    const Sequential layers = build(model);
    load(folder.path("start"), model);
    SGD optimizer(model);
    Graph graph(replica.context());
    for (int step = 0; step < 3; ++step, graph.clear())
      optimizer.minimize(mean(square(layers(graph.input({2, width}, Numbers(2 * width, 0.5))))));
    check_close(all_values(model), trained, 1e-5);
  });
}

TEST_ON_DEVICES("one replica may read, evaluate and save alone, even after the others have left") {
  const testing::ScratchFolder folder;
  Speller alone(exact_context(device), 16, 1);
  on_small_buckets(device, 3, [&](const Replica& replica) {
    Speller speller(replica.context(), 16, 1);
    {
      Adam optimizer(speller.model);
      replica.shard(optimizer, fully);
    }
    if (replica.rank() != 1) return;
    check_close(numbers(speller.loss(0, 3)), numbers(alone.loss(0, 3)), 1e-6);
    CHECK(numbers(speller.graph.parameter(speller.letters.weight())) ==
          numbers(alone.letters.weight().value()));
    save(folder.path("model"), speller.model);
  });
  Speller loaded(exact_context(device, 1), 16, 1);
  load(folder.path("model"), loaded.model);
  CHECK(all_values(loaded.model) == all_values(alone.model));
}

TEST_ON_DEVICES("fully sharded parameters are set, drawn, zeroed, averaged and made whole again") {
  const testing::ScratchFolder folder;
  Numbers counting(300);
  std::iota(counting.begin(), counting.end(), 0);
  on_small_buckets(device, 3, [&](const Replica& replica) {
    const Model model(replica.context());
    const Parameter w = model.add("w", {20, 15}, init::normal());
    SGD optimizer(model, {.learning_rate = 1});
    replica.shard(optimizer, fully);
    Graph graph(replica.context());
    w.initialize(init::orthogonal());
    const Expr v = graph.parameter(w);
    check_close(numbers(matmul(transpose(v), v)), numbers(eye(graph, 15)), 1e-5);
    graph.clear();

    // What a replica reads alone is not yet what the others are about to set.
    w.set(counting);
    if (replica.rank() == 0) CHECK(numbers(w.value()) == counting);
    w.set(graph.zeros({20, 15}) + 8);
    MovingAverage average(model, 0.5);
    average.update();
    graph.backward(100 * sum(graph.parameter(w)));
    if (replica.rank() == 2) CHECK(sum(graph.parameter(w)).item() == 2400);
    optimizer.zero_grad();
    optimizer.minimize(2 * (replica.rank() + 1) * sum(graph.parameter(w)));
    average.update();
    Checkpoint checkpoint(model);
    checkpoint.add("average", average);
    save(folder.path("run"), checkpoint);
    average.update();
    load(folder.path("run"), checkpoint);
    average.swap();
    CHECK(numbers(w.value()) == Numbers(300, 6));
    average.swap();

    CHECK_ERROR(w.gradient(), "\"w\" is fully sharded");
    CHECK_ERROR(Publisher(model).publish(), "\"w\" is fully sharded", "without `full`");
    const Parameter late = model.add("late", {2, 2}, init::constant(replica.rank()));
    replica.shard(optimizer, fully);
    CHECK(numbers(late.value()) == Numbers(4, 0));
    replica.shard(optimizer);
    Publisher(model).publish();
    optimizer.minimize(sum(graph.parameter(w)));
    CHECK(numbers(w.value()) == Numbers(300, 3));
  });
}

TEST_CASE("the host does not wait for logical devices of a GPU in a step [gpu]" *
          doctest::skip(!has_gpu())) {
  for (const bool full : {false, true})
    on_small_buckets("gpu", 2,
                     [&](const Replica& replica) { check_steps_do_not_wait(replica, full); });
}

TEST_CASE("fully sharded gradients survive idle replicas, a second optimizer and a partial load") {
  const testing::ScratchFolder folder;
  on_small_buckets("cpu", 3, [&](const Replica& replica) {
    const Model model(replica.context());
    const Parameter a = model.scope("a").add("w", {2, 2}, init::constant(0));
    const Parameter b = model.scope("b").add("w", {2, 2}, init::constant(0));
    Muon muon(model);
    SGD optimizer(model, {.learning_rate = 1});
    replica.shard(muon, fully);
    replica.shard(optimizer, fully);
    muon.step();
    Graph graph(replica.context());
    const auto loss = [&] {
      return (replica.rank() + 1) * sum(graph.parameter(a) + graph.parameter(b));
    };
    optimizer.minimize(loss(), {.samples = replica.rank() == 2 ? 0 : 1});
    check_close(all_values(model), Numbers(8, -1.5), 1e-6);

    graph.backward(loss());
    const Checkpoint part(model.scope("a"));
    replica.sum(0);
    if (replica.rank() == 0) save(folder.path("part"), part);
    replica.sum(0);
    load(folder.path("part"), part);
    optimizer.step();
    check_close(all_values(model), Numbers(8, -3.5), 1e-6);
  });
}

TEST_CASE("replicas refuse to load their parts of a model from different files") {
  const testing::ScratchFolder folder;
  const auto body = [&](const Replica& replica) {
    const std::string path = folder.path(std::to_string(replica.rank()));
    const Model saved(replica.context()), model(replica.context());
    saved.add("w", {300}, init::constant(replica.rank()));
    save(path, saved, {.as_pytorch = true});
    model.add("w", {300}, init::constant(0));
    SGD optimizer(model);
    replica.shard(optimizer, fully);
    load(path, model);
  };
  CHECK_ERROR(on_small_buckets("cpu", 2, body), "in different ways");
}

TEST_CASE("full sharding refuses what it could not get right") {
  const auto with = [](const std::function<void(const Replica&, const Model&, SGD&, Graph&)>& act) {
    on_small_buckets("cpu", 2, [&](const Replica& replica) {
      const Model model(replica.context());
      model.scope("a").add("w", {4}, init::constant(1));
      model.scope("b").add("w", {4}, init::constant(1));
      SGD optimizer(model, {.learning_rate = 1});
      replica.shard(optimizer, fully);
      Graph graph(replica.context());
      act(replica, model, optimizer, graph);
    });
  };
  with([](const Replica& replica, const Model& model, SGD& optimizer, Graph& graph) {
    const Parameter w = model.parameter("a.w");
    graph.backward(sum(graph.parameter(w)));
    CHECK_ERROR(replica.shard(optimizer), "has a gradient");
    CHECK_ERROR(optimizer.step({.samples = 1 + replica.rank()}), "`samples` differ", "minimize");
    optimizer.step();
    CHECK(numbers(w.value()) == Numbers(4, 0));
    graph.backward(sum(graph.parameter(w) + graph.parameter(model.parameter("b.w"))));
    SGD part(model.scope("a"));
    CHECK_ERROR(part.step(), "is fully sharded");
    part.zero_grad();
    optimizer.step();
    CHECK(all_values(model) == Numbers(8, 0));
    replica.shard(part, fully);
    CHECK_ERROR(optimizer.step(), "\"a.w\" has been sharded anew");
  });
  CHECK_ERROR(with([](const Replica& replica, const Model& model, SGD&, Graph&) {
                model.parameter("a.w").set(Numbers(4, replica.rank()));
              }),
              "in different ways");
  CHECK_ERROR(with([](const Replica& replica, const Model& model, SGD& optimizer, Graph&) {
                if (replica.rank() == 0) model.parameter("a.w").set(Numbers(4, 0));
                optimizer.step();
              }),
              "replica 0 is setting, loading or zeroing");
  CHECK_ERROR(with([](const Replica& replica, const Model& model, SGD& optimizer, Graph& graph) {
                const auto copy = [&](const KernelArguments& k) {
                  if (replica.rank() == 1) throw Error("bad kernel");
                  std::copy_n(k.x[0].data<float>(), 4, k.y.data<float>());
                };
                const Expr scale = kernel_op({.name = "copy", .cpu = copy})(
                    detach(graph.parameter(model.parameter("a.w"))));
                optimizer.minimize(sum(scale * graph.parameter(model.parameter("b.w"))));
              }),
              "bad kernel");
}

TEST_ON_DEVICES("values and state are read on the host from typed sharded vectors") {
  for (const auto& [count, full] : {std::pair(1, false), std::pair(3, false), std::pair(3, true)}) {
    on_small_buckets(device, count, [full = full](const Replica& replica) {
      Lesson lesson(replica.context());
      Adam optimizer(lesson.model);
      replica.shard(optimizer, {.full = lesson.only_minimizes = full});
      const auto wrong_type = [](const ShardedBucket<float>&) {};
      CHECK_ERROR(replica.for_each_bucket(optimizer, wrong_type), "f64, not f32");
      for (int step = 0; step < 4; step += 2) {
        lesson.train(optimizer, step, step + 2, replica.rank(), replica.size());
        const TensorMap history = optimizer.history();
        std::size_t seen = 0;
        replica.for_each_bucket(optimizer, [&](const ShardedBucket<double>& bucket) {
          CHECK(bucket.values.shard_count() == replica.size());
          for (std::size_t i = 0; i < bucket.parameters.size(); ++i, ++seen) {
            const Parameter& parameter = bucket.parameters[i];
            const auto part_of = [&](const ShardedVector<double>& vector) {
              const auto part = vector.host().subspan(bucket.starts[i], parameter.shape().size());
              return Numbers(part.begin(), part.end());
            };
            CHECK(part_of(bucket.values) == numbers(parameter.value()));
            if (const auto mean = history.find(parameter.name() + ".exp_avg");
                mean != history.end())
              CHECK(part_of(*bucket.state.at("exp_avg")) == numbers(mean->second));
          }
        });
        CHECK(seen == lesson.model.parameters().size() - 1);  // One is empty.
      }
    });
  }
}

TEST_CASE("arrays that a run holds at once never share memory, and each is there for its uses") {
  std::mt19937 random(5);  // NOLINT(cert-msc51-cpp,cert-msc32-c)
  detail::GatherWindow window;
  for (int trial = 0; trial < 300; ++trial) {
    window.start(1000);
    for (std::size_t i = 0, count = 1 + random() % 20; i < count; ++i)
      window.arrays.push_back({std::size_t{16} << random() % 11, random() % 3 == 0});
    std::vector<std::pair<std::size_t, std::size_t>> uses;
    for (std::size_t launch = 0; launch < 40; launch += random() % 2) {
      uses.emplace_back(random() % window.arrays.size(), launch);
      window.use(uses.back().first, launch);
    }
    const std::size_t size = window.place(40);
    bool is_right = std::ranges::all_of(uses, [&](const auto& use) {
      return std::ranges::any_of(window.stays, [&](const auto& stay) {
        return stay.array == use.first && stay.first <= use.second && use.second < stay.end;
      });
    });
    for (const auto& stay : window.stays) {
      const auto& array = window.arrays[stay.array];
      is_right &= stay.from <= stay.first && stay.end <= stay.to && stay.to <= 40 &&
                  array.offset + array.bytes <= size;
      for (const auto& other : window.stays) {
        const auto& theirs = window.arrays[other.array];
        if (&other == &stay) continue;
        is_right &= !(array.is_gradient && other.array == stay.array);
        is_right &= other.to <= stay.from || stay.to <= other.from ||
                    theirs.offset + theirs.bytes <= array.offset ||
                    array.offset + array.bytes <= theirs.offset;
      }
    }
    REQUIRE_MESSAGE(is_right, "trial ", trial);
  }
}

}  // namespace ebb::test
