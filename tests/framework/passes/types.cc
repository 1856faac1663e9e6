// The casts that legalize() puts around calls, on graphs of a few steps.
#include "tests/framework/passes/builder.h"
#include "tests/framework/simulated_gpu.h"

namespace ebb::test {
namespace {

/// A graph of bf16 values on the simulated GPU, which offers nothing at first.
struct NarrowGraph : Builder {
  View given(const Shape& shape) { return buffer(Storage::Kind::external, shape, DType::bf16); }
  View made(const Shape& shape) { return buffer(Storage::Kind::temporary, shape, DType::bf16); }
  View kept(const Shape& shape) { return buffer(Storage::Kind::result, shape, DType::bf16); }

  /// Products in 16 bits.
  void offer() {
    auto& gpu = static_cast<SimulatedGpu&>(state_of(context.device()).backend());
    gpu.multiplies_in_16_bits = true;
    gpu.run_optional = [](const Primitive&, void* const*) {};
  }
  /// Each step stands for an op of its own.
  void separate_ops() {
    for (std::uint32_t i = 0; i < steps.size(); ++i) steps[i].node = i;
  }
  std::string legalized() {
    return after([&](LoweredGraph& lowered) { legalize(lowered, context.devices()); });
  }

  Context context = context_on("simulated");
};

TEST_CASE("a call is widened only if its device does not offer its type") {
  NarrowGraph g;
  const View x = g.given({3, 2}), w = g.given({2, 2}), t2 = g.made({3, 2}), y = g.kept({3, 2});
  g.product(t2, x, w);
  g.call(Scan{DType::bf16, false, 3, 2, 1}, {t2}, {y});
  g.separate_ops();
  SUBCASE("it offers neither") {
    CHECK(g.legalized() == R"(
t4: f32 [6] = b0
t5: f32 [4] = b1
t6: f32 [3, 2] = product(t4 [3, 2], t5 [2, 2])
t2: bf16 [3, 2] = t6
t7: f32 [3, 2] = t2
t8: f32 [3, 2] = scan(t7 [3, 2])
r3: bf16 [3, 2] = t8
)");
  }
  SUBCASE("it offers the product") {
    g.offer();
    CHECK(g.legalized() == R"(
t2: bf16 [3, 2] = product(b0 [3, 2], b1 [2, 2])
t4: f32 [3, 2] = t2
t5: f32 [3, 2] = scan(t4 [3, 2])
r3: bf16 [3, 2] = t5
)");
  }
}

TEST_CASE("a product takes in a residual and a relu") {
  NarrowGraph g;
  const View x = g.given({3, 2}), w = g.given({2, 2}), t2 = g.made({3, 2}), t3 = g.made({3, 2});
  g.product(t2, x, w);
  g.program(t3, formula::plus, x, t2);
  g.program(g.kept({3, 2}), formula::relu, t3);
  g.legal_on = g.context.devices();
  g.offer();
  SUBCASE("with no other reader") {
    CHECK(g.after(fuse_epilogues) == R"(
r4: bf16 [3, 2] = product with relu(b0 [3, 2], b1 [2, 2], b0 [3, 2])
)");
  }
  SUBCASE("but not if the plain product is read too") {
    g.program(g.kept({3, 2}), formula::sine, t2);
    CHECK_FALSE(g.is_changed_by(fuse_epilogues));
  }
}

TEST_CASE("calls share one cast of a value, transposed or not, and it fuses with the value") {
  NarrowGraph g;
  const View x = g.given({2, 2}), t1 = g.made({2, 2}), y = g.kept({2, 2});
  g.program(t1, formula::sine, x);
  g.call(Product{DType::bf16, 1, 2, 2, 2, {false, 2}, {true, 2}, {false, 2}},
         {t1, swap_axes(t1, 0, 1)}, {y});
  g.legalized();
  CHECK(g.after(fuse_plainly) == R"(
t3: f32 [2, 2] = round_bf16(sin(b0))
t4: f32 [2, 2] = product(t3 [2, 2], t3{1, 2} [2, 2])
r2: bf16 [2, 2] = t4
)");
}

TEST_CASE("a call shares the cast that a later op asks for") {
  NarrowGraph g;
  const View x = g.given({4}), y = g.result({4}), t2 = g.temporary({4}), z = g.result({4});
  g.softmax(y, x);
  g.copy(t2, x);
  g.softmax(z, t2);
  CHECK(g.legalized() == R"(
t2: f32 [4] = b0
r1: f32 [4] = softmax(t2 [4])
r3: f32 [4] = softmax(t2 [4])
)");
}

TEST_CASE("of a larger buffer only the part that a product reads is cast, and it becomes dense") {
  NarrowGraph g;
  const View x = narrow(g.given({1, 3, 8}), 2, 4, 2), w = g.given({1, 2, 2});
  const Product product{DType::bf16, 1, 3, 2, 2, {false, 8}, {false, 2}, {false, 2}};
  g.call(product, {x, w}, {g.kept({3, 2})});
  CHECK(g.legalized() == R"(
t3: f32 [1, 3, 2] = b0+4{0, 8, 1}
t4: f32 [4] = b1
t5: f32 [3, 2] = product(t3 [1, 3, 2], t4 [1, 2, 2])
r2: bf16 [3, 2] = t5
)");
  CHECK(std::get<Product>(g.primitives[0]).a.pitch == 2);
}

TEST_CASE("a widened product is rounded before another op reads it, but not within its own") {
  NarrowGraph g;
  const View x = g.given({2, 2}), bias = g.given({2}), t2 = g.made({2, 2});
  g.product(t2, x, x);
  g.program(g.kept({2, 2}), formula::plus, t2, bias);
  SUBCASE("one op") {
    CHECK(g.legalized().ends_with("t4 [2, 2])\nr3: bf16 [2, 2] = add(t5, b1{0, 1})\n"));
  }
  SUBCASE("two") {
    g.separate_ops();
    CHECK(g.legalized().ends_with("t2: bf16 [2, 2] = t5\nr3: bf16 [2, 2] = add(t2, b1{0, 1})\n"));
  }
}

TEST_CASE("only the calls in a loop are widened for it, and its weights are cast before it") {
  NarrowGraph g;
  const View x = g.given({3, 2}), w = g.given({2, 2}), start = g.given({2});
  const View t3 = g.made({3, 2}), t4 = g.made({3, 2}), t5 = g.made({3, 2}), h = g.kept({3, 2});
  const View earlier = g.table({start, row_of(h, 0), row_of(h, 1)});
  g.copy(t3, earlier);
  g.product(t4, x, w);
  g.product(t5, t3, w);
  g.program(h, formula::plus, t4, t5);
  g.loops.push_back({{{0, 1}, {1, 1}, {2, 1}}, {earlier.buffer}, {h.buffer}});
  g.separate_ops();
  g.offer();
  form_loops(g, true);
  g.legalized();
  CHECK(g.after(fuse_plainly) == R"(
t4: bf16 [3, 2] = product(b0 [3, 2], b1 [2, 2])
t9: f32 [4] = b1
loop of 3 levels:
  t8: f32 [3, 2] = rows(b2, r6, r6+2)
  t10: f32 [3, 2] = product(t8 [3, 2], t9 [2, 2])
  r6: bf16 [3, 2] = add(t4, round_bf16(t10))
)");
}

TEST_CASE("without narrow kernels, a call is widened though its device offers its type") {
  NarrowGraph g;
  const View x = g.given({2, 2});
  g.product(g.kept({2, 2}), x, x);
  g.offer();
  CHECK(g.after([&](LoweredGraph& lowered) { legalize(lowered, g.context.devices(), false); }) ==
        R"(
t2: f32 [4] = b0
t3: f32 [2, 2] = product(t2 [2, 2], t2 [2, 2])
r1: bf16 [2, 2] = t3
)");
}

TEST_CASE("the verifier finds a call that its device does not run") {
  NarrowGraph g;
  const View x = g.given({2, 2});
  g.product(g.kept({2, 2}), x, x);
  g.legalized();
  SUBCASE("in its type") { std::get<Product>(g.primitives[0]).dtype = DType::bf16; }
  SUBCASE("on its operands") { g.operands[0].view = x; }
  CHECK_THROWS_WITH(verify(g, "x"), doctest::Contains("is a call that its device does not run"));
}

TEST_CASE("a call with several results stays in place when one is written to its copy's target") {
  Builder g;
  const View x = g.external({2, 4}), gradient = g.external({2});
  const View t2 = g.temporary({2}), t3 = g.temporary({2});
  g.call(Attention{}, {x}, {t2, t3});
  g.program(g.result({2}), formula::sine, t2);
  g.copy(gradient, t3);
  CHECK(g.after(elide_copies) == R"(
t2: f32 [2], b1: f32 [2] = attention(b0 [2, 4])
r4: f32 [2] = sin(t2)
)");
}

}  // namespace
}  // namespace ebb::test
