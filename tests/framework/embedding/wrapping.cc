// Inputs and outputs in the host program's own memory.
#include <ebb/eigen.h>
#include <sys/mman.h>

#include "tests/framework/embedding/small_task.h"
#include "tests/framework/expectations.h"

namespace ebb::test {
namespace {

template <class Range>
constexpr bool can_wrap = requires(Graph graph) {
  graph.wrap({1}, std::declval<Range>());
};
static_assert(can_wrap<std::vector<float>&> && can_wrap<std::span<const float>>);
static_assert(!can_wrap<std::vector<float>>, "a temporary would dangle");
static_assert(!detail::EigenMemory<Eigen::MatrixXf> && detail::EigenMemory<Eigen::MatrixXf&>);

/// Memory between two stretches that cannot be read or written.
class FencedMemory {
 public:
  FencedMemory()
      : start_(static_cast<float*>(
            mmap(nullptr, 3 * bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {
    REQUIRE(mprotect(start_ + floats, bytes, PROT_READ | PROT_WRITE) == 0);
  }
  ~FencedMemory() { munmap(start_, 3 * bytes); }

  std::span<float> at_edge(std::size_t count, bool is_end) const {
    return {start_ + (is_end ? 2 * floats - count : floats), count};
  }

 private:
  static constexpr std::size_t floats = 1 << 18, bytes = floats * sizeof(float);
  float* start_;
};

}  // namespace

TEST_CASE("a wrapped tensor is the host's memory, and keeps it alive") {
  const Context context({.device = "cpu"});
  auto numbers = std::make_shared<std::array<float, 3>>(std::array<float, 3>{1, 2, 3});
  const std::weak_ptr<const void> watcher = numbers;
  const float* const second = &(*numbers)[1];
  Tensor tensor = Tensor::wrap(context.device(), {2}, DType::f32, {numbers, second});
  numbers.reset();
  CHECK(tensor.data() == second);
  Graph graph(context, {.precision = DType::bf16});
  CHECK(graph.input(tensor).to_vector() == std::vector<float>{2, 3});
  CHECK(!watcher.expired());
  tensor = Tensor::wrap(context.device(), {0}, DType::f32, nullptr);
  CHECK(watcher.expired());
  CHECK(tensor.to_vector().empty());
  CHECK_THROWS_WITH(Tensor::wrap(context.device(), {2}, DType::f32, nullptr),
                    "wrap: the pointer is null");
}

TEST_CASE("no kernel reaches beyond the host's memory") {
  const Context context = context_on("cpu");
  const Model model(context);
  const Parameter one = add_parameter(model, "one", {1});
  const FencedMemory input, output;
  Graph graph(context);
  const auto weights = [&](const Shape& shape) {
    return graph.input(shape, waves(shape.size())) * graph.parameter(one);
  };
  using Form = std::function<Expr(const Expr& x, std::int64_t m, std::int64_t n)>;  // x [4, m, n]
  const std::vector<Form> forms{
      [&](auto& x, auto, auto) { return tanh(x) * weights({}); },
      [&](auto& x, auto, auto) { return transpose(x) + weights({}); },
      [&](auto& x, auto, auto n) { return sum(x, 1) * weights({n}) + sum(x); },
      [&](auto& x, auto m, auto) { return max(x, -1) * weights({m}); },
      [&](auto& x, auto, auto) { return softmax(x) * weights({}); },
      [&](auto& x, auto, auto n) {
        return matmul(x, weights({n, 5}));
      },
      [&](auto& x, auto, auto n) {
        return linear(x, weights({36, n}));
      },
      [&](auto& x, auto m, auto) {
        return matmul(weights({m, m}), x);
      },
      [&](auto& x, auto m, auto n) {
        return matmul(reshape(x, {4 * m, n}), weights({n}));
      },
      [&](auto& x, auto m, auto n) {
        return linear(weights({3, n}), reshape(x, {4 * m, n}));
      },
      [&](auto& x, auto, auto) {
        return conv2d(x, weights({20, 4, 1, 1}));
      },
      [&](auto& x, auto, auto) {
        return conv2d(x, weights({4, 1, 1, 1}), {.groups = 4});
      },
      [&](auto& x, auto m, auto n) {
        return conv2d(reshape(x, {4, 1, m, n}), weights({8, 1, 3, 3}), {.padding = Padding::same});
      },
      [&](auto& x, auto m, auto n) {
        return max_pool2d(reshape(x, {4, 1, m, n}), {.padding = Padding::same}) * weights({});
      }};
  for (const auto& sizes : {std::pair{1, 1}, {1, 7}, {3, 5}, {9, 13}, {5, 4}, {33, 67}}) {
    const std::int64_t m = sizes.first, n = sizes.second;
    for (std::size_t i = 0; i < 2 * forms.size(); ++i) {
      INFO("form ", i / 2, " of ", m, " by ", n);
      const auto x = input.at_edge(std::size_t{4} * m * n, i % 2 == 0);
      std::ranges::copy(waves(x.size()), x.begin());
      const Expr y = forms[i / 2](graph.wrap({4, m, n}, x), m, n);
      const auto room = output.at_edge(y.shape().size(), i % 2 == 0);
      y.evaluate_into(room);
      graph.backward(sum(square(y)));
      check_values(forms[i / 2](graph.input({4, m, n}, x), m, n), {room.begin(), room.end()});
      graph.clear();
    }
  }
}

TEST_CASE("a large wrapped input takes no room in the values pool") {
  const Context context = context_on("cpu");
  const std::vector<float> x = waves(100'000);
  std::vector<float> y(x.size());
  Graph graph(context);
  (2 * graph.wrap({x.size()}, x)).evaluate_into(y);
  CHECK(context.device().usage(Pool::values).peak < sizeof(float) * y.size() + 1000);
  for (std::size_t i = 0; i < x.size(); ++i) REQUIRE(y[i] == 2 * x[i]);
}

TEST_CASE("evaluate_into needs the memory of a few layers, whatever plan a read has left") {
  constexpr std::size_t rows = 512, layers = 20, layer_bytes = rows * 16 * sizeof(float);
  const Context context = context_on("cpu");
  const Device& cpu = context.device();
  const std::vector<float> x = waves(rows * 16);
  std::vector<float> y(x.size());
  Graph graph(context);
  const auto doubled_often = [&] {
    graph.clear();
    const Expr twice = 2 * eye(graph, 16);
    Expr h = graph.wrap({rows, 16}, x);
    for (std::size_t layer = 0; layer < layers; ++layer) h = matmul(h, twice);
    return h;
  };
  doubled_often().evaluate_into(y);
  CHECK(cpu.usage(Pool::values).peak + cpu.usage(Pool::scratch).peak < 5 * layer_bytes);
  for (std::size_t i = 0; i < x.size(); ++i) REQUIRE(y[i] == x[i] * (1 << layers));

  graph.backward(graph.zeros({}));  // From now on, a read keeps all.
  CHECK(doubled_often().to_vector() == y);
  CHECK(cpu.usage(Pool::values).used >= layers * layer_bytes);
  doubled_often().evaluate_into(y);
  // The result, and the copy that lets the input be refilled.
  CHECK(cpu.usage(Pool::values).used < 3 * layer_bytes);
  CHECK(graph.statistics().plans_built == 3);

  // The trunk runs again for a second head, and then its end is kept for a third.
  const Expr trunk = doubled_often();
  for (const float factor : {3.0F, 5.0F, 7.0F}) {
    const std::uint64_t before = graph.statistics().nodes_evaluated;
    (trunk * factor).evaluate_into(y);
    CHECK(y[1] == x[1] * (1 << layers) * factor);
    CHECK((graph.statistics().nodes_evaluated - before > layers) == (factor < 7));
  }
  CHECK(cpu.usage(Pool::values).used < 6 * layer_bytes);
}

TEST_EVERYWHERE("what evaluate_into dropped comes back with the same draws and no second effect") {
  const Context context = context_on(device);
  const Model model(context);
  const BatchNorm norm(model.scope("norm"), 1, {.epsilon = 3});
  Graph graph(context);
  // The mean is 2 and the variance 1, or 4/3 unbiased.
  const Expr normal = norm(graph.input({4, 1}, {1, 3, 1, 3}));
  const Expr dropped = dropout(broadcast_to(normal, {4, 8}), 0.5);
  std::vector<float> y(32);
  matmul(dropped, 3 * eye(graph, 8)).evaluate_into(y);
  check_values(normal, {-0.5, 0.5, -0.5, 0.5});
  check_values(3 * dropped, {y.begin(), y.end()});
  CHECK(std::ranges::count(y, 0.0F) % 32 != 0);
  check_values(norm.running_mean().value(), {0.2});
  check_values(norm.running_var().value(), {0.9 + 0.4 / 3});
  CHECK(model.parameter("norm.num_batches_tracked").value().item() == 1);
}

TEST_CASE("evaluate_into computes the values that are kept in the same run") {
  Graph graph(context_on("cpu"));
  const Expr x = graph.input({2, 2}, {1, 2, 3, 4}), trunk = matmul(x, x);
  const Expr left = matmul(x, trunk), right = sum(trunk, 0);
  graph.keep(right);
  std::vector<float> y(4);
  left.evaluate_into(y);
  CHECK(y == std::vector<float>{37, 54, 81, 118});
  const std::uint64_t kernels = graph.statistics().kernels_run;
  check_values(right, {22, 32});
  CHECK(graph.statistics().kernels_run == kernels);
}

TEST_CASE("a value that has been read stays as it was when its wrapped input is refilled") {
  Graph graph(context_on("cpu"));
  std::vector<float> in(1), out(1);
  Expr total = graph.zeros({1});
  for (int t = 1; t < 5; ++t) {
    in[0] = static_cast<float>(t);
    total = total + graph.wrap({1}, in);
    total.evaluate_into(out);
    CHECK(2 * out[0] == t * (t + 1));
  }
}

TEST_CASE("a recurrence that refills one buffer gives the values and gradients that copies do") {
  const Context context = context_on("cpu");
  const Model model(context);
  const Linear layer(model.scope("layer"), 4, 4), input(model.scope("input"), 4, 4);
  const auto run = [&](bool wraps, int form) {
    Graph graph(context);
    std::vector<float> buffer(4), out(1);
    std::vector<Expr> xs;
    Expr h = graph.zeros({4});
    for (int t = 0; t < 6; ++t) {
      for (int i = 0; i < 4; ++i) buffer[i] = std::sin(static_cast<float>(4 * t + i));
      const Expr& x = xs.emplace_back(wraps ? graph.wrap({4}, buffer) : graph.input({4}, buffer));
      h = tanh(layer(h) + (form % 3 == 0 ? x * x : form % 3 == 1 ? input(x) : sum(square(x))));
      if (form < 3) sum(h * h).evaluate_into(out);
      if (form >= 3) out[0] = static_cast<float>(sum(h * h).item());
    }
    std::ranges::fill(buffer, 1000);
    Numbers results = grad(sum(h), xs[4]).to_vector<double>();
    results.push_back(out[0]);
    graph.backward(sum(h));
    for (const Parameter& parameter : model.parameters()) {
      for (const double slope : parameter.gradient().to_vector()) results.push_back(slope);
    }
    SGD(model).zero_grad();
    return results;
  };
  for (int form = 0; form < 6; ++form) {
    CAPTURE(form);
    check_values(Tensor(context.device(), {45}, run(true, form)), run(false, form));
  }
}

TEST_CASE("ops that are recorded after a refill see the new values") {
  const Context context = context_on("cpu");
  const Parameter w = add_parameter(Model(context), "w", {10});
  Graph graph(context);
  std::vector<float> buffer(1);
  const Expr x = graph.wrap({1}, buffer);
  const Mark mark = graph.mark();
  for (int t = 1; t < 7; ++t) {
    buffer[0] = static_cast<float>(t);
    CHECK((x * graph.parameter(w) + 1).item() == 10 * t + 1);
    if (t < 4) graph.revert(mark);
  }
}

TEST_EVERYWHERE("one wrapped input can be refilled for each step, and differentiated at the end") {
  const Context context = context_on(device);
  const Parameter w = add_parameter(Model(context), "w", {1, 1});
  Graph graph(context);
  std::vector<float> buffer(2);
  const Expr x = graph.wrap({2}, buffer);
  Expr total = graph.zeros({});
  for (const float scale : {1.0F, 10.0F, 100.0F}) {
    buffer = {scale, 2 * scale};
    total = total + sum(to_device(square(x), context.device()) * graph.parameter(w));
    total.item();
  }
  buffer = {-1, -1};
  CHECK((total + to_device(sum(x), context.device())).item() == 5 * 10101 - 2);
  check_values(grad(total, x), {222, 444});
  graph.backward(total);
  check_values(w.gradient(), {10101, 40404});
}

TEST_CASE("grad after a refill gives the slope at the values that were read, or an error") {
  Graph graph(context_on("cpu"));
  for (const std::size_t count : {4, 100'000}) {
    std::vector<float> scores(count);
    const Expr x = graph.wrap({count}, scores), loss = sum(square(x - 1));
    const Expr top = max(x);
    (count == 4 ? loss : top).item();
    scores[0] = 9;
    if (count == 4) check_values(grad(loss, x), {-2, -2, -2, -2});
    if (count > 4) CHECK_ERROR(grad(top, x), "may have been refilled");
  }
}

TEST_CASE("refilled indices are checked again, and choose the rows of a sparse update") {
  const Context context = context_on("cpu");
  const Model model(context);
  const Embedding table(model, 3, 1, {.sparse = true});
  table.weight().set({10, 20, 30});
  Graph graph(context);
  std::vector<std::int64_t> rows{0};
  const Expr chosen = graph.wrap({1}, rows);
  check_values(table(chosen), {10});
  rows[0] = 3;
  CHECK_ERROR(table(chosen), "outside the range");
  rows[0] = 2;
  SGD(model, {.learning_rate = 1}).minimize(sum(table(chosen)));
  check_values(table.weight().value(), {10, 20, 29});
}

TEST_CASE("a large wrapped table is not copied for the few rows that are read") {
  const Context context = context_on("cpu");
  Graph graph(context);
  std::vector<float> table(100'000, 3), out(1);
  const Expr rows = graph.wrap({25'000, 4}, table), both = embedding(rows, 7) + select(rows, 0, 9);
  sum(both).evaluate_into(out);
  CHECK(out[0] == 24);
  CHECK(context.device().usage(Pool::values).peak < 4000);
  std::ranges::fill(table, 0);
  check_values(both, {6, 6, 6, 6});
}

TEST_CASE("wrapped memory at any alignment gives the values and gradients that copies do") {
  const Context context = context_on("cpu");
  const Model model(context);
  const Conv2d filter(model.scope("filter"), 1, 3, 3);
  const Linear layer(model.scope("layer"), 3 * 3 * 5, 7);
  SGD optimizer(model);
  Graph graph(context);
  const auto network = [&](const Expr& x) { return softmax(layer(flatten(relu(filter(x)), 1))); };
  for (std::size_t shift = 0; shift < 5; ++shift) {
    // Each ends where its allocation does, so that a sanitizer sees any access past it.
    const std::vector<float> pixels = waves(shift + 105);
    std::vector<float> room(shift + 21, -1);
    const auto x = std::span(pixels).subspan(shift);
    const std::vector<std::int64_t> labels{1, 6, 0};

    const Expr copied = network(graph.input({3, 1, 5, 7}, x));
    graph.backward(cross_entropy(copied, graph.input({3}, labels)));
    const Numbers expected = copied.to_vector<double>();
    const Numbers gradient = filter.weight().gradient().to_vector<double>();
    optimizer.zero_grad();
    graph.clear();

    const Expr wrapped = network(graph.wrap({3, 1, 5, 7}, x));
    wrapped.evaluate_into(std::span(room).subspan(shift));
    check_values(Tensor(context.device(), {21}, std::span(room).subspan(shift)), expected);
    CHECK(std::count(room.begin(), room.end(), -1.0F) == static_cast<int>(shift));
    std::ranges::fill(room, 0);  // The graph has let go of it.
    graph.backward(cross_entropy(wrapped, graph.wrap({3}, labels)));
    check_values(wrapped, expected);
    check_values(filter.weight().gradient(), gradient);
    CHECK(pixels == waves(shift + 105));
    optimizer.zero_grad();
    graph.clear();
  }
}

TEST_EVERYWHERE("device memory is wrapped and written where it lies") {
  const Context context = context_on(device);
  Graph graph(context);
  Buffer<float> in(context.device(), {1, 2, 3, 4, 5}), out(context.device(), 6);
  for (const int shift : {0, 1, 0, 0, 0}) {
    const Expr x = graph.wrap(context.device(), {2, 2}, DType::f32, in.data() + shift);
    (tanh(matmul(x, x)) * 0 + matmul(x, x)).evaluate_into(out.data() + shift, 4 * sizeof(float));
    const std::vector<float> all = out.to_vector();
    CHECK(std::vector(all.begin() + shift, all.begin() + shift + 4) ==
          (shift ? std::vector<float>{16, 21, 28, 37} : std::vector<float>{7, 10, 15, 22}));
    CHECK(all.back() == 0);
    graph.clear();
  }
  std::array<double, 2> converted{};
  const std::array<float, 2> host{1, 2};
  (to_device(graph.wrap({2}, host), context.device()) + 1).evaluate_into(converted);
  CHECK(converted == std::array<double, 2>{2, 3});
}

TEST_CASE("an output may be an input's memory, one row of a batch, or a kept value") {
  const Context context = context_on("cpu");
  const Model model(context);
  const Parameter w = add_parameter(model, "w", {1, 2, 3, 4});
  Graph graph(context);
  std::vector<float> x{1, 2, 3, 4}, y(4);
  const Expr square = graph.wrap({2, 2}, x);
  square.evaluate_into(x);
  matmul(square, square).evaluate_into(x);
  CHECK(x == std::vector<float>{7, 10, 15, 22});

  const Expr first = exp(graph.zeros({4}) * graph.parameter(w)) + graph.input({4}, {1, 1, 1, 1});
  const Expr second = first * graph.parameter(w), unkept = second + 1;
  graph.keep(first);
  second.evaluate_into(y);
  CHECK(y == std::vector<float>{2, 4, 6, 8});
  first.evaluate_into(y);
  unkept.evaluate_into(y);
  graph.parameter(w).evaluate_into(y);
  CHECK(y == std::vector<float>{1, 2, 3, 4});
  w.set({0, 0, 0, 0});
  check_values(first, {2, 2, 2, 2});
  CHECK_ERROR(unkept.evaluate_into(y), "has been updated since");
}

TEST_CASE("wrapped memory keeps its type unless the graph has a precision") {
  const Context context = context_on("cpu");
  const std::vector<double> x{0.1};
  std::vector<float> none;
  Graph plain(context), narrow(context, {.precision = DType::bf16});
  CHECK(plain.wrap({}, x).item() == 0.1);
  CHECK(narrow.wrap({}, x).dtype() == DType::bf16);
  CHECK(sum(plain.wrap({0}, none)).item() == 0);
  CHECK_NOTHROW(exp(plain.wrap({0}, none)).evaluate_into(none));
}

TEST_CASE("in a graph with a precision too, later ops see refilled memory") {
  for (const std::int64_t size : {2, 100'000}) {
    Graph graph(context_on("cpu"), {.precision = DType::f64});
    std::vector<float> memory(size, 1);
    const Expr x = graph.wrap({size}, memory), first = mean(3 * x);
    CHECK(first.item() == 3);
    std::ranges::fill(memory, 2);
    const Expr second = mean(5 * x);
    CHECK(second.item() == 10);
    std::ranges::fill(memory, 4);
    CHECK((first + second + mean(x)).item() == 17);
    if (size == 2) check_values(grad(first + second, x), {4, 4});
  }
}

TEST_CASE("memory that does not fit what is wrapped or written is an error") {
  const Context context = context_on("cpu");
  Graph graph(context);
  std::vector<float> three(3);
  const std::vector<std::int32_t> label{3};
  const Device& cpu = context.device();
  CHECK_ERROR(graph.wrap({4}, three), "wrap: the shape [4] needs 4 values, but got 3");
  CHECK_ERROR(graph.wrap(cpu, {1}, DType::f32, nullptr), "the pointer is null");
  CHECK_ERROR(graph.wrap(cpu, {1}, DType::f64, three.data() + 1), "not aligned for f64");
  CHECK_THROWS_AS(graph.wrap(context_on("cpu").device(), {3}, DType::f32, three.data()), Error);
  CHECK_ERROR(cross_entropy(graph.wrap({1, 3}, three), graph.wrap({1}, label)), "the index 3");
  CHECK_ERROR(graph.zeros({4}).evaluate_into(three), "4 elements, but there is room for 3");
  CHECK_ERROR(graph.zeros({4}).evaluate_into(three.data(), 12), "takes 16 bytes");
  CHECK_ERROR(graph.wrap({2}, std::span(three).first(2)).evaluate_into(std::span(three).last(2)),
              "overlaps");
}

TEST_CASE("Eigen's matrices and maps go in and out in either order of storage") {
  Graph graph(context_on("cpu"));
  std::vector<float> numbers{1, 2, 3, 4, 5, 6};
  using ByRows = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  const Expr by_rows = wrap(graph, Eigen::Map<const ByRows>(numbers.data(), 2, 3));
  const Expr by_columns = wrap(graph, Eigen::Map<Eigen::MatrixXf>(numbers.data(), 3, 2));
  check_values(by_columns, {1, 4, 2, 5, 3, 6});

  Eigen::MatrixXf result(2, 3);
  evaluate_into(by_rows * 2, result);
  CHECK(result(0, 1) == 4);
  CHECK(result(1, 0) == 8);
  Eigen::VectorXd sums(3);
  evaluate_into(matmul(by_columns, wrap(graph, result.col(0))), sums);
  CHECK(sums[2] == 3 * 2 + 6 * 8);
  CHECK_ERROR(evaluate_into(by_columns, result), "is [3, 2], but the Eigen object is [2, 3]");
  CHECK_ERROR(wrap(graph, result.row(0)), "gaps");
  CHECK_ERROR(wrap(graph, result.topRows(1)), "gaps");
}

}  // namespace ebb::test
