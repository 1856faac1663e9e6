// Wherever memory runs out, the call throws an ebb::Error, changes nothing and can be made again.
#include <algorithm>

#include "tests/framework/files/scratch_folder.h"
#include "tests/stress/trial.h"

namespace ebb::test {
namespace {

/// A failed call may use up random numbers, so these stand in for the initialisers'.
void set_to_waves(const Scope& scope) {
  double phase = 0;
  for (const Parameter& parameter : scope.parameters()) {
    Numbers values(parameter.shape().size());
    for (double& value : values) value = std::sin(++phase) / 2;
    parameter.set(values);
  }
}

/// It refuses by giving null and by throwing, in turn.
Context context_with_allocator() {
  const auto allocate = [throws = false](std::size_t bytes) mutable -> void* {
    if (!is_refused(Source::allocator)) return ::operator new (bytes, std::align_val_t{256});
    throws = !throws;
    return throws ? throw std::bad_alloc() : nullptr;
  };
  const auto deallocate = [](void* data, std::size_t /*bytes*/) {
    ::operator delete (data, std::align_val_t{256});
  };
  return Context({.device = "cpu", .threads = 1, .cpu_allocator = {allocate, deallocate}});
}

/// Not on a real GPU, whose libraries use the same heap and do not survive its failure.
void check_shortages_on_devices(const std::function<void(Trial&, const Context&)>& program) {
  check_every_shortage([&](Trial& trial) { program(trial, context_with_allocator()); });
  INFO("on the simulated GPU");
  check_every_shortage([&](Trial& trial) { program(trial, context_on("simulated")); });
}

/// Takes a GPU's memory through another context, in ever smaller pieces, until none is left.
std::shared_ptr<void> fill_gpu() {
  const Context other({.device = "gpu", .threads = 1});
  auto blocks = std::make_shared<std::vector<detail::Block>>();
  for (std::size_t bytes = std::size_t{1} << 34; bytes >= 1 << 20;) {
    try {
      blocks->emplace_back(other.device(), bytes);
    } catch (const Error&) {
      bytes /= 4;
    }
  }
  return blocks;
}

std::shared_ptr<void> refuse_all_mappings() {
  const std::shared_ptr<Shortage> shortage(new Shortage{Source::mappings, 0, true},
                                           [](const Shortage* ended) {
                                             impose(nullptr);
                                             delete ended;
                                           });
  impose(shortage.get());
  return shortage;
}

}  // namespace

TEST_CASE("a context and its tensors can be made after any allocation has failed") {
  const ContextOptions options{.device = "cpu", .threads = 2, .memory = "4"};
  check_every_shortage([&](Trial& trial) {
    std::optional<Context> made;
    trial.attempt([&] { made.emplace(options); });
    const Context& context = *made;
    const Tensor tensor = trial([&] { return Tensor(context.device(), {3}, {1, 2, 3}); });
    Graph graph = trial([&] { return Graph(context); });
    // Large enough to start the second thread.
    const Expr y = trial([&] {
      return sum(exp(broadcast_to(graph.input(tensor), {1 << 15, 3}) * 0));
    });
    trial.expect({trial([&] { return y.item(); })});
    trial.expect(trial([&] { return tensor.to_vector<double>(); }));
  });
}

TEST_CASE("a layer that runs out of memory leaves no parameter behind") {
  const std::vector<int> classes{0, 0, 1, 1};
  const std::vector<std::function<void(const Scope&)>> makers{
      [](const Scope& scope) { Linear(scope, 2, 2); },
      [](const Scope& scope) { Conv2d(scope, 1, 2, 1); },
      [](const Scope& scope) { Embedding(scope, 3, 2); },
      [](const Scope& scope) { BatchNorm(scope, 2); },
      [](const Scope& scope) { MultiheadAttention(scope, 2, 1); },
      [](const Scope& scope) { TransformerBlock(scope, 2, 1); },
      [](const Scope& scope) { LSTM(scope, 2, 2, {.bidirectional = true}); },
      [](const Scope& scope) { BinaryTreeLSTM(scope, 2, 2); },
      [](const Scope& scope) { ChildSumTreeLSTM(scope, 2, 2); },
      [](const Scope& scope) { CRF(scope, 2); },
      [&](const Scope& scope) { ClassFactoredSoftmax(scope, 2, classes); }};
  for (const auto& make : makers) {
    INFO("layer ", &make - makers.data());
    check_every_shortage([&](Trial& trial) {
      const Context context = context_on("cpu");
      const Model model = trial([&] { return Model(context); });
      trial.watch(model);
      trial.attempt([&] { model.add("earlier", {2}, init::constant(3)); });
      trial.attempt([&] { make(model.scope("layer")); });
      set_to_waves(model);
      trial.expect({});
    });
  }
}

TEST_CASE("setting a parameter changes all of it or none, wherever an allocation fails") {
  check_shortages_on_devices([](Trial& trial, const Context& context) {
    const Model model(context);
    const Parameter w = model.add("w", {40'000}, init::constant(1));
    const Numbers threes(40'000, 3);
    trial.watch(model);
    trial.attempt([&] { w.initialize(init::constant(2)); });
    trial.attempt([&] { w.set(threes); });
    trial.expect({});
  });
}

TEST_CASE("training a network with batch norm goes on after any allocation has failed") {
  check_shortages_on_devices([](Trial& trial, const Context& context) {
    const Model model(context);
    const Conv2d filters(model.scope("filters"), 1, 2, 2, {.bias = false});
    const BatchNorm2d norm(model.scope("norm"), 2);
    set_to_waves(model);
    Adam optimizer = trial([&] { return Adam(model); });
    MovingAverage average = trial([&] { return MovingAverage(model, 0.5); });
    trial.watch(model, &optimizer);
    Graph graph(context);
    const std::array<float, 12> pixels{1, 5, 2, 7, 3, 0, 4, 4, 9, 1, 6, 2};
    // The third step is a replay.
    for (int step = 0; step < 3; ++step) {
      const Expr maps = trial([&] { return norm(filters(graph.input({2, 1, 2, 3}, pixels))); });
      const Expr loss = trial([&] { return sum(exp(maps)); });
      trial.attempt([&] { graph.backward(loss); });
      trial.attempt([&] { optimizer.step({.clip_norm = 1}); });
      trial.attempt([&] { average.update(); });
      trial.expect({trial([&] { return loss.item(); })});
      trial.attempt([&] { graph.clear(); });
    }
    trial.attempt([&] { average.swap(); });
    trial.expect({});
  });
}

TEST_CASE(
    "training cells and a sparse table under a mark goes on after any allocation has failed") {
  check_shortages_on_devices([](Trial& trial, const Context& context) {
    const Model model(context);
    const Embedding table(model.scope("table"), 5, 2, {.sparse = true});
    const Linear layer(model.scope("layer"), 2, 2);
    set_to_waves(model);
    SGD optimizer(model, {.learning_rate = 0.5, .momentum = 0.5});
    trial.watch(model, &optimizer);
    const auto advance = trial(
        [&] { return cell([&](const Expr& h, const Expr& x) { return tanh(layer(h) + x); }); });
    Graph graph(context);
    const std::array<std::int64_t, 2> rows{4, 0};
    Expr h = trial([&] { return sum(table(graph.input({2}, rows)), 0); });
    for (int word = 0; word < 4; ++word) h = trial([&] { return advance(h, table(graph, word)); });
    const Expr loss = trial([&] { return sum(h); }), doubled = trial([&] { return loss * 2; });
    const Mark mark = trial([&] { return graph.mark(); });
    // The second pass adds to the first, so a retry of one that took effect would show.
    for (int pass = 0; pass < 2; ++pass) trial.attempt([&] { graph.backward(loss); });
    trial.attempt([&] { graph.revert(mark); });
    trial.attempt([&] { graph.keep(doubled); });
    trial.attempt([&] { optimizer.step(); });
    trial.expect(trial([&] { return doubled.to_vector<double>(); }));
  });
}

TEST_CASE("a recurrent layer can run in place again after any allocation has failed") {
  check_every_shortage([](Trial& trial) {
    const Context context = context_on("cpu");
    const Model model(context);
    const GRU layer(model, 2, 1, {.layers = 3, .bidirectional = true});
    set_to_waves(model);
    Graph graph(context);
    const std::array<Expr, 2> inputs{graph.input({2}, {1, 2}), graph.input({2}, {-1, 0})};
    RecurrentResult result;
    trial.attempt([&] { layer.run_into(result, inputs); });
    trial.attempt([&] { layer.run_into(result, result.outputs, result.state); });
    trial.expect(trial([&] { return stack(result.outputs).to_vector<double>(); }));
  });
}

TEST_CASE("a follower sees whole snapshots of the weights, wherever an allocation fails") {
  check_shortages_on_devices([](Trial& trial, const Context& context) {
    const Model model(context);
    const Parameter u = add_parameter(model, "u", {1}), v = add_parameter(model, "v", {2});
    const Publisher publisher = trial([&] { return Publisher(model); });
    Graph graph(context);
    trial.attempt([&] { graph.follow(publisher); });
    const std::array<float, 1> ten{10};
    for (const double edition : {3, 4, 5}) {
      const Expr x = trial([&] { return to_device(graph.wrap({1}, ten), context.device()); });
      const Expr y = trial([&] { return x * graph.parameter(u) + graph.parameter(v); });
      u.set({edition});
      v.set({edition + 1});
      trial.attempt([&] { publisher.publish(); });
      std::array<float, 1> result{};
      trial.attempt([&] { y.evaluate_into(result); });
      trial.expect({result[0]});
      graph.clear();
    }
  });
}

TEST_CASE("derivatives, reads and printing go on after any allocation has failed") {
  check_every_shortage([](Trial& trial) {
    const Context context = context_on("cpu");
    const Model model(context);
    add_parameter(model, "a parameter with a long name", {1, 2});
    Graph graph(context);
    const Expr x = trial([&] { return graph.input({3}, {3, 1, 2}); });
    const Expr slope = trial([&] { return grad(sum(stack({x * x, x})), x); });
    const auto lines_of = [&](const auto& text) {
      return static_cast<double>(std::ranges::count(trial(text), '\n'));
    };
    trial.expect({lines_of([&] { return graph_to_dot(slope); }),
                  lines_of([&] { return plan_to_dot(slope); }),
                  lines_of([&] { return to_string(slope); }),
                  lines_of([&] { return summary(model); })});
    trial.expect(trial([&] { return slope.to_tensor(); }).to_vector<double>());
  });
}

TEST_CASE("saving and loading are whole or do not happen, wherever an allocation fails") {
  const testing::ScratchFolder folder;
  const std::string path = folder.path("model.safetensors");
  check_every_shortage([&](Trial& trial) {
    const Context context = context_on("simulated");
    const Model model(context);
    const Parameter u = add_parameter(model, "u", {1, 2}), v = add_parameter(model, "v", {3});
    Adam optimizer(model);
    trial.watch(model, &optimizer);
    Graph graph(context);
    const auto train = [&] {
      optimizer.minimize(sum(graph.parameter(u) * graph.parameter(v)));
      graph.clear();
    };
    train();
    trial.attempt([&] { save(path, model); });
    const TensorMap history = trial([&] { return optimizer.history(); });
    train();
    trial.attempt([&] { load(path, model); });
    trial.attempt([&] { optimizer.set_history(history); });
    Checkpoint checkpoint(model);
    checkpoint.add("optimizer", optimizer);
    trial.attempt([&] { save(path, checkpoint); });
    train();
    trial.attempt([&] { load(path, checkpoint); });
    trial.expect({static_cast<double>(folder.names().size())});
  });
}

TEST_SUITE("full device") {
  TEST_EVERYWHERE(
      "each call on a device that is full fails cleanly, and works once there is room") {
    const Trial::Program program = [&](Trial& trial) {
      const Context context = context_on(device);
      const Model model(context);
      trial.watch(model);
      // Each is larger than what a pool takes ahead of need.
      const Parameter w = trial([&] {
        return model.add("w", {768, 768}, init::constant(0x1p-10));
      });
      SGD optimizer(model, {.learning_rate = 0.5, .momentum = 0.5});
      trial.watch(model, &optimizer);
      Graph graph(context);
      const std::vector<float> ones(std::size_t{768} * 768, 1);
      const Expr x = trial([&] { return graph.input({768, 768}, ones); });
      const Expr y = tanh(x * graph.parameter(w)), loss = sum(y);
      trial.attempt([&] { graph.backward(loss); });
      const Tensor copy = trial([&] { return y.to_tensor(); });
      trial.attempt([&] { optimizer.step(); });
      trial.expect({loss.item(), copy.to_vector()[0]});
    };
    const Trial::Record record = Trial::run(program, Trial::reference(program), {},
                                            device == "gpu" ? fill_gpu : refuse_all_mappings);
    CHECK(record.failures >= 3);
  }
}

}  // namespace ebb::test
