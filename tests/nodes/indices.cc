// Indices that are out of range or computed, slices at every position, and very long values.
#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "framework/ir/tape.h"
#include "tests/framework/training/checks.h"

namespace ebb::test {

TEST_ON_DEVICES("long rows in 16 bits are sorted by every bit, with ties in their order") {
  const Context context({.device = device});
  constexpr std::int64_t length = 6000;
  // Both types hold these exactly, and neighbours differ in their last bit.
  for (const auto& [dtype, most] : {std::pair(DType::bf16, 256), {DType::f16, 2048}}) {
    std::vector<double> values(2 * length), expected;
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = static_cast<double>(i * i * 7 % (2 * most + 1)) - most;
    for (const double* row : {&values[0], &values[length]}) {
      std::vector<int> order(length);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, {}, [&](int i) { return row[i]; });
      expected.insert(expected.end(), order.begin(), order.end());
    }
    Graph graph(context, {.precision = dtype});
    CHECK(argsort(graph.input({2, length}, values)).to_vector<double>() == expected);
  }
}

TEST_ON_DEVICES("an index out of range is an error, whether it is given or computed") {
  Graph graph(exact_context(device));
  const Expr x = graph.input({2, 3}, {1, 2, 3, 4, 5, 6});
  for (const int stray : {-1, 3, 1 << 30}) {
    const std::string text = "index " + std::to_string(stray);
    const Expr given = graph.input({2}, std::vector{0, stray});
    for (const Expr& list : {given, cast(cast(given, DType::f64) * 1, DType::i64)}) {
      const Expr column = unsqueeze(list, 1), two = slice(x, 1, 0, 2);
      CHECK_ERROR(gather(x, 1, column), "gather:", text);
      CHECK_ERROR(scatter_add(x, 1, column, x), "scatter_add:", text);
      CHECK_ERROR(index_select(x, 1, list), "index_select:", text);
      CHECK_ERROR(index_add(x, 1, list, two), "index_add:", text);
      CHECK_ERROR(one_hot(list, 3), "one_hot:", text);
      CHECK_ERROR(nll_loss(x, list), "nll_loss:", text);
      CHECK_ERROR(cross_entropy(x, list, {.ignore_index = -100}), "cross_entropy:", text);
      CHECK_ERROR(multi_margin_loss(x, list), "multi_margin_loss:", text);
      CHECK_ERROR(ctc_loss(x, list), "ctc_loss:", text);
    }
  }
  const auto loss = cell([](const Expr& scores, const Expr& labels) {
    return nll_loss(scores, labels, {.ignore_index = -1});
  });
  CHECK(loss(x, graph.input({2}, std::vector{-1, 1})).item() == -5);
  CHECK_ERROR(loss(x, graph.input({2}, std::vector{-2, 1})), "nll_loss:", "index -2");
}

TEST_ON_DEVICES("the positions that sorting gives need no check, even inside a cell") {
  Graph graph(exact_context(device));
  const Expr keys = graph.input({4}, {0.5, 3, -1, 2}), values = graph.input({4}, {10, 11, 12, 13});
  const auto best =
      cell([](const Expr& by, const Expr& x) { return gather(x, 0, topk(by, 2).indices); });
  const Expr chosen = best(keys, values), ordered = index_select(values, 0, argsort(keys));
  CHECK(graph.statistics().kernels_run == 0);
  check_close(numbers(chosen), {11, 13});
  check_close(numbers(ordered), {12, 10, 13, 11});
  CHECK_ERROR(gather(slice(values, 0, 0, 3), 0, topk(keys, 2).indices), "gather:", "index 3");
}

TEST_ON_DEVICES("a gather moves every bit of an integer") {
  Graph graph(exact_context(device));
  const std::vector<std::int64_t> wide{1, -1, (std::int64_t{1} << 62) + 1};
  CHECK(flip(graph.input({3}, wide), 0).to_vector<std::int64_t>() ==
        std::vector(wide.rbegin(), wide.rend()));
  const std::vector<std::uint8_t> bytes{1, 0, 128, 255,
                                        1, 0, 0,   0};  // as floats, NaN and a denormal
  CHECK(index_select(graph.input({2, 4}, bytes), 0, graph.input({2}, std::array{1, 0}))
            .to_vector<std::uint8_t>() == std::vector<std::uint8_t>{1, 0, 0, 0, 1, 0, 128, 255});
}

TEST_CASE("the gradient of a slice at every position is one value, not one for each") {
  constexpr int length = 300;
  Graph graph(exact_context("cpu"));
  const Expr x = cast(arange(graph, length), DType::f32);
  std::vector<Expr> terms;
  Numbers expected;
  for (int i = 0; i < length; ++i) {
    terms.push_back(square(select(x, 0, i)));
    expected.push_back(2 * i);
  }
  const Expr loss = sum(terms), slope = grad(loss, x);
  // A node as long as x for each slice would make the work quadratic.
  int whole_values = 0;
  auto& tape = detail::Tape::of(detail::handle_of(x), "test", {});
  for (detail::NodeId id = detail::handle_of(loss).index; id < tape.size(); ++id) {
    whole_values += tape.type(id).shape.size() >= length ? 1 : 0;
  }
  CHECK(whole_values <= 3);
  check_close(numbers(slope), expected);
}

TEST_ON_DEVICES("CTC gives infinity, and no gradient, if the labels do not fit in the frames") {
  Graph graph(exact_context(device));
  const Expr frames = log(graph.input({2, 2}, {0.5, 0.5, 0, 1}));
  const Expr loss = ctc_loss(frames, graph.input({2}, std::vector{1, 1}));
  CHECK(loss.item() == infinity);
  check_close(numbers(grad(loss, frames)), {0, 0, 0, 0});
  // Both ways to say one label end on it, as the blank is impossible there.
  const Expr certain = ctc_loss(frames, graph.input({1}, std::vector{1}));
  check_close(numbers(certain), {0}, 1e-6);
  check_close(numbers(grad(certain, frames)), {-0.5, -0.5, 0, -1}, 1e-6);
}

TEST_ON_DEVICES("a singular matrix has determinant 0 and no finite inverse") {
  Graph graph(exact_context(device));
  const Expr a = graph.input({2, 2, 2}, {1, 2, 2, 4, 0, 0, 0, 1});
  check_close(numbers(det(a)), {0, 0});
  check_close(numbers(logdet(a)), {-infinity, -infinity});
  check_close(numbers(all(isfinite(inverse(a)), {1, 2})), {0, 0});
}

TEST_CASE("ops reach past element 2^31 (needs EBB_LARGE=device, with 60 GB)" *
          doctest::skip(std::getenv("EBB_LARGE") == nullptr)) {
  constexpr std::int64_t rows = (1 << 21) + 3, width = 1 << 10;
  const char* device = std::getenv("EBB_LARGE");
  Graph graph(exact_context(device ? device : "cpu"));
  // Each row holds its own number, plus a quarter in its last cell.
  const Expr last = cast(arange(graph, width) == width - 1, DType::f32) / 4;
  const Expr x = unsqueeze(arange(graph, rows, {.dtype = DType::f32}), 1) + last;
  const auto check_last = [&, mark = (x.to_tensor(), graph.mark())](const Expr& y,
                                                                    double expected) {
    CHECK(select(flatten(y), 0, -1).item() == doctest::Approx(expected).epsilon(1e-7).scale(0));
    graph.revert(mark);
  };
  constexpr double top = rows - 0.75;
  check_last(x, top);
  check_last(max(x), top);
  check_last(argmax(x) == static_cast<double>(rows * width - 1), 1);
  check_last(min(x, 1), rows - 1);
  check_last(sum(cast(x > 0.5, DType::f32)), (rows - 1) * width);
  check_last(cumsum(x, 1), (rows - 1) * width + 0.25);
  check_last(softmax(x) > 1.25 / width, 1);
  check_last(matmul(x, last), top / 4);
  check_last(flip(x, 0), 0.25);
  check_last(pad(x, {1, 0}), top);
  check_last(index_select(flatten(x), 0, graph.input({1}, std::vector{rows * width - 1})), top);
  check_last(topk(x, 1).indices, width - 1);
}

TEST_ON_DEVICES("integers of two types compare by their values") {
  Graph graph(exact_context(device));
  const Expr wide = graph.input({4}, std::vector<std::int64_t>{-1, 7, 256, (1LL << 32) + 5});
  const Expr labels = graph.input({4}, std::vector{255, 7, 0, 5});
  const Expr bytes = graph.input({4}, std::vector<std::uint8_t>{255, 7, 0, 5});
  for (const Expr& narrow : {labels, bytes}) {
    CHECK((wide == narrow).to_vector<int>() == std::vector{0, 1, 0, 0});
    CHECK((narrow != wide).to_vector<int>() == std::vector{1, 0, 1, 1});
    CHECK((wide < narrow).to_vector<int>() == std::vector{1, 0, 0, 0});
    CHECK((wide <= narrow).to_vector<int>() == std::vector{1, 1, 0, 0});
    CHECK((narrow > wide).to_vector<int>() == std::vector{1, 0, 0, 0});
    CHECK((wide >= narrow).to_vector<int>() == std::vector{0, 1, 1, 1});
  }
  CHECK(all(labels == bytes).item() == 1);
}

TEST_ON_DEVICES("of the elements that scatter to one place the last wins, in any type") {
  Graph graph(exact_context(device));
  const Expr places = graph.input({4}, std::vector{2, 0, 2, 2}),
             source = graph.input({4}, {1, 2, 3, 4});
  const Expr x = graph.input({3}, {7, 8, 9}), y = scatter(x, 0, places, source);
  CHECK(numbers(y) == Numbers{2, 8, 4});
  CHECK(numbers(concatenate(grad(sum(y), {x, source}))) == Numbers{0, 1, 0, 0, 1, 0, 1});
  constexpr std::int64_t wide = (std::int64_t{1} << 60) + 1;
  CHECK(scatter(cast(x, DType::i64), 0, places, wide).to_vector<std::int64_t>() ==
        std::vector<std::int64_t>{wide, 8, wide});
  CHECK(numbers(scatter(x > 0, 0, places, source > 3)) == Numbers{0, 1, 1});
  CHECK(numbers(scatter(x, 0, slice(places, 0, 0, 0), source)) == Numbers{7, 8, 9});
}

TEST_ON_DEVICES("a scattered product is right at zeros and infinities, which stay in their place") {
  Graph graph(exact_context(device));
  const Expr places = graph.input({7}, std::vector{0, 1, 2, 0, 1, 2, 2});
  const Expr source = graph.input({7}, {infinity, infinity, 3, 0, -2, 0, 5});
  const Expr y =
      scatter_reduce(graph.input({4}, {1, 1, 2, 7}), 0, places, source, ScatterReduce::prod);
  CHECK(difference(numbers(y), {not_a_number, -infinity, 0, 7}, 0) == "");
  CHECK(numbers(index_select(grad(y[2], source), 0, {2, 5, 6})) == Numbers{0, 30, 0});
}

TEST_ON_DEVICES("running totals, nonzero and unique are right along a vector of many segments") {
  Graph graph(exact_context(device));
  constexpr int size = 300'001;
  const Expr places = arange(graph, size), thirds = remainder(places, 3) == 1;
  CHECK(all(cumsum(thirds, 0) == floor_divide(places + 2, 3)).item() == 1);
  CHECK(all(flatten(nonzero(thirds)) == 3 * arange(graph, size / 3) + 1).item() == 1);
  CHECK(numbers(unique(remainder(places, 3)).counts) == Numbers{100'001, 100'000, 100'000});
  const Expr x = graph.zeros({size}) + 1;
  CHECK(all(grad(sum(cumprod(x, 0)), x) == cast(size - places, DType::f32)).item() == 1);
}

TEST_ON_DEVICES("nonzero and unique read their operand, which a cell cannot") {
  Graph graph(exact_context(device));
  const Expr x = graph.input({2, 1, 4}, {0, 5, 0, -1, 0, 0, 5, not_a_number});
  CHECK(nonzero(x).shape() == Shape{4, 3});
  CHECK(numbers(nonzero(x)) == Numbers{0, 0, 1, 0, 0, 3, 1, 0, 2, 1, 0, 3});
  CHECK(nonzero(x > 9).shape() == Shape{0, 3});
  CHECK(nonzero(graph.input(2.0)).shape() == Shape{1, 0});

  const auto [values, inverse, counts] = unique(x);
  CHECK(difference(numbers(values), {-1, 0, 5, not_a_number}, 0) == "");
  CHECK(inverse.shape() == x.shape());
  CHECK(numbers(inverse) == Numbers{1, 2, 1, 0, 1, 1, 2, 3});
  CHECK(numbers(counts) == Numbers{1, 4, 2, 1});
  CHECK(numbers(grad(values[2], x)) == Numbers{0, 1, 0, 0, 0, 0, 0, 0});
  CHECK(numbers(unique(graph.input({1}, std::vector{7})).inverse) == Numbers{0});
  CHECK(unique(graph.zeros({0, 2})).counts.shape() == Shape{0});

  CHECK_ERROR(cell([](const Expr& a) { return nonzero(a); })(x),
              "nonzero: not possible inside a cell");
  CHECK_ERROR(cell([](const Expr& a) { return unique(a).values; })(x),
              "unique: not possible inside");
}

}  // namespace ebb::test
