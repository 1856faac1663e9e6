// Fusing reductions into programs, on graphs of a few steps.
#include "tests/framework/passes/builder.h"
#include "tests/framework/simulated_gpu.h"

namespace ebb::test {
namespace {

void fuse_reductions(LoweredGraph& lowered) {
  fuse_programs(lowered, context_on("simulated").devices());
}

}  // namespace

TEST_CASE("a row's sum is read back in the same program, through a reshape") {
  Builder g;
  const View b0 = g.external({2, 3, 4}), t1 = g.temporary({2, 3, 4}), t2 = g.temporary({6, 1});
  const View rows = *try_reshape(t1, {6, 4}), t3 = g.temporary({6, 1});
  g.program(t1, formula::exponential, b0);
  g.sum(t2, rows, 1);
  g.program(t3, formula::sine, t2);
  g.program(g.result({6, 4}), formula::times, rows, t3);
  SUBCASE("if the device takes that") {
    CHECK(g.after(fuse_reductions) == R"(
r4: f32 [2, 3, 4] = multiply(s0, sin(row_sum(s0))) where s0 = exp(b0)
)");
  }
  SUBCASE("and else not") { CHECK_FALSE(g.is_changed_by(fuse_plainly)); }
}

TEST_CASE("sums along the rows and down the columns of one value are one program") {
  Builder g;
  const View b0 = g.external({3, 4}), t1 = g.temporary({1, 4}), t2 = g.temporary({3, 1});
  g.sum(t1, b0, 0);
  g.program(g.result({1, 4}), formula::sine, t1);
  g.sum(t2, b0, 1);
  g.program(g.result({3, 4}), formula::times, b0, t2);
  CHECK(g.after(postpone_small_steps) == R"(
t1: f32 [1, 4] = reduction(b0 [3, 4])
t2: f32 [3, 1] = reduction(b0 [3, 4])
r4: f32 [3, 4] = multiply(b0, t2{1, 0})
r3: f32 [1, 4] = sin(t1)
)");
  CHECK(g.after(fuse_reductions) == R"(
t1{0, 1}: f32 [3, 4], r4: f32 [3, 4] = column_sum(b0), multiply(b0, row_sum(b0))
r3: f32 [1, 4] = sin(t1)
)");
}

TEST_CASE("a column's sum, or a row's that is read across the rows, ends its program") {
  Builder g;
  const View b0 = g.external({4, 4}), t1 = g.temporary({4});
  SUBCASE("a column's") { g.sum(*try_reshape(t1, {1, 4}), b0, 0); }
  SUBCASE("a row's") { g.sum(*try_reshape(t1, {4, 1}), b0, 1); }
  g.program(g.result({4, 4}), formula::times, b0, t1);
  CHECK_FALSE(g.is_changed_by(fuse_reductions));
}

}  // namespace ebb::test
