// When a plan is captured and replayed, seen on the simulated GPU.
#include "tests/framework/expectations.h"

namespace ebb::test {
namespace {

struct Steps {
  explicit Steps(const Passes& passes = {.fusion = false}) : graph(context, {.passes = passes}) {}

  /// Runs `kernels` negations and a stack of new values. `padding` moves every address.
  bool replays(int kernels = 4, int padding = 0) {
    graph.clear();
    graph.input({padding}, Numbers(padding));
    const Expr x = graph.input({}, {++value});
    Expr y = x;
    for (int i = 0; i < kernels; ++i) y = -y;
    if (through_host) y = to_device(to_device(y, context.device("cpu")), context.device());
    const auto before = graph.statistics().replays;
    const int runs = gpu.direct_runs;
    check_values(stack({x, y}), {value, kernels % 2 == 0 ? value : -value});
    const bool replayed = graph.statistics().replays > before;
    CHECK(replayed == (gpu.direct_runs == runs));
    return replayed;
  }

  Context context = context_on("simulated");
  SimulatedGpu& gpu = static_cast<SimulatedGpu&>(detail::state_of(context.device()).backend());
  Graph graph;
  double value = 0;
  bool through_host = false;
};

}  // namespace

TEST_CASE("a plan is captured once, when it runs again on the same addresses") {
  Steps steps;
  CHECK_FALSE(steps.replays());
  for (int i = 0; i < 5; ++i) CHECK(steps.replays());
  CHECK(steps.gpu.captures == 1);
}

TEST_CASE("a recording leaves independent kernels free to overlap, at any length") {
  const Context context = context_on("simulated");
  const auto& gpu = static_cast<SimulatedGpu&>(detail::state_of(context.device()).backend());
  for (const int length : {3, 1100}) {
    Graph graph(context, {.passes = {.fusion = false, .placement = false, .batching = false}});
    const int before = gpu.runs_out_of_order;
    for (const double start : {1, 2, 3}) {
      graph.clear();
      Expr left = graph.input({}, {start}), right = graph.input({}, {-start});
      for (int i = 0; i < length; ++i) {
        left = left + 1;
        right = right + 2;
      }
      check_values(left * right, {(start + length) * (2 * length - start)});
    }
    CHECK(graph.statistics().replays == 2);
    CHECK(gpu.runs_out_of_order > before);
  }
}

TEST_CASE("new addresses end a recording, and moving ones never start one") {
  Steps steps;
  steps.replays();
  CHECK(steps.replays());
  for (int i = 1; i < 5; ++i) CHECK_FALSE(steps.replays(4, 100 * i));
  CHECK(steps.gpu.captures == 1);
  CHECK(steps.replays(4, 400));
  CHECK(steps.graph.statistics().plans_built == 1);
}

TEST_CASE("plans that take turns each keep their recording and their tables") {
  Steps steps;
  for (int i = 0; i < 8; ++i) CHECK(steps.replays(4 + i % 2) == (i >= 2));
  CHECK(steps.gpu.captures == 2);
}

TEST_CASE("capture waits for kernels to settle") {
  Steps steps;
  steps.gpu.kernels_settled = false;
  for (int i = 0; i < 4; ++i) CHECK_FALSE(steps.replays());
  steps.gpu.kernels_settled = true;
  CHECK(steps.replays());
}

TEST_CASE("a capture that fails is not tried again, and the plan still runs") {
  Steps steps;
  steps.gpu.capture_fails = true;
  for (int i = 0; i < 4; ++i) CHECK_FALSE(steps.replays());
  CHECK(steps.gpu.captures == 1);
}

TEST_CASE("short plans, plans with transfers and graphs without replay are not captured") {
  Steps short_plan, transfers, switched_off({.fusion = false, .replay = false});
  transfers.through_host = true;
  for (int i = 0; i < 4; ++i) {
    CHECK_FALSE(short_plan.replays(1));
    CHECK_FALSE(transfers.replays());
    CHECK_FALSE(switched_off.replays());
  }
}

}  // namespace ebb::test
