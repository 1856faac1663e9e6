// Forming the loop of a recurrence, on a graph of a few steps.
#include "tests/framework/passes/builder.h"

namespace ebb::test {
namespace {

/// h[i] = sin(h[i - 1] + relu(x[i] w)) for three rows, and the softmax of each h[i - 1].
Builder recurrence() {
  Builder g;
  const View x = g.external({3, 2}), w = g.external({2, 2}), start = g.external({2});
  const View t3 = g.temporary({3, 2}), t4 = g.temporary({3, 2}), t5 = g.temporary({3, 2});
  const View r6 = g.result({3, 2}), h = g.result({3, 2});
  const View earlier = g.table({start, row_of(h, 0), row_of(h, 1)});
  g.copy(t3, earlier);
  g.product(t4, x, w);
  g.program(t5, formula::relu, t4);
  g.softmax(r6, t3);
  g.program(
      h, [](Scalar a, Scalar b) { return sin(a + b); }, t3, t5);
  g.loops.push_back({{{0, 1}, {1, 1}, {2, 1}}, {earlier.buffer}, {h.buffer}});
  return g;
}

void form_unfused(LoweredGraph& lowered) { form_loops(lowered, false); }

}  // namespace

TEST_CASE("a loop holds only the steps on its cycle, and the others move before or after it") {
  Builder g = recurrence();
  CHECK(g.after(form_unfused) == R"(
t4: f32 [3, 2] = product(b0 [3, 2], b1 [2, 2])
t5: f32 [3, 2] = maximum(t4, 0)
loop of 3 levels:
  t3: f32 [3, 2] = rows(b2, r7, r7+2)
  r7: f32 [3, 2] = sin(add(t3, t5))
r6: f32 [3, 2] = softmax(t3 [3, 2])
)");
  CHECK(can_run_loops(g));
}

TEST_CASE("a program that only feeds a loop stays in it, to fuse there") {
  Builder g = recurrence();
  g.after([](LoweredGraph& lowered) { form_loops(lowered, true); });
  CHECK(g.after(fuse_plainly) == R"(
t4: f32 [3, 2] = product(b0 [3, 2], b1 [2, 2])
loop of 3 levels:
  t3: f32 [3, 2], r7: f32 [3, 2] = rows(b2, r7, r7+2), sin(add(rows(b2, r7, r7+2), maximum(t4, 0)))
r6: f32 [3, 2] = softmax(t3 [3, 2])
)");
}

TEST_CASE("a loop cannot run with a primitive that is no statement of one") {
  Builder g;
  const View start = g.external({2}), t1 = g.temporary({2, 2}), h = g.result({2, 2});
  const View earlier = g.table({start, row_of(h, 0)});
  g.copy(t1, earlier);
  g.call(Scan{DType::f32, false, 2, 2, 1}, {t1}, {h});
  g.loops.push_back({{{0, 1}, {1, 1}}, {earlier.buffer}, {h.buffer}});
  g.after(form_unfused);
  CHECK_FALSE(can_run_loops(g));
}

TEST_CASE("the verifier finds a step that has left its loop") {
  Builder g = recurrence();
  g.after(form_unfused);
  SUBCASE("the reader of earlier levels") {
    g.steps[2].loop = 0;
    CHECK_THROWS_WITH(
        verify(g, "x"),
        doctest::Contains("step 2 (t3: f32 [3, 2] = rows(b2, r7, r7+2)) reads r7 before"));
  }
  SUBCASE("their writer") {
    g.steps[3].loop = 0;
    CHECK_THROWS_WITH(verify(g, "x"), doctest::Contains("reads r7 before"));
  }
  SUBCASE("one in the middle") {
    g.steps[0].loop = 1;
    CHECK_THROWS_WITH(verify(g, "x"), doctest::Contains("is apart from the rest of its loop"));
  }
}

TEST_CASE("nothing that a loop uses shares memory with what it writes") {
  Builder g = recurrence();
  g.after([](LoweredGraph& lowered) { form_loops(lowered, true); });
  // t4 is last read by the step that writes t5, which could work in place outside a loop.
  Placement placement = place(g, 1, true, false);
  verify(g, placement);
  CHECK(placement.devices[0].frame == 4 * 64);
  placement.offsets[5] = placement.offsets[4];
  CHECK_THROWS_WITH(verify(g, placement),
                    doctest::Contains("uses t4 after t5 has taken its memory"));
}

}  // namespace ebb::test
