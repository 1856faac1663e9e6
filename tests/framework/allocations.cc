// A warm step allocates nothing. This is a program of its own because it replaces the allocator.
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <new>
#include <random>
#include <thread>

#include "tests/framework/expectations.h"

namespace {

std::atomic<std::size_t> new_calls = 0;
// Only this thread's, because a GPU driver in the same process has threads of its own. Ebb's
// workers run the same kernels as the one-thread cases do.
thread_local std::size_t malloc_calls = 0;

void* counted(std::size_t bytes, std::size_t alignment) {
  ++new_calls;
  void* memory = nullptr;
  if (posix_memalign(&memory, std::max(alignment, alignof(std::max_align_t)), bytes + 1) != 0) {
    throw std::bad_alloc();
  }
  return memory;
}

}  // namespace

// NOLINTBEGIN: these names and signatures are the language's and the C library's.
void* operator new(std::size_t bytes) { return counted(bytes, 1); }
void* operator new[](std::size_t bytes) { return counted(bytes, 1); }
void* operator new(std::size_t bytes, std::align_val_t to) {
  return counted(bytes, static_cast<std::size_t>(to));
}
void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept { return counted(bytes, 1); }
void* operator new[](std::size_t bytes, const std::nothrow_t&) noexcept {
  return counted(bytes, 1);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }
void operator delete[](void* memory) noexcept { std::free(memory); }
void operator delete[](void* memory, std::size_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t, std::align_val_t) noexcept { std::free(memory); }

#ifdef COUNT_MALLOC
extern "C" {
void* __libc_malloc(std::size_t);
void* __libc_calloc(std::size_t, std::size_t);
void* __libc_realloc(void*, std::size_t);
void* __libc_memalign(std::size_t, std::size_t);

void* malloc(std::size_t bytes) noexcept { return ++malloc_calls, __libc_malloc(bytes); }
void* calloc(std::size_t count, std::size_t bytes) noexcept {
  return ++malloc_calls, __libc_calloc(count, bytes);
}
void* realloc(void* old, std::size_t bytes) noexcept {
  return ++malloc_calls, __libc_realloc(old, bytes);
}
void* aligned_alloc(std::size_t to, std::size_t bytes) noexcept {
  return ++malloc_calls, __libc_memalign(to, bytes);
}
}
#endif
// NOLINTEND

namespace ebb::test {
namespace {

/// `record(graph, step)` gives the loss.
template <class Record>
void check_warm_steps(const Context& context, const Model& model, const Record& record) {
  const Device& device = context.device();
  Adam optimizer(model);
  Graph graph(context);
  int steps = 0;
  double loss = 0;
  const auto step = [&] {
    const Expr objective = record(graph, steps++);
    graph.backward(objective);
    optimizer.step();
    loss = objective.item();
    graph.clear();
  };
  const std::size_t cold = new_calls;
  while (steps < 3) step();
  REQUIRE(new_calls > cold);
  // A GPU is warm once its kernels are compiled, in the background, and its recordings timed.
  while (device.is_gpu() && graph.statistics().replays < 18 && steps < 600) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    step();
  }

  const std::size_t reserved = total(device, &PoolUsage::reserved);
  const std::size_t peak = total(device, &PoolUsage::peak);
  const std::size_t news_before = new_calls, mallocs_before = malloc_calls;
  for (int i = 0; i < 10; ++i) step();
  const std::size_t news = new_calls - news_before, mallocs = malloc_calls - mallocs_before;
  CHECK(news == 0);
  if (!device.is_gpu()) CHECK(mallocs == 0);  // The driver's own are beyond our reach.
  CHECK(total(device, &PoolUsage::reserved) == reserved);
  CHECK(total(device, &PoolUsage::peak) == peak);
  CHECK(std::isfinite(loss));
}

std::vector<Context> contexts_on(const std::string& device) {
  std::vector<Context> contexts{Context({.device = device, .threads = 1})};
  if (device == "cpu") contexts.emplace_back(ContextOptions{.device = device, .threads = 2});
  return contexts;
}

}  // namespace

TEST_ON_DEVICES("a warm step of a network written for one sample allocates nothing") {
  for (const Context& context : contexts_on(device)) {
    const Model model(context);
    const Linear hidden(model.scope("hidden"), 784, 256), output(model.scope("output"), 256, 10);
    std::vector<float> pixels(784, 0.5F);
    std::vector<Expr> losses(8);
    check_warm_steps(context, model, [&](Graph& graph, int step) {
      for (int i = 0; i < 8; ++i) {
        pixels[i] = static_cast<float>(step % 5);
        losses[i] =
            cross_entropy(output(relu(hidden(graph.input({784}, pixels)))), (step + i) % 10);
      }
      return mean(losses);
    });
  }
}

TEST_ON_DEVICES("a warm step of a convolutional network with dropout allocates nothing") {
  for (const Context& context : contexts_on(device)) {
    const Model model(context);
    const Conv2d first(model.scope("first"), 1, 32, 3, {.padding = Padding::same});
    const Conv2d second(model.scope("second"), 32, 32, 3, {.padding = Padding::same});
    const Linear output(model.scope("output"), 32 * 7 * 7, 10);
    const std::vector<float> images(std::size_t{16} * 784, 0.5F);
    std::vector<std::int64_t> labels(16);
    check_warm_steps(context, model, [&](Graph& graph, int step) {
      labels[step % 16] = step % 10;
      const Expr x = graph.input({16, 1, 28, 28}, images);
      const Expr maps = max_pool2d(relu(second(max_pool2d(relu(first(x))))));
      return cross_entropy(output(dropout(flatten(maps, 1), 0.25)), graph.input({16}, labels));
    });
  }
}

TEST_CASE("a warm step of Lion, Muon or L-BFGS allocates nothing") {
  const Context context({.device = "cpu", .threads = 1});
  const Model model(context, {.dtype = DType::f64});
  const Linear layer(model, 30, 30);
  Graph graph(context);
  const std::function<Expr()> loss = [&] {
    graph.clear();
    const Expr x = eye(graph, 30, {.dtype = DType::f64});
    return sum(square(layer(layer(x)) - cumsum(x, 0)));
  };
  const auto allocations_of = [](const auto& step) {
    for (int i = 0; i < 5; ++i) step();
    const std::size_t before = new_calls + malloc_calls;
    for (int i = 0; i < 5; ++i) step();
    return new_calls + malloc_calls - before;
  };
  Lion lion(model);
  Muon muon(model);
  LBFGS lbfgs(model, {.max_iterations = 3, .history_size = 4, .strong_wolfe = true});
  CHECK(allocations_of([&] { lion.minimize(loss()); }) == 0);
  CHECK(allocations_of([&] { muon.minimize(loss()); }) == 0);
  CHECK(allocations_of([&] { lbfgs.minimize(loss); }) == 0);
}

TEST_ON_DEVICES("a warm step that sorts, scans, solves and transforms allocates nothing") {
  const Context context({.device = device, .threads = 1});
  const Model model(context);
  const Parameter rows = model.add("rows", {2, 5000}, init::normal());
  // On a GPU, larger ones go to cuSOLVER, which allocates and is not replayed.
  const int size = context.device().is_gpu() ? 60 : 200;
  const Parameter matrix = model.add("matrix", {size, size}, init::orthogonal());
  std::size_t replays = 0;
  check_warm_steps(context, model, [&](Graph& graph, int /*step*/) {
    replays = graph.statistics().replays;
    const Expr x = graph.parameter(rows), a = graph.parameter(matrix);
    const Expr factor = cholesky(einsum("ij,kj", a, a));
    const Expr spectral =
        context.device().is_gpu() ? mean(a) : mean(qr(a).r + eigh(a).values + svd(a).s);
    return spectral + mean(cumsum(sort(x).values, -1)) + mean(topk(x, 3).values) +
           mean(inverse(a)) + mean(cholesky_solve(a, factor)) +
           mean(irfft(rfft(x, {.length = 4999})));
  });
  CHECK((replays > 0) == context.device().is_gpu());
}

TEST_CASE("a warm step on new trees allocates nothing, and reuses its plan") {
  const Context context({.device = "cpu", .threads = 1});
  const Model model(context);
  const Embedding words(model.scope("words"), 50, 8, {.sparse = true});
  const BinaryTreeLSTM tree(model.scope("tree"), 8, 8);
  const Linear classify(model.scope("classify"), 8, 3);
  Adam optimizer(model);
  Graph graph(context);
  std::mt19937 random(1);
  const auto encode = [&](const auto& self, std::size_t leaves) -> TreeState {
    if (leaves == 1) return tree.leaf(words(graph, random() % 50));
    const std::size_t split = 1 + random() % (leaves - 1);
    const TreeState left = self(self, split);
    return tree.branch(left, self(self, leaves - split));
  };
  const auto train = [&](int steps) {
    for (int step = 0; step < steps; ++step) {
      std::array<Expr, 4> losses;
      for (Expr& loss : losses) loss = cross_entropy(classify(encode(encode, 12).hidden), 1);
      graph.backward(sum(losses));
      optimizer.step();
      graph.clear();
    }
  };
  train(600);

  const std::size_t plans = graph.statistics().plans_built, news_before = new_calls;
  train(50);
  const std::size_t news = new_calls - news_before;
  CHECK(graph.statistics().plans_built == plans);
  CHECK(news == 0);
}

TEST_CASE("recording new sentences allocates nothing, and their steps seldom do") {
  const Context context({.device = "cpu", .threads = 1});
  const Model model(context);
  const Embedding words(model.scope("words"), 50, 8, {.sparse = true});
  const LSTM layer(model.scope("layer"), 8, 8, {.bidirectional = true});
  const Linear classify(model.scope("classify"), 16, 3);
  Adam optimizer(model);
  Graph graph(context);
  std::mt19937 random(1);
  std::vector<Expr> sentence, losses;
  RecurrentResult result;
  struct Counts {
    std::size_t news_in_recording = 0, steps_that_allocate = 0;
  };
  const auto train = [&](int steps) {
    Counts counts;
    for (int step = 0; step < steps; ++step) {
      const std::size_t news_before = new_calls;
      losses.clear();
      for (int sample = 0; sample < 6; ++sample) {
        sentence.resize(3 + random() % 8);
        for (Expr& word : sentence) word = words(graph, random() % 50);
        layer.run_into(result, sentence);
        for (const Expr& y : result.outputs) losses.push_back(cross_entropy(classify(y), 1));
      }
      const Expr loss = sum(losses);
      counts.news_in_recording += new_calls - news_before;
      graph.backward(loss);
      optimizer.step();
      graph.clear();
      counts.steps_that_allocate += new_calls != news_before ? 1 : 0;
    }
    return counts;
  };
  train(600);

  const std::size_t plans = graph.statistics().plans_built;
  const Counts counts = train(200);
  CHECK(graph.statistics().plans_built <= plans + 4);
  CHECK(counts.news_in_recording == 0);
  // A number of words that has not come before needs a plan.
  CHECK(counts.steps_that_allocate <= 4);
}

TEST_CASE("a warm step of a Transformer on new sentences allocates nothing") {
  const Context context({.device = "cpu", .threads = 1});
  const Model model(context);
  const TransformerBlock block(model, 8, 2, {.dropout = 0});
  Adam optimizer(model);
  Graph graph(context);
  std::mt19937 random(1);
  const std::vector<float> numbers(8 * 16, 0.5F);
  const auto train = [&](int steps) {
    for (int step = 0; step < steps; ++step) {
      std::array<Expr, 20> losses;
      for (Expr& loss : losses) {
        const std::size_t words = 4 + random() % 12;
        loss = mean(block(graph.input({words, 8}, std::span(numbers).first(8 * words))));
      }
      graph.backward(sum(losses));
      optimizer.step();
      graph.clear();
    }
  };
  train(1000);
  const std::size_t plans = graph.statistics().plans_built, news_before = new_calls;
  train(50);
  CHECK(new_calls == news_before);
  CHECK(graph.statistics().plans_built == plans);
  CHECK(plans < 30);
}

TEST_CASE("a batch that is the largest so far seldom allocates") {
  const Context context({.device = "cpu", .threads = 1});
  Graph graph(context);
  std::vector<Expr> terms;
  std::size_t steps_that_allocate = 0;
  for (int size = 1; size <= 1000; ++size) {
    const std::size_t news_before = new_calls;
    terms.clear();
    for (int i = 0; i < size; ++i) terms.push_back(graph.input({1}, {1}) * 2);
    const double total = sum(terms).item();
    graph.clear();
    if (size > 600 && new_calls != news_before) ++steps_that_allocate;
    REQUIRE(total == 2 * size);
  }
  // Every 16th step replaces a cached plan by a larger one, and some others double a list.
  CHECK(steps_that_allocate <= 400 / 4);
}

TEST_CASE("recording ops on new shapes allocates only as the graph's lists double") {
  const Context context({.device = "cpu", .threads = 1});
  Graph graph(context);
  const Expr one = graph.input({1}, {1});
  const std::size_t news_before = new_calls;
  for (std::int64_t size = 2; size < 2000; ++size) tanh(broadcast_to(one, {size}));
  const std::size_t news = new_calls - news_before;
  CHECK(news < 100);
}

TEST_CASE("no call of a traced step allocates, nor one after an update") {
  const Context context({.device = "cpu", .threads = 1});
  const Model model(context);
  const Conv1d layer(model, 4, 4, 3, {.padding = 1});
  TracedStep step(context, {4, 8}, [&](Graph&, const Expr& x, auto&) { return tanh(layer(x)); });
  std::array<float, 32> samples{};
  layer.weight().initialize(init::constant(1));
  const std::size_t before = new_calls + malloc_calls;
  for (int i = 0; i < 3; ++i) step(samples, samples);
  const std::size_t after = new_calls + malloc_calls;
  CHECK(after == before);
}

TEST_ON_DEVICES("a warm step of a long chain allocates nothing") {
  for (const Context& context : contexts_on(device)) {
    const Model model(context);
    const Parameter w = model.add("w", {16}, init::normal());
    check_warm_steps(context, model, [&](Graph& graph, int step) {
      Expr y = graph.parameter(w);
      for (int i = 0; i < 100; ++i) y = tanh(y * graph.parameter(w) + 0.01 * step);
      return sum(y);
    });
  }
}

}  // namespace ebb::test
