// The passes that save memory, each alone on a graph of a few steps.
#include "tests/framework/passes/builder.h"

namespace ebb::test {
namespace {

std::string placed(const Builder& g, bool reuse, bool for_overlap = false) {
  const Placement placement = place(g, 1, reuse, for_overlap);
  verify(g, placement);
  return '\n' + Printer{g}.placement(placement);
}

void duplicate_on_cpu(LoweredGraph& lowered) {
  duplicate_producers(lowered, Context({.device = "cpu"}).devices());
}

}  // namespace

TEST_CASE("a value that is stored only for a later program is computed from what that reads") {
  Builder g;
  const Shape shape{512, 256};
  const View b0 = g.external(shape), b1 = g.external({256}), t2 = g.temporary(shape);
  const View t3 = g.temporary(shape), t4 = g.temporary(shape);
  g.program(t2, formula::times, b0, b1);
  g.program(t3, formula::relu, t2);
  g.softmax(t4, t3);
  const auto half = [](const View& view) { return narrow(view, 1, 128, 128); };
  g.program(
      g.result({512, 128}), [](Scalar a, Scalar b, Scalar c) { return a * b + c; }, half(t4),
      half(t2), half(b0));
  fuse_programs(g);
  CHECK(g.after(duplicate_on_cpu) == R"(
t3: f32 [512, 256] = maximum(multiply(b0, b1{0, 1}), 0)
t4: f32 [512, 256] = softmax(t3 [512, 256])
r5: f32 [512, 128] = add(multiply(t4+128{256, 1}, multiply(b0+128{256, 1}, b1+128{0, 1})), b0+128{256, 1})
)");
}

TEST_CASE("each reader of a large sum with a bias gets its own copy of that sum") {
  Builder g;
  const Shape shape{512, 128};
  const View b0 = g.external(shape), b1 = g.external({128}), t2 = g.temporary(shape);
  g.program(t2, formula::plus, b0, b1);
  g.program(g.result(shape), formula::sine, t2);
  SUBCASE("if all are programs") {
    g.program(g.result(shape), formula::times, t2, t2);
    CHECK(g.after(duplicate_on_cpu) == R"(
r3: f32 [512, 128] = sin(add(b0, b1{0, 1}))
r4: f32 [512, 128] = multiply(s0, s0) where s0 = add(b0, b1{0, 1})
)");
  }
  SUBCASE("but not if a call needs it in memory") {
    g.softmax(g.result(shape), t2);
    CHECK_FALSE(g.is_changed_by(duplicate_on_cpu));
  }
}

TEST_CASE("a producer is not duplicated if it is small, costly or reads much") {
  Builder g;
  View value;
  SUBCASE("small") {
    g.program(value = g.temporary({511, 128}), formula::plus, g.external({511, 128}),
              g.external({128}));
  }
  SUBCASE("costly") {
    g.program(value = g.temporary({512, 128}), formula::exponential, g.external({512, 128}));
  }
  SUBCASE("two large inputs") {
    g.program(value = g.temporary({512, 128}), formula::plus, g.external({512, 128}),
              g.external({512, 128}));
  }
  for (int i = 0; i < 2; ++i) g.program(g.result(value.shape), formula::sine, value);
  CHECK_FALSE(g.is_changed_by(duplicate_on_cpu));
}

TEST_CASE("a cheap value that waits through the peak is computed again before its next reader") {
  const auto build = [](const auto& cheap, bool keeps_its_input) {
    Builder g;
    const Shape shape{4096, 2048};  // 32 MB
    const View b0 = g.external(shape), t1 = g.temporary(shape), t2 = g.temporary(shape);
    const View t3 = g.temporary(shape), t4 = g.temporary(shape);
    g.softmax(t1, b0);
    g.program(t2, cheap, t1);
    g.softmax(t3, t2);
    g.softmax(t4, t3);
    g.program(
        g.result(shape), [](Scalar a, Scalar b, Scalar c) { return select(a, b, c); }, t2, t4,
        keeps_its_input ? t1 : b0);
    return g;
  };
  CHECK(build(formula::relu, true).after(rematerialize) == R"(
t1: f32 [4096, 2048] = softmax(b0 [4096, 2048])
t2: f32 [4096, 2048] = maximum(t1, 0)
t3: f32 [4096, 2048] = softmax(t2 [4096, 2048])
t4: f32 [4096, 2048] = softmax(t3 [4096, 2048])
t6: f32 [4096, 2048] = maximum(t1, 0)
r5: f32 [4096, 2048] = select(t6, t4, t1)
)");
  CHECK_FALSE(build(formula::exponential, true).is_changed_by(rematerialize));
  // Keeping t1 for it would cost what dropping t2 saves.
  CHECK_FALSE(build(formula::relu, false).is_changed_by(rematerialize));
}

TEST_CASE("a call's result takes the memory of a value that died before it") {
  Builder g;
  View x = g.external({4, 5});
  for (int i = 0; i < 4; ++i) {
    const View y = i < 3 ? g.temporary({4, 5}) : g.result({4, 5});
    g.softmax(y, std::exchange(x, y));
  }
  CHECK(placed(g, true) == R"(
device 0: a frame of 256 bytes, and 128 for results
  t1: 80 bytes at 0
  t2: 80 bytes at 128
  t3: 80 bytes at 0
  r4: 80 bytes at 0
)");
  CHECK(placed(g, false).starts_with("\ndevice 0: a frame of 384 bytes"));
}

TEST_CASE("a program works in place only on an input that it reads last, and in order") {
  const auto frame = [](bool transposes, bool is_read_again) {
    Builder g;
    const View b0 = g.external({4, 4}), t1 = g.temporary({4, 4}), t2 = g.temporary({4, 4});
    g.softmax(t1, b0);
    g.program(t2, formula::sine, transposes ? swap_axes(t1, 0, 1) : t1);
    g.product(g.result({4, 4}), t2, is_read_again ? t1 : b0);
    const Placement placement = place(g, 1, true, false);
    verify(g, placement);
    return placement.devices[0].frame;
  };
  CHECK(frame(false, false) == 64);
  CHECK(frame(true, false) == 128);
  CHECK(frame(false, true) == 128);
}

TEST_CASE("where kernels may overlap, a small value does not take a large one's memory") {
  Builder g;
  const View b0 = g.external({16, 16}), t1 = g.temporary({16, 16});
  const View t2 = g.temporary({1, 16}), t3 = g.temporary({1, 16});
  g.softmax(t1, b0);
  g.call(Reduction{Reduction::Kind::sum, DType::f32, 1, 16, 16}, {t1}, {t2});
  g.softmax(t3, t2);
  g.softmax(g.result({1, 16}), t3);
  CHECK(placed(g, true).find("t3: 64 bytes at 0\n") != std::string::npos);
  CHECK(placed(g, true, true).find("t3: 64 bytes at 1088\n") != std::string::npos);
}

}  // namespace ebb::test
