// The passes that lead to fewer kernels, each alone on a graph of a few steps.
#include "tests/framework/passes/builder.h"

namespace ebb::test {

TEST_CASE("a large reduction that equals an earlier one becomes a copy of it") {
  const auto build = [](std::int64_t rows) {
    Builder g;
    const View b0 = g.external({rows, 128}), b1 = g.external({rows, 128});
    const Reduction sum{Reduction::Kind::sum, DType::f32, 1, rows, 128};
    g.call(sum, {b0}, {g.result({128})});
    g.call(Reduction{Reduction::Kind::max, DType::f32, 1, rows, 128}, {b0}, {g.result({128})});
    g.call(sum, {b1}, {g.result({128})});
    g.call(sum, {b0}, {g.result({128})});
    return g;
  };
  CHECK(build(512).after(eliminate_common_reductions) == R"(
r2: f32 [128] = reduction(b0 [512, 128])
r3: f32 [128] = reduction(b0 [512, 128])
r4: f32 [128] = reduction(b1 [512, 128])
r5: f32 [128] = r2
)");
  CHECK_FALSE(build(511).is_changed_by(eliminate_common_reductions));
}

TEST_CASE("products write and add straight into a gradient, in the order of its terms") {
  Builder g;
  const View b0 = g.external({2, 2}), b1 = g.external({2, 2}), b2 = g.external({2, 2});
  const View t3 = g.temporary({2, 2}), t4 = g.temporary({2, 2});
  g.product(t3, b0, b1);
  g.product(t4, b1, b0);
  g.copy(b2, t4);
  g.program(b2, formula::plus, b2, t3);
  CHECK(g.after(elide_copies) == R"(
b2: f32 [2, 2] = product(b1 [2, 2], b0 [2, 2])
b2: f32 [2, 2] += product(b0 [2, 2], b1 [2, 2])
)");
}

TEST_CASE("a copy stays if the call cannot do its work") {
  Builder g;
  const View b0 = g.external({2, 2}), b1 = g.external({2, 2}), t2 = g.temporary({2, 2});
  g.softmax(t2, b0);
  SUBCASE("it transposes") { g.copy(b1, swap_axes(t2, 0, 1)); }
  SUBCASE("it converts") { g.copy(g.buffer(Storage::Kind::result, {2, 2}, DType::bf16), t2); }
  SUBCASE("it adds, as a softmax cannot") { g.program(b1, formula::plus, b1, t2); }
  SUBCASE("it is not the only reader") {
    g.copy(b1, t2);
    g.softmax(g.result({2, 2}), t2);
  }
  CHECK_FALSE(g.is_changed_by(elide_copies));
}

TEST_CASE("the pieces of a large value that is only copied are written to the copy") {
  Builder g;
  const View b0 = g.external({256, 32}), t1 = g.temporary({256, 64}), r2 = g.result({128, 256});
  g.program(narrow(t1, 1, 0, 32), formula::relu, b0);
  g.program(narrow(t1, 1, 32, 32), formula::sine, b0);
  g.copy(narrow(r2, 0, 64, 64), swap_axes(t1, 0, 1));
  g.copy(narrow(r2, 0, 0, 64),
         narrow(broadcast(row_of(swap_axes(b0, 0, 1), 0), {64, 256}), 0, 0, 64));
  SUBCASE("with no other reader") {
    CHECK(g.after(elide_copies) == R"(
r2+16384{1, 256}: f32 [256, 32] = maximum(b0, 0)
r2+24576{1, 256}: f32 [256, 32] = sin(b0)
r2: f32 [64, 256] = b0{0, 32}
)");
  }
  SUBCASE("with one") {
    g.softmax(g.result({256, 64}), t1);
    CHECK_FALSE(g.is_changed_by(elide_copies));
  }
}

TEST_CASE("each piece of a chain of concatenations is written to the last") {
  Builder g;
  const View b0 = g.external({1 << 14}), t1 = g.temporary({2 << 14}), t2 = g.temporary({3 << 14});
  const View r3 = g.result({4 << 14});
  const auto piece = [](const View& of, int first, int count) {
    return narrow(of, 0, first << 14, count << 14);
  };
  g.program(piece(t1, 0, 1), formula::relu, b0);
  g.program(piece(t1, 1, 1), formula::sine, b0);
  g.copy(piece(t2, 0, 1), b0);
  g.copy(piece(t2, 1, 2), t1);
  g.copy(piece(r3, 0, 3), t2);
  g.program(piece(r3, 3, 1), formula::exponential, b0);
  CHECK(g.after(elide_copies) == R"(
r3+16384: f32 [16384] = maximum(b0, 0)
r3+32768: f32 [16384] = sin(b0)
r3: f32 [16384] = b0
r3+49152: f32 [16384] = exp(b0)
)");
}

TEST_CASE("large programs that read one value become one, unless a step between feeds the later") {
  Builder g;
  const Shape shape{512, 512};
  const View b0 = g.external(shape), t1 = g.temporary(shape), t2 = g.temporary(shape),
             t3 = g.temporary(shape);
  g.program(t1, formula::relu, b0);
  g.softmax(t2, t1);
  SUBCASE("it is free") {
    g.program(t3, formula::sine, b0);
    g.product(g.result(shape), t2, t3);
    CHECK(g.after(merge_siblings) == R"(
t1: f32 [512, 512], t3: f32 [512, 512] = maximum(b0, 0), sin(b0)
t2: f32 [512, 512] = softmax(t1 [512, 512])
r4: f32 [512, 512] = product(t2 [512, 512], t3 [512, 512])
)");
  }
  SUBCASE("it is fed") {
    g.program(t3, formula::times, b0, t2);
    g.softmax(g.result(shape), t3);
    CHECK_FALSE(g.is_changed_by(merge_siblings));
  }
}

TEST_CASE("a program is cut into the slices that other programs read") {
  Builder g;
  const View b0 = g.external({2, 8}), t1 = g.temporary({2, 8});
  g.program(t1, formula::relu, b0);
  g.program(g.result({2, 4}), formula::sine, narrow(t1, 1, 0, 4));
  const View r3 = g.result({2, 4});
  SUBCASE("equal slices") {
    g.program(r3, formula::exponential, narrow(t1, 1, 4, 4));
    CHECK(g.after(split_programs) == R"(
t5: f32 [2, 4] = maximum(b0+4{8, 1}, 0)
t4: f32 [2, 4] = maximum(b0{8, 1}, 0)
r2: f32 [2, 4] = sin(t4)
r3: f32 [2, 4] = exp(t5)
)");
  }
  SUBCASE("but not slices that overlap") {
    g.program(r3, formula::exponential, narrow(t1, 1, 2, 4));
    CHECK_FALSE(g.is_changed_by(split_programs));
  }
  SUBCASE("nor for a call") {
    g.product(r3, g.external({2, 2}), narrow(t1, 1, 4, 4));
    CHECK_FALSE(g.is_changed_by(split_programs));
  }
}

TEST_CASE("a chain of programs becomes one, which stores only what is read later") {
  Builder g;
  const View b0 = g.external({2, 3}), b1 = g.external({3});
  const View t2 = g.temporary({2, 3}), t3 = g.temporary({2, 3}), t4 = g.temporary({2, 3});
  g.program(t2, formula::plus, b0, b1);
  g.program(t3, formula::relu, t2);
  g.program(t4, formula::times, t2, t3);
  g.softmax(g.result({2, 3}), t4);
  g.softmax(g.result({2, 3}), t3);
  CHECK(g.after(fuse_plainly) == R"(
t3: f32 [2, 3], t4: f32 [2, 3] = s1, multiply(s0, s1) where s0 = add(b0, b1{0, 1}), s1 = maximum(s0, 0)
r5: f32 [2, 3] = softmax(t4 [2, 3])
r6: f32 [2, 3] = softmax(t3 [2, 3])
)");
}

TEST_CASE("programs do not fuse if one reads other elements than the last wrote") {
  Builder g;
  const View b0 = g.external({2, 2}), t1 = g.temporary({2, 2});
  g.program(t1, formula::exponential, b0);
  g.program(g.result({2, 2}), formula::plus, t1, swap_axes(t1, 0, 1));
  CHECK_FALSE(g.is_changed_by(fuse_plainly));
}

TEST_CASE("programs fuse through a transpose and a reshape") {
  Builder g;
  const View b0 = g.external({2, 3}), t1 = g.temporary({2, 3, 4});
  g.program(t1, formula::exponential, *try_reshape(b0, {2, 3, 1}));
  g.program(g.result({4, 6}), formula::sine, swap_axes(*try_reshape(t1, {6, 4}), 0, 1));
  CHECK(g.after(fuse_plainly) == "\nr2: f32 [4, 2, 3] = sin(exp(b0{0, 3, 1}))\n");
}

TEST_CASE("a 16-bit value that fusion no longer stores is still rounded") {
  Builder g;
  const View b0 = g.external({4}), t1 = g.buffer(Storage::Kind::temporary, {4}, DType::bf16);
  g.program(t1, formula::exponential, b0);
  g.program(g.result({4}), formula::sine, t1);
  CHECK(g.after(fuse_plainly) == "\nr2: f32 [4] = sin(round_bf16(exp(b0)))\n");
}

TEST_CASE("unrelated programs merge only if they are small") {
  const auto build = [](std::int64_t size) {
    Builder g;
    const View b0 = g.external({size}), b1 = g.external({2, size / 2});
    g.program(g.result(b0.shape), formula::exponential, b0);
    g.program(g.result(b1.shape), formula::sine, b1);
    return g;
  };
  CHECK(build(6).after(fuse_plainly) == "\nr2: f32 [6], r3: f32 [6] = exp(b0), sin(b1)\n");
  CHECK_FALSE(build(1 << 16).is_changed_by(fuse_plainly));
}

TEST_CASE("a chain that is too long for one program becomes as few as will hold it") {
  Builder g;
  View x = g.external({4});
  for (int i = 0; i < 200; ++i) {
    const View y = i < 199 ? g.temporary({4}) : g.result({4});
    g.program(y, formula::sine, std::exchange(x, y));
  }
  g.after(fuse_plainly);
  CHECK(g.steps.size() == 2);
  CHECK(std::ranges::count(g.code, Opcode::sin, &Instruction::opcode) == 200);
}

}  // namespace ebb::test
