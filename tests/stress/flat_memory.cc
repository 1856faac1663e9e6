// Memory stays flat while shapes, cells and models come and go.
#include <functional>
#include <random>

#include "tests/stress/scarce_memory.h"

namespace ebb::test {
namespace {

/// Caches fill and are emptied, so what is compared is the most held in each half of the steps.
void check_flat(const Context& context, int steps, const std::function<void(int)>& step) {
  std::array<std::size_t, 2> most{};
  for (int i = 0; i < steps; ++i) {
    step(i);
    std::size_t& half = most.at(i < steps / 2 ? 0 : 1);
    half = std::max(half, held_bytes(context));
  }
  CHECK(most[1] <= most[0] + most[0] / 10);
  if (is_long()) MESSAGE(steps, " steps held at most ", most[0], " and then ", most[1], " bytes");
}

}  // namespace

TEST_CASE("a million training steps of varying shapes take flat memory") {
  const Context context = context_on("cpu");
  const Model model(context);
  const Embedding table(model.scope("table"), 1000, 8, {.sparse = true});
  const Linear layer(model.scope("layer"), 8, 8);
  const auto squash = cell([&](const Expr& x) { return tanh(layer(x)); });
  Adam optimizer(model);
  Graph graph(context);
  std::mt19937 random(1);
  const int steps = scaled(800, 1'000'000);
  double first = 0, last = 0;
  check_flat(context, steps, [&](int step) {
    const auto size = [&] { return 1 + random() % 12; };
    const Shape shape{size(), size(), size(), 8};
    const Expr x = broadcast_to(table(graph, random() % 1000), shape);
    const Expr loss = mean(square(squash(x))) * (1 + 1e-9 * step);
    // Signatures that never repeat, and in a short run long ones, so that the catalog overflows.
    stack(std::vector(steps < 200'000 ? 12'000 : 1, graph.zeros({step})));
    optimizer.minimize(loss);
    last = loss.item();
    if (step == 0) first = last;
    graph.clear();
  });
  CHECK(last < first);
}

TEST_CASE("a graph that drops its types and signatures keeps none of their memory") {
  const Context context = context_on("cpu");
  Graph graph(context);
  const auto record = [&](std::int64_t size) {
    tanh(graph.zeros({size}));
    graph.clear();
    return heap_bytes();
  };
  const std::size_t first = record(1);
  std::size_t last = first;
  // Memory falls by megabytes only when the catalog is replaced.
  for (std::int64_t size = 2; size < 1'000'000; ++size) {
    const std::size_t before = std::exchange(last, record(size));
    if (last + (4 << 20) < before) break;
  }
  CHECK(last < first + (256 << 10));
}

TEST_CASE("a cell that meets ever new shapes keeps only its latest traces") {
  const Context context = context_on("cpu");
  Graph graph(context);
  const auto twice = cell([](const Expr& x) { return x + x; });
  const auto traces_after = [&](int size) {
    twice(graph.zeros({size}));
    graph.clear();
    return graph.statistics().cells_traced;
  };
  for (int size = 1; size <= 1100; ++size) traces_after(size);
  CHECK(traces_after(1000) == 1100);
  CHECK(traces_after(1) == 1101);
  check_values(twice(graph.input({2}, {1, 2})), {2, 4});
}

TEST_CASE("one graph that serves ever new models and cells takes flat memory") {
  const Context context = context_on("cpu");
  Graph graph(context);
  const int steps = scaled(300, 300'000);
  check_flat(context, steps, [&](int /*step*/) {
    const Parameter w = Model(context).add("w", {64, 64}, init::constant(1));
    // A product of a few rows, whose weight is packed.
    const auto apply = cell([&](const Expr& x) { return matmul(x, graph.parameter(w)); });
    if (sum(apply(graph.zeros({4, 64}) + 1)).item() != 4 * 64 * 64) FAIL("a wrong product");
    if (steps < 200'000) stack(std::vector(32'000, graph.zeros({graph.statistics().cells_traced})));
    graph.clear();
  });
}

TEST_EVERYWHERE("a search that reverts to one mark for ever takes flat memory") {
  // With one thread, a GPU's kernels are compiled within the first half. In the background they
  // could arrive in the second, and pass for growth.
  const Context context =
      device == "gpu" ? Context({.device = device, .threads = 1}) : context_on(device);
  Graph graph(context);
  const Expr start = graph.input({}, {1}) + 1;
  const Mark mark = graph.mark();
  const std::vector<std::int64_t> numbers(20, 1);
  check_flat(context, scaled(1000, 1'000'000), [&](int step) {
    const int count = 1 + step % 20;
    const Expr ones = cast(graph.input({count}, std::span(numbers).first(count)), DType::f32);
    if (sum(ones * start + step % 1000).item() != count * (2 + step % 1000)) FAIL("a wrong sum");
    graph.revert(mark);
  });
}

TEST_CASE("reverts keep the caches bounded while shapes, cells and marks are ever new") {
  const Context context = context_on("cpu");
  Graph graph(context);
  const auto twice = cell([](const Expr& x) { return x + x; });
  Expr total = twice(graph.input({2}, {1, 2}));
  const std::size_t before = heap_bytes();
  for (int step = 1; step <= 1200; ++step) {
    if (step % 100 == 0) total = total + 1;
    const Mark mark = graph.mark();
    // A signature of 100 KB, and a trace of about as much.
    stack(std::vector(12'000, graph.zeros({step})));
    const auto once = cell([](const Expr& x) { return select(stack(std::vector(2000, x)), 0, 0); });
    const int hundreds = step / 100;
    if (sum(once(twice(total))).item() != 12 + 4 * hundreds) FAIL("a wrong sum");
    graph.revert(mark);
    if (heap_bytes() > before + (48 << 20)) FAIL("after ", step, " reverts: ", heap_bytes());
  }
}

}  // namespace ebb::test
