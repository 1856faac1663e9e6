// Integers that no floating type holds stay as they are, or are refused.
#include <sstream>

#include "tests/framework/simulated_gpu.h"
#include "tests/framework/training/checks.h"

namespace ebb::test {
namespace {

using Integers = std::vector<std::int64_t>;

constexpr std::int64_t stamp = (std::int64_t{1} << 60) + 3;
constexpr std::int64_t top = INT64_MAX, bottom = INT64_MIN;

Integers integers_of(const Expr& x) { return x.to_vector<std::int64_t>(); }
Expr integer_input(Graph& graph, const Integers& values) {
  return graph.input({values.size()}, values);
}

}  // namespace

TEST_EVERYWHERE("neighbouring i64 values compare as they are") {
  Graph graph(context_on(device));
  const Integers values{bottom, bottom + 1, -stamp, -1, 0, stamp, stamp + 1, top - 1, top};
  const Expr b = integer_input(graph, values), a = unsqueeze(b, 1);
  const auto check = [&](const auto& relation) {
    Integers expected;
    for (const std::int64_t left : values) {
      Integers row;
      for (const std::int64_t right : values) row.push_back(relation(left, right) ? 1 : 0);
      CHECK(integers_of(relation(left, b)) == row);
      expected.insert(expected.end(), row.begin(), row.end());
    }
    CHECK(integers_of(relation(a, b)) == expected);
  };
  check(std::less{});
  check(std::less_equal{});
  check(std::greater{});
  check(std::greater_equal{});
  check(std::equal_to{});
  check(std::not_equal_to{});
  CHECK(integers_of(b > -0.5) == Integers{0, 0, 0, 0, 1, 1, 1, 1, 1});
  CHECK(integers_of(b < 0x1p63) == Integers(9, 1));
  CHECK(integers_of(b > -infinity) == Integers(9, 1));
  CHECK(integers_of(b == not_a_number) == Integers(9, 0));
  CHECK(integers_of(isfinite(b)) == Integers(9, 1));
  CHECK(integers_of(logical_or(isinf(b), isnan(b))) == Integers(9, 0));
  CHECK(integers_of(logical_xor(b, ones_like(b))) == Integers{0, 0, 0, 0, 1, 0, 0, 0, 0});
}

TEST_EVERYWHERE("choosing, filling, moving and sorting keep all 64 bits") {
  Graph graph(context_on(device));
  const Expr x = integer_input(graph, {stamp + 2, stamp, top, stamp + 1});
  const Expr mask = graph.input({4}, {0.25, 0, not_a_number, 0});
  CHECK(integers_of(where(mask, x, flip(x, 0))) == Integers{stamp + 2, top, top, stamp + 2});
  CHECK(integers_of(masked_fill(x, mask, -stamp)) == Integers{-stamp, stamp, -stamp, stamp + 1});
  CHECK(integers_of(full_like(x, top)) == Integers(4, top));
  CHECK(integers_of(pad(x, {-3, 1}, {.value = bottom + 1})) == Integers{stamp + 1, bottom + 1});
  CHECK(integers_of(tril(reshape(x, {2, 2}))) == Integers{stamp + 2, 0, top, stamp + 1});
  CHECK(integers_of(diagonal(diag_embed(x))) == integers_of(x));
  CHECK(integers_of(sort(x).values) == Integers{stamp, stamp + 1, stamp + 2, top});
  CHECK(integers_of(topk(x, 3).indices) == Integers{2, 0, 3});
  CHECK(integers_of(argmin(x)) == Integers{1});

  Integers falling(300);
  for (std::size_t i = 0; i < falling.size(); ++i) falling[i] = stamp - static_cast<int>(i);
  CHECK(integers_of(sort(integer_input(graph, falling)).values) ==
        Integers(falling.rbegin(), falling.rend()));

  std::ostringstream text;
  text << x;
  check_mentions(text.str(), {"1152921504606846981", "9223372036854775807"});
}

TEST_EVERYWHERE("arithmetic keeps all 64 bits, wraps around, and survives a divisor of 0") {
  __extension__ using Wide = __int128;
  Graph graph(context_on(device));
  const Integers values{bottom, -stamp, -7, -1, 0, 1, 3, stamp, stamp + 1, top};
  const Expr b = integer_input(graph, values), a = unsqueeze(b, 1);
  const auto check = [&](const Expr& actual, Wide (*exact)(Wide, Wide)) {
    Integers expected;
    for (const std::int64_t p : values) {
      for (const std::int64_t q : values)
        expected.push_back(static_cast<std::int64_t>(exact(p, q)));
    }
    CHECK(actual.dtype() == DType::i64);
    CHECK(integers_of(actual) == expected);
  };
  check(a + b, [](Wide p, Wide q) { return p + q; });
  check(abs(a) - b, [](Wide p, Wide q) { return (p < 0 ? -p : p) - q; });
  check(-a * b + stamp, [](Wide p, Wide q) { return -p * q + stamp; });
  check(maximum(a, b), [](Wide p, Wide q) { return std::max(p, q); });
  check(minimum(sign(a), relu(b)),
        [](Wide p, Wide q) { return Wide{p < 0 ? -1 : p > 0 && q > 0}; });
  check(fmod(a, b), [](Wide p, Wide q) { return q == 0 ? 0 : p % q; });
  check(remainder(a, b), [](Wide p, Wide q) { return q == 0 ? 0 : (p % q + q) % q; });
  check(floor_divide(a, b), [](Wide p, Wide q) { return q == 0 ? 0 : (p - (p % q + q) % q) / q; });
  CHECK(integers_of(pow(integer_input(graph, {3, -2}), 39)) ==
        Integers{4052555153018976267, -549755813888});
  CHECK(integers_of(pow(integer_input(graph, {2, -1, 1, 0}), integer_input(graph, {-3}))) ==
        Integers{0, -1, 1, 0});
  CHECK(integers_of(clamp(b, -infinity, 2)) == Integers{bottom, -stamp, -7, -1, 0, 1, 2, 2, 2, 2});
}

TEST_EVERYWHERE("integers and masks take the type of what they meet, and quotients are floats") {
  Graph graph(context_on(device));
  const auto check = [](const Expr& y, DType dtype, const Numbers& expected) {
    CHECK(y.dtype() == dtype);
    CHECK(numbers(y) == expected);
  };
  const Expr x = graph.input({4}, {-1, 0.5, 2, 3}), mask = x > 0;
  const Expr bytes = graph.input({2}, std::vector<std::uint8_t>{200, 3});
  const Expr labels = graph.input({4}, std::vector{1, 0, 2, 2}),
             guesses = integer_input(graph, {1, 1, 2, 2});
  check(x * mask, DType::f32, {0, 0.5, 2, 3});
  check(grad(sum(mask * square(x) + pow(x, labels)), x), DType::f32, {1, 1, 8, 12});
  check(cast(x, DType::bf16) + labels, DType::bf16, {0, 0.5, 4, 5});
  check(sum(labels == guesses), DType::i64, {3});
  check(sum(labels == guesses) / 4, DType::f32, {0.75});
  check(mean(labels == guesses), DType::f32, {0.75});
  check(labels / guesses, DType::f32, {1, 0, 1, 1});
  check(1 / labels, DType::f32, {1, infinity, 0.5, 0.5});
  check(pow(labels, -1), DType::f32, {1, infinity, 0.5, 0.5});
  check(labels - guesses, DType::i64, {0, -1, 0, 0});
  check(1 - mask, DType::i64, {1, 0, 0, 0});
  check(mask + (x > 1), DType::i64, {0, 1, 2, 2});
  check(mask * (x < 3), DType::boolean, {0, 1, 1, 0});
  check(bytes + 100 - 1, DType::u8, {43, 102});
  check(bytes + 100.0, DType::f32, {300, 103});
  check(bytes + cast(-slice(x, 0, 2, 4), DType::i8), DType::i32, {198, 0});
  check(floor_divide(graph.input({2}, {1, -1}, {.dtype = DType::f64}), 0.1), DType::f64, {9, -10});

  Graph wide(context_on(device), {.precision = DType::f64});
  check(integer_input(wide, {1}) / 3, DType::f64, {1. / 3});
}

TEST_EVERYWHERE("sums, products and extremes of integers are exact") {
  Graph graph(context_on(device));
  const Expr x =
      reshape(integer_input(graph, {stamp + 1, stamp + 2, stamp, top, bottom, bottom + 1}), {2, 3});
  CHECK(integers_of(sum(x, 1)) == Integers{3 * stamp + 3, bottom});
  CHECK(integers_of(cumsum(x, 1)) ==
        Integers{stamp + 1, 2 * stamp + 3, 3 * stamp + 3, top, -1, bottom});
  CHECK(integers_of(max(x, 1)) == Integers{stamp + 2, top});
  CHECK(integers_of(min(x, 1, {.keep_dims = true})) == Integers{stamp, bottom});
  CHECK(integers_of(argmax(x, 1)) == Integers{1, 0});
  CHECK(integers_of(argmin(x, 1)) == Integers{2, 1});
  CHECK(integers_of(sum({x[0], x[0]})) == Integers{2 * stamp + 2, 2 * stamp + 4, 2 * stamp});
  const Expr small = graph.input({3}, std::vector{INT32_MAX, -3, INT32_MAX - 1000000000});
  CHECK(integers_of(cumprod(small, 0)) == Integers{INT32_MAX, -6442450941, -7392607101397261827});
  CHECK(integers_of(prod(small)) == Integers{-3LL * INT32_MAX * (INT32_MAX - 1000000000)});
  CHECK(max(small).dtype() == DType::i32);
  // With so many, a number is summed in two pieces where a few took one.
  const std::int64_t count = (1 << 22) + 3;
  CHECK(integers_of(sum(broadcast_to(small[0], {count}))) == Integers{count * INT32_MAX});
  CHECK(integers_of(sum(slice(small, 0, 0, 0))) == Integers{0});
}

TEST_EVERYWHERE("many integers are reduced exactly along any axes") {
  Graph graph(context_on(device));
  constexpr std::int64_t rows = 123, columns = 135;
  Integers values, sums(rows), least(columns, top);
  for (std::int64_t at = 0; at < rows * columns; ++at) {
    const std::int64_t value = values.emplace_back((at * 7919 % 1009 - 500) * (stamp >> 17) + at);
    sums[at / columns] += value;
    least[at % columns] = std::min(least[at % columns], value);
  }
  const Expr x = reshape(integer_input(graph, values), {rows, columns});
  CHECK(integers_of(sum(x, 1)) == sums);
  CHECK(integers_of(sum(transpose(x), 0)) == sums);
  CHECK(integers_of(min(x, 0, {.keep_dims = true})) == least);
  CHECK(integers_of(max(x)) == Integers{std::ranges::max(values)});
  CHECK(integers_of(sum(x * 0 + top, {0, 1})) == Integers{top - (rows * columns - 1)});
  const Expr narrow = cast(INT32_MAX - arange(graph, rows * columns), DType::i32);
  CHECK(integers_of(sum(narrow)) ==
        Integers{rows * columns * (2LL * INT32_MAX + 1 - rows * columns) / 2});
  CHECK(max(narrow).dtype() == DType::i32);
  CHECK(integers_of(min(narrow)) == Integers{INT32_MAX + 1LL - rows * columns});
}

TEST_EVERYWHERE("a recurrence of cells keeps all 64 bits of its arguments and numbers") {
  Graph graph(context_on(device));
  const auto latest = cell([](const Expr& known, const Expr& next) {
    return where(logical_and(next > known, next != stamp + 9), next, known);
  });
  const auto outer = cell([&](const Expr& known) { return latest(known, stamp + 7); });
  Expr known = reshape(integer_input(graph, {stamp}), {});
  for (const int later : {2, 1, 5, 9, 3, 4}) known = latest(known, stamp + later);
  CHECK(integers_of(known) == Integers{stamp + 5});
  CHECK(integers_of(outer(known)) == Integers{stamp + 7});
}

TEST_EVERYWHERE("i8 keeps its sign, and changes to and from u8 only where both hold the number") {
  const Context context = context_on(device);
  Graph graph(context);
  const std::vector<std::int8_t> bytes{-128, -1, 0, 127};
  const Expr x = graph.input({4}, bytes);
  CHECK(x.dtype() == DType::i8);
  CHECK(x.to_vector<std::int8_t>() == bytes);
  CHECK(cast(x, DType::bf16).to_vector() == std::vector<float>{-128, -1, 0, 127});
  CHECK(integers_of(cast(x, DType::i32)) == Integers{-128, -1, 0, 127});
  CHECK(integers_of(x < 0) == Integers{1, 1, 0, 0});
  CHECK(integers_of(index_select(x, 0, integer_input(graph, {1, 0}))) == Integers{-1, -128});
  CHECK(to_string(x.to_tensor()).find("[-128   -1    0  127]") != std::string::npos);
  CHECK(integers_of(cast(graph.input({3}, {-300, -1.5, 300}), DType::i8)) ==
        Integers{-128, -1, 127});

  const Expr unsigned_bytes = graph.input({2}, std::vector<std::uint8_t>{127, 128});
  CHECK(cast(slice(unsigned_bytes, 0, 0, 1), DType::i8).item() == 127);
  CHECK_ERROR(cast(unsigned_bytes, DType::i8), "cast: i8 cannot hold the number 128");
  CHECK_ERROR(cast(x, DType::u8), "cast: u8 cannot hold the number -128");
  CHECK_ERROR(cast(integer_input(graph, {-129}), DType::i8), "cast: i8 cannot hold");
  CHECK_ERROR(x.to_vector<std::uint8_t>(), "u8 cannot hold the i8 number -128");
  CHECK_ERROR(unsigned_bytes.to_vector<std::int8_t>(), "i8 cannot hold the u8 number 128");
}

TEST_EVERYWHERE("a conversion that would change an integer is refused") {
  const Context context = context_on(device);
  Graph graph(context);
  const Integers wide{7, std::int64_t{1} << 40};
  const Expr x = integer_input(graph, wide), one = integer_input(graph, {stamp});
  CHECK_ERROR(x.to_vector<int>(), "i32 cannot hold", "1099511627776");
  CHECK_ERROR(x.to_tensor().to_vector<std::uint8_t>(), "u8 cannot hold");
  CHECK_ERROR(one.item(), "f64 cannot hold", "1152921504606846979");
  CHECK_ERROR(integer_input(graph, {top}).item(), "f64 cannot hold");
  CHECK_ERROR(graph.input({1}, std::vector{16777217}).to_vector(), "f32 cannot hold");
  CHECK(x.to_vector() == std::vector{7.F, 0x1p40F});
  CHECK(cast(one, DType::f64).item() == 0x1p60);

  std::vector kept{1, 2};
  CHECK_ERROR(x.evaluate_into(kept), "i32 cannot hold");
  CHECK(kept == std::vector{1, 2});

  CHECK_ERROR(graph.input({2}, wide, {.dtype = DType::i32}), "i32 cannot hold");
  CHECK_ERROR(Tensor(context.device(), {2}, wide, DType::i32), "i32 cannot hold");
  CHECK_ERROR(cast(x, DType::i32), "cast: i32 cannot hold", "1099511627776");
  CHECK_ERROR(cast(integer_input(graph, {-1}), DType::u8), "cast: u8 cannot hold");
  const Expr small = cast(integer_input(graph, {-100, INT32_MAX}), DType::i32);
  CHECK(integers_of(small) == Integers{-100, INT32_MAX});
  CHECK_ERROR(graph.input({1}, {3e9}, {.dtype = DType::i32}), "i32 cannot hold");
  CHECK_ERROR(arange(graph, 257, {.dtype = DType::u8}), "u8 cannot hold the number 256");
  CHECK_ERROR(Model(context).add_buffer("b", {1}, init::constant(256), {.dtype = DType::u8}), "u8");
  CHECK_ERROR(full_like(small, stamp), "i32 cannot hold");
  CHECK_ERROR(masked_fill(x, x, -infinity), "i64 cannot hold");

  const auto narrow = cell([](const Expr& number) { return cast(number, DType::i32); });
  CHECK(integers_of(narrow(integer_input(graph, {5}))) == Integers{5});
  CHECK_ERROR(narrow(x), "cast", "1099511627776");
}

}  // namespace ebb::test
