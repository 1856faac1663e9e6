// The text of a plan's stages, and the page of the manual that shows it.
#include <fstream>

#include "tests/framework/expectations.h"

namespace ebb::test {
namespace {

std::string stages_of_small_model();

bool has(const std::string& text, const std::string& piece) {
  return text.find(piece) != std::string::npos;
}

}  // namespace

TEST_CASE("the blocks of text in docs/stages.md are what its model prints") {
  std::ifstream page(STAGES_PAGE);
  std::string shown;
  bool is_text = false;
  for (std::string line; std::getline(page, line);) {
    if (line.starts_with("```")) {
      is_text = line == "```text";
    } else if (is_text) {
      shown += line + '\n';
    }
  }
  CHECK(shown == stages_of_small_model());
}

TEST_CASE("each switch takes its own pass out of the plan, and no other") {
  const Context context = context_on("cpu");
  const Parameter w = add_parameter(Model(context), "w", {1, 2});
  const auto running = [&](const Passes& passes, bool backward = true) {
    Graph graph(context, {.passes = passes});
    const Expr loss = sum(exp(graph.parameter(w)));
    const std::string text = backward ? backward_plan_to_text(loss) : plan_to_text(loss);
    CHECK(graph.statistics().kernels_run == 0);
    unsigned bits = 0, bit = 1;
    for (const char* pass :
         {"eliminate_common_reductions", "elide_copies", "split_programs", "fuse_programs",
          "duplicate_producers", "rematerialize", "merge_siblings", "fuse_epilogues"}) {
      if (has(text, std::string("== ") + pass)) bits |= bit;
      bit *= 2;
    }
    return bits;
  };
  for (unsigned bits = 0; bits < 256; ++bits) CHECK(running(parts_of_fusion(bits)) == bits);
  CHECK(running({.fusion = false}) == 0);
  CHECK(running({.placement = false}) == 0b11001111);
  CHECK(running({}, false) == 0b11001111);
  Passes passes = Passes::none();
  CHECK(running(passes) == 0);
  passes.fusion = passes.placement = true;
  CHECK(running(passes) == 0b11111111);
}

TEST_CASE("with its switch off, a reduction stays out of the programs") {
  const Context context = context_on("cpu");
  const Parameter w = Model(context).add("w", {512, 256}, init::constant(1));
  for (const bool fuses : {false, true}) {
    Graph graph(context, {.passes = {.reduction_fusion = fuses}});
    const std::string text = plan_to_text(sum(exp(graph.parameter(w)), 1));
    CHECK(has(text, "row_sum(exp(") == fuses);
    CHECK(has(text, "== postpone_small_steps") == fuses);
  }
}

TEST_CASE("a user's names are shown as text, whatever they hold") {
  const Context context = context_on("cpu");
  const Parameter w = add_parameter(Model(context), "größe {0} \"%s\"", {1, 2});
  const CustomOp odd = elementwise_op(
      {.name = "two\nlines {}", .value = [](const std::vector<Real>& x) { return x[0] * x[0]; }});
  Graph graph(context);
  const std::string text = plan_to_text(odd(graph.parameter(w)));
  CHECK(has(text, R"(v0: f32 [2] = parameter "größe {0} \"%s\"")"));
  CHECK(has(text, R"(v1: f32 [2] = two\nlines {}(v0))"));
  CHECK_FALSE(has(text, "\nlines"));
}

TEST_CASE("a recurrence is shown as a loop, with its long lists cut short") {
  const Context context = context_on("cpu");
  const Parameter w = Model(context).add("w", {2, 2}, init::constant(1));
  Graph graph(context);
  const auto step = [&](const Expr& h) { return tanh(matmul(graph.parameter(w), h)); };
  Expr h = graph.input({2}, {1, 2});
  for (int i = 0; i < 100; ++i) h = step(h);
  const std::string text = backward_plan_to_text(sum(h));
  CHECK(has(text, "\nloop of "));
  CHECK(has(text, " more)"));
  CHECK_ERROR(backward_plan_to_text(h), "plan_to_text: needs one floating element");
}

TEST_CASE("a value that has been read is shown as stored") {
  Graph graph(context_on("cpu"));
  const Expr y = exp(graph.input({2}, {0, 0}));
  check_values(y, {1, 1});
  const std::string text = plan_to_text(y * 3);
  CHECK(has(text, "f32 [2] = stored"));
  CHECK(has(text, "f32 [] = number"));
  CHECK_FALSE(has(text, "exp("));
}

namespace {

std::string stages_of_small_model() {
#line 1 "model.cc"
  const Context context({.device = "cpu"});
  const Model model(context);
  const Parameter w = model.add("w", {3, 4}, init::normal());
  const Parameter b = model.add("b", {4}, init::normal());
  Graph graph(context);
  const auto loss_of = [&](const Expr& x) {
    const Expr product = matmul(x, graph.parameter(w));
    return sum(relu(product + graph.parameter(b)));
  };
  const Expr first = loss_of(graph.input({3}, {1, 2, 3}));
  const Expr second = loss_of(graph.input({3}, {4, 5, 6}));
  std::string text = backward_plan_to_text(first + second);
  return text;
}

}  // namespace
}  // namespace ebb::test
