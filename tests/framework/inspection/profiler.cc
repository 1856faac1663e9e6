// The profiler's counts, against sums worked out by hand, and its trace.
#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "tests/framework/expectations.h"
#include "tests/framework/files/scratch_folder.h"

namespace ebb::test {
namespace {

struct Profiled {
  explicit Profiled(const std::string& device) : context(context_on(device)) {}
  void step() {
    const Expr x = graph.input({8, 20}, Numbers(160, 1));
    line = __LINE__ + 1;
    const Expr y = matmul(x, graph.parameter(w));
    graph.backward(sum(tanh(y)));
    optimizer.step();
    graph.clear();
  }

  Context context;
  Model model{context};
  Parameter w = model.add("w", {20, 30}, init::constant(0.01));
  SGD optimizer{model, {.learning_rate = 0.01}};
  Graph graph{context};
  int line = 0;
};

ProfileRow only_row(const Profiler& profiler, const std::string& kernel, bool backward = false) {
  std::vector<ProfileRow> rows = profiler.rows();
  std::erase_if(rows, [&](auto& row) { return row.kernel != kernel || row.backward != backward; });
  INFO(profiler.table());
  REQUIRE(rows.size() == 1);
  return rows[0];
}

}  // namespace

TEST_EVERYWHERE("a profile counts the calls, bytes and flops of each kernel while it runs") {
  Profiled run(device), unwatched(device);
  for (int i = 0; i < 3; ++i) run.step();
  Profiler profiler(run.context);
  for (int i = 0; i < 4; ++i) run.step();
  profiler.stop();
  run.step();

  const ProfileRow product = only_row(profiler, "product");
  CHECK(product.device == run.context.device().name());
  CHECK(product.op == "matmul");
  CHECK(product.where == fmt::format("profiler.cc:{}", run.line));
  CHECK(product.parameter == "w");
  CHECK(product.shapes == "[8, 20] x [20, 30]");
  CHECK(product.calls == 4);
  CHECK(product.flops == 4 * 2 * 8 * 20 * 30);
  CHECK(product.bytes == 4 * 4 * (160 + 600 + 240));
  CHECK(product.seconds > 0);
  CHECK(only_row(profiler, "product", true).parameter == "w.grad");
  CHECK(only_row(profiler, "product", true).where == product.where);
  CHECK(only_row(profiler, "update").bytes == 4 * 3 * 4 * 600);
  CHECK(only_row(profiler, "planning").calls == 1);
  CHECK(profiler.table(2).find(" more") != std::string::npos);

  for (int i = 0; i < 8; ++i) unwatched.step();
  check_values(run.w.value(), unwatched.w.value().to_vector<double>());
}

TEST_CASE("replay pauses while a profiler runs, and one runs at a time") {
  Profiled run("simulated");
  {
    const Profiler profiler(run.context);
    CHECK_ERROR(Profiler(run.context), "running profiler already");
    for (int i = 0; i < 4; ++i) run.step();
    CHECK(run.graph.statistics().replays == 0);
  }
  for (int i = 0; i < 4; ++i) run.step();
  CHECK(run.graph.statistics().replays > 0);
}

TEST_EVERYWHERE("loops, convolutions, lookups and transfers are described") {
  const Context context = context_on(device);
  const Model model(context);
  const RNN rnn(model.scope("rnn"), 4, 16);
  const Conv2d convolution(model.scope("convolution"), 2, 3, 2);
  const Embedding words(model.scope("words"), 1000, 4);
  Graph graph(context);
  const Profiler profiler(context);
  rnn({words(graph, 1), words(graph, 2), words(graph, 3)}).outputs[2].to_vector();
  CHECK(only_row(profiler, "loop").op == "RNN");
  CHECK(only_row(profiler, "loop").flops >= 2 * 2 * 16 * 16);
  CHECK(only_row(profiler, "gather").bytes == 3 * (16 + 16 + 8));
  to_device(convolution(graph.input({2, 5, 5}, Numbers(50))), context.device("cpu")).to_vector();
  CHECK(only_row(profiler, "convolution").flops == 2 * (3 * 4 * 4) * (2 * 2 * 2));
  if (device != "cpu") CHECK(only_row(profiler, "transfer").bytes == 2 * 4 * 48);
}

TEST_ON_DEVICES("a profile says that cuDNN pools on a GPU, both ways and with any padding") {
  const Context context = context_on(device);
  const Model model(context);
  const Parameter images = model.add("images", {2, 8, 6, 6}, init::constant(1));
  const std::string kernel = device == "gpu" ? "pooling by cuDNN" : "pooling";
  for (const Padding& padding : {Padding(0), Padding(1), Padding::same, Padding{2, 0, 0, 1}}) {
    Graph graph(context);
    const Profiler profiler(context);
    graph.backward(
        sum(max_pool2d(graph.parameter(images), {.window = 3, .stride = 2, .padding = padding})));
    CHECK(only_row(profiler, kernel).op == "max_pool2d");
    CHECK(only_row(profiler, kernel, true).calls == 1);
  }
}

TEST_CASE("a primitive with no count of flops is named for its op, and has its bytes") {
  const Context context = context_on("cpu");
  Graph graph(context);
  const Profiler profiler(context);
  cumsum(graph.input({3}, {1, 2, 3}), 0).to_vector();
  CHECK(only_row(profiler, "cumsum").bytes == 2 * 3 * 4);
  CHECK(only_row(profiler, "cumsum").flops == 0);
}

TEST_EVERYWHERE("a trace is JSON with an event for each call, one after the other") {
  Profiled run(device);
  run.w = run.model.add("say \"w\"\\\n", {20, 30}, init::constant(0.01));
  const testing::ScratchFolder folder;
  const Profiler profiler(run.context);
  const auto events = [&] {
    profiler.write_trace(folder.path("trace.json"));
    return nlohmann::json::parse(testing::contents_of(folder.path("trace.json")))["traceEvents"];
  };
  CHECK(events().empty());
  // On a GPU, enough to read the stopwatch on the way.
  for (int i = 0; i < (device == "gpu" ? 1000 : 3); ++i) run.step();
  std::uint64_t calls = 0, names = 0;
  for (const ProfileRow& row : profiler.rows()) calls += row.calls;
  std::map<int, double> ends;
  for (const nlohmann::json& event : events()) {
    if (event["ph"] != "X") continue;
    --calls;
    names += event["args"]["parameter"] == run.w.name();
    double& end = ends[event["pid"].get<int>()];
    CHECK(event["ts"].get<double>() >= end - 0.01);
    end = event["ts"].get<double>() + event["dur"].get<double>();
  }
  CHECK(calls == 0);
  CHECK(names > 0);
}

TEST_ON_DEVICES("graphs on several threads share one profile") {
  const Context context = context_on(device);
  const Profiler profiler(context);
  const auto work = [&] {
    Graph graph(context);
    for (int i = 0; i < 50; ++i) sum(graph.input({2}, {1, 2})).to_vector();
  };
  std::thread other(work);
  work();
  other.join();
  CHECK(only_row(profiler, "reduction").calls == 100);
}

}  // namespace ebb::test
