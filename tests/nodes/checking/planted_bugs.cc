// check_gradients locates wrong gradients deep inside networks, and raises no false alarm.
#include <cstdlib>
#include <variant>

#include "tests/framework/training/checks.h"
#include "tests/nodes/checking/small_networks.h"

namespace ebb::test {
namespace {

using In = const Expr&;

using Composition = Expr (*)(In x, In w);
using Formula = Real (*)(const Real& x);
using Fill = void (*)(const double* x, double* y, std::int64_t size);

/// An op of x [rows, 4], and if it is composed of w [4, 4] too. Its gradient is right unless `bug`
/// is set.
struct Planted {
  const char* name;
  int wrong_operand;
  std::variant<Composition, Formula, Fill> value;
  std::vector<Expr> (*gradient)(bool bug, In x, In w, In y, In dy);
};

Expr first_row(In x) { return slice(x, 0, 0, 1); }
Expr row_sums(In x, int axis = 1) { return sum(x, axis, {.keep_dims = true}); }
/// A gradient for the first row of w, as one for all of it.
Expr into_first_row(In row) { return concatenate({row, 0 * broadcast_to(row, {3, 4})}); }
Expr rotated(In x, int by) { return concatenate({slice(x, 1, by, 4), slice(x, 1, 0, by)}, 1); }
Expr as_image(In x) { return reshape(x, {1, -1, 4}); }
Expr tiny_filter(In w) { return reshape(first_row(w), {1, 1, 1, 4}); }
Expr convolved(In x, In filter, int before) {
  return reshape(conv2d(as_image(x), filter, {.padding = {0, 0, before, 3 - before}}), x.shape());
}
Expr reversed_filter(In w) {
  const std::vector<Expr> taps = chunk(tiny_filter(w), 4, 3);
  return concatenate({taps[3], taps[2], taps[1], taps[0]}, 3);
}

/// Only for f64, which is all that a check needs.
auto kernel_of(Fill fill) {
  return [fill](const KernelArguments& k) {
    fill(k.x[0].data<double>(), k.y.data<double>(), k.y.shape.size());
  };
}
Expr by_kernel(In x, Fill fill) { return kernel_op({.name = "kernel", .cpu = kernel_of(fill)})(x); }

// Each pair of results is the first of its two operands, twice.
void repeat_evens(const double* x, double* y, std::int64_t size) {
  for (std::int64_t i = 0; i < size; ++i) y[i] = x[i / 2 * 2];
}
template <bool overwrites>
void repeat_evens_back(const double* dy, double* dx, std::int64_t size) {
  std::fill_n(dx, size, 0);
  for (std::int64_t i = 0; i < size; ++i) dx[i / 2 * 2] = (overwrites ? 0 : dx[i / 2 * 2]) + dy[i];
}
template <bool forwards>
void running_sum(const double* x, double* y, std::int64_t size) {
  double total = 0;
  for (std::int64_t step = 0; step < size; ++step) {
    const std::int64_t i = forwards ? step : size - 1 - step;
    y[i] = total += x[i] / 8;
  }
}
void copy_all(const double* x, double* y, std::int64_t size) { std::copy_n(x, size, y); }
void copy_but_the_first(const double* x, double* y, std::int64_t size) {
  for (std::int64_t i = 0; i < size; ++i) y[i] = i % 4 > 0 ? x[i] : 0;
}
void copy_with_one_slip(const double* x, double* y, std::int64_t size) {
  std::copy_n(x, size, y);
  y[5] += 1e-3;
}

// clang-format off
#define RULE(...) [](bool bug, [[maybe_unused]] In x, [[maybe_unused]] In w, [[maybe_unused]] In y, In dy) \
  -> std::vector<Expr> { return {__VA_ARGS__}; }
#define VALUE(...) (+[](In x, [[maybe_unused]] In w) { return __VA_ARGS__; })
#define FORMULA(...) (+[](const Real& x) { return __VA_ARGS__; })

const std::vector<Planted> planted{
  {"sign", 0, VALUE(cos(x)), RULE(dy * sin(x) * (bug ? 1 : -1), {})},
  {"factor 1.01", 0, FORMULA(sin(x)), RULE(dy * cos(x) * (bug ? 1.01 : 1), {})},
  {"factor 1.0001", 0, VALUE(tanh(x)), RULE(dy * (1 - y * y) * (bug ? 1.0001 : 1), {})},
  {"no chain rule", 0, FORMULA(exp(x)), RULE(bug ? y : dy * y, {})},
  {"x in place of y", 0, FORMULA(tanh(x)), RULE(dy * (1 - square(bug ? x : y)), {})},
  {"half a product rule", 0, FORMULA(x * sigmoid(x)),
   RULE(dy * (sigmoid(x) + (bug ? 0 : 1) * y * (1 - sigmoid(x))), {})},
  {"zero", 0, VALUE(2 * x), RULE(dy * (bug ? 0 : 2), {})},
  {"NaN", 0, VALUE(softplus(x)), RULE(dy * (bug ? exp(x + 800) / (exp(x + 800) + 1) : sigmoid(x)), {})},
  {"wrong side of a kink", 0, FORMULA(abs(x)), RULE(dy * (bug ? 1 + 0 * x : x / y), {})},
  {"quotient not squared", 0, VALUE(1 / (2 + sin(x))), RULE(-dy * cos(x) * (bug ? y : y * y), {})},
  {"missing broadcast sum", 1, VALUE(x + first_row(w)),
   RULE(dy, into_first_row(bug ? first_row(dy) : row_sums(dy, 0)))},
  {"mean in place of sum", 1, VALUE(x * first_row(w)),
   RULE(dy * first_row(w), into_first_row(row_sums(dy * x, 0) / (bug ? x.shape()[0] : 1)))},
  {"swapped operands", 0, VALUE(x * first_row(w)),
   RULE(dy * (bug ? x : first_row(w)), into_first_row(row_sums(dy * x, 0)))},
  {"transposed operand", 0, VALUE(matmul(x, w)),
   RULE(matmul(dy, bug ? w : transpose(w)), matmul(transpose(x), dy))},
  {"transposed result", 1, VALUE(matmul(x, w)),
   RULE(matmul(dy, transpose(w)), bug ? matmul(transpose(dy), x) : matmul(transpose(x), dy))},
  {"second use forgotten", 1, VALUE(matmul(matmul(x, w), w)),
   RULE(matmul(dy, transpose(matmul(w, w))),
        matmul(transpose(matmul(x, w)), dy) + (bug ? 0 : 1) * matmul(transpose(x), matmul(dy, transpose(w))))},
  {"softmax's diagonal only", 0, VALUE(softmax(x)), RULE(y * (dy - (bug ? dy * y : row_sums(dy * y))), {})},
  {"wrong axis", 0, VALUE(softmax(x)), RULE(y * (dy - row_sums(dy * y, bug ? 0 : 1)), {})},
  {"mean taken for a constant", 0, VALUE(x - row_sums(x) / 4), RULE(bug ? dy : dy - row_sums(dy) / 4, {})},
  {"permutation not inverted", 0, VALUE(rotated(x, 1)), RULE(rotated(dy, bug ? 1 : 3), {})},
  {"off-by-one padding", 0, VALUE(convolved(x, tiny_filter(w), 1)),
   RULE(convolved(dy, reversed_filter(w), bug ? 1 : 2), {})},
  {"filter not flipped", 0, VALUE(convolved(x, tiny_filter(w), 1)),
   RULE(convolved(dy, bug ? tiny_filter(w) : reversed_filter(w), 2), {})},
  {"overwrite in place of accumulate", 0, repeat_evens,
   RULE(by_kernel(dy, bug ? repeat_evens_back<true> : repeat_evens_back<false>), {})},
  {"scan in the wrong direction", 0, Fill{running_sum<true>},
   RULE(by_kernel(dy, bug ? running_sum<true> : running_sum<false>), {})},
  {"loop starts at 1", 0, VALUE(by_kernel(x, copy_all)),
   RULE(by_kernel(dy, bug ? copy_but_the_first : copy_all), {})},
  {"one wrong element", 0, copy_all,
   RULE(by_kernel(dy, bug ? copy_with_one_slip : copy_all), {})},
};
#undef RULE
#undef VALUE
#undef FORMULA
// clang-format on

CustomOp make_planted(const Planted& plant, bool bug) {
  const GradientRule rule = [&plant, bug](const auto& v, In y, In dy) {
    std::vector<Expr> gradients = plant.gradient(bug, v[0], v.back(), y, dy);
    gradients.resize(v.size());
    return gradients;
  };
  if (const Formula* formula = std::get_if<Formula>(&plant.value))
    return elementwise_op({plant.name, 1, [=](const auto& v) { return (*formula)(v[0]); }, rule});
  if (const Fill* fill = std::get_if<Fill>(&plant.value))
    return kernel_op({.name = plant.name, .cpu = kernel_of(*fill), .gradient = rule});
  const Composition value = std::get<Composition>(plant.value);
  return composed_op({plant.name, 2, [=](const auto& v) { return value(v[0], v[1]); }, rule});
}

constexpr std::uint32_t planted_line = __LINE__ + 3;
Expr call_planted(const Planted& plant, const CustomOp& op, In x, In w) {
  const Expr rows = reshape(x, {-1, 4});
  const Expr y = std::holds_alternative<Composition>(plant.value) ? op(rows, w) : op(rows);
  return reshape(y, x.shape());
}

GradientReport check_planted(const Planted& plant, bool bug, std::size_t network) {
  const Model model(exact_context("cpu", 1));
  const Parameter w = model.add("w", {4, 4}, init::normal(0, 0.5));
  const CustomOp op = make_planted(plant, bug);
  const Insert insert = [&](Graph& g, In x) { return call_planted(plant, op, x, g.parameter(w)); };
  return check_gradients(model, small_networks.at(network)(model, std::mt19937(network), insert),
                         {.max_elements = 0});
}

int seeds_to_check() {
  const char* asked = std::getenv("EBB_SEEDS");
  return asked ? std::stoi(asked) : 2;
}

}  // namespace

TEST_CASE("check_gradients locates each planted bug, and passes the same op without it") {
  // With EBB_SEEDS, each bug goes into every network.
  const std::size_t places = std::getenv("EBB_SEEDS") ? small_networks.size() : 1;
  for (std::size_t turn = 0; turn < planted.size() * places; ++turn) {
    const Planted& plant = planted[turn / places];
    const std::size_t network = turn % small_networks.size();
    INFO(std::string(plant.name), " in network ", network);
    const GradientReport right = check_planted(plant, false, network);
    CHECK_MESSAGE(right.passed(), right);
    const GradientReport wrong = check_planted(plant, true, network);
    INFO(wrong);
    CHECK_FALSE(wrong.passed());
    const GradientReport::Culprit culprit = wrong.culprit.value_or(GradientReport::Culprit{});
    CHECK(culprit.op == plant.name);
    CHECK(culprit.operand == plant.wrong_operand);
    CHECK(culprit.where.line == planted_line);
    if (culprit.op == "one wrong element") CHECK(culprit.worst.index == 5);
  }
}

TEST_ON_DEVICES("check_gradients raises no false alarm on the example networks, to second order") {
  for (int seed = 0; seed < (device == "gpu" ? 1 : seeds_to_check()); ++seed) {
    for (std::size_t network = 0; network < small_networks.size(); ++network) {
      const Model model(exact_context(device, seed));
      const GradientReport report = check_gradients(
          model, small_networks.at(network)(model, std::mt19937(seed), insert_nothing),
          {.max_elements = 3,
           .order = seed % 2 == 0 ? 2 : 1,
           .seed = static_cast<std::uint64_t>(seed)});
      CHECK_MESSAGE(report.passed(), "seed ", seed, ", network ", network, ":\n", report);
    }
  }
}

}  // namespace ebb::test
