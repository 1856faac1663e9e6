// The verifier finds faults that are planted in a sound graph, and the planner runs it.
#include "framework/ir/lowering.h"
#include "tests/framework/expectations.h"
#include "tests/framework/passes/builder.h"

namespace ebb::test {
namespace {

struct SoundGraph : Builder {
  SoundGraph() {
    softmax(t2, b0);
    program(t3, formula::plus, t2, b0);
    copy(t4, table({row_of(t3, 1), row_of(b0, 0)}));
    copy(b1, t4);
    program(b1, formula::plus, b1, t3);
    softmax(r5, t4);
    placement = place(*this, 1, false, false);
    verify(*this, placement);
  }
  View& operand(std::size_t step, std::size_t i) {
    return operands[steps[step].first_operand + i].view;
  }
  void finds(const char* fault) const { CHECK_ERROR(verify(*this, "a pass"), fault); }
  void finds_misplaced(const char* fault) const { CHECK_ERROR(verify(*this, placement), fault); }

  View b0 = external({2, 4}), b1 = external({2, 4});
  View t2 = temporary({2, 4}), t3 = temporary({2, 4}), t4 = temporary({2, 4}), r5 = result({2, 4});
  Placement placement;
};

}  // namespace

TEST_CASE_FIXTURE(SoundGraph, "the verifier names the pass and the step") {
  std::swap(steps[0], steps[1]);
  finds(
      "a bug in Ebb's planner: after a pass, step 0 (t3: f32 [2, 4] = add(t2, b0)) reads t2 before "
      "all of it is written");
}

TEST_CASE("the verifier finds each planted fault") {
  using Plant = void (*)(SoundGraph&);
  const std::initializer_list<std::pair<const char*, Plant>> faults{
      {"reads t3 before", [](auto& g) { std::swap(g.steps[1], g.steps[2]); }},
      {"reads t2 before", [](auto& g) { g.operand(0, 1) = row_of(g.t2, 0); }},
      {"writes elements of t2 a second time", [](auto& g) { g.steps[1] = g.steps[0]; }},
      {"writes elements of t3 a second time", [](auto& g) { g.operand(1, 2).stride(0) = 0; }},
      {"writes elements of b1 a second time", [](auto& g) { std::swap(g.steps[3], g.steps[4]); }},
      {"writes b1, which may only be read", [](auto& g) { g.buffers[1].is_parameter = true; }},
      {"the plan does not write all of its result r5", [](auto& g) { g.steps.pop_back(); }},
      {"reaches outside b0", [](auto& g) { g.operand(0, 0).offset = 1; }},
      {"reaches outside t3", [](auto& g) { g.rows[0].byte_offset += 4; }},
      {"reads t2, which is not among the targets of table6", [](auto& g) { g.rows[0].buffer = 2; }},
      {"wrong number of rows in table6", [](auto& g) { g.buffers[6].bytes /= 2; }},
      {"uses t2, which is on another device", [](auto& g) { g.buffers[2].device = 1; }},
      {"needs the elements of table6 in memory",
       [](auto& g) { g.operand(5, 0) = g.operand(2, 0); }},
      {"operands of different shapes", [](auto& g) { g.operand(1, 1) = row_of(g.b0, 0); }},
      {"takes no integers",
       [](auto& g) {
         g.steps[1].compute = DType::i64;
         g.code[2].opcode = Opcode::atan2;
       }},
      {"step 1 uses a value before computing it", [](auto& g) { g.code[2].b = 2; }},
      {"step 1 loads an input that it lacks", [](auto& g) { g.code[1].a = 2; }},
      {"step 1 stores a value that it does not", [](auto& g) { g.steps[1].instructions = 2; }},
      {"step 1 lacks its code", [](auto& g) { g.steps[1].instructions = 99; }},
      {"step 5 lacks operands", [](auto& g) { g.steps[5].outputs = 2; }},
      {"step 5 lacks its primitive", [](auto& g) { g.primitives.pop_back(); }},
      {"step 0 has an operand with no buffer", [](auto& g) { g.operand(0, 0) = {}; }},
      {"step 2 has a row with no buffer", [](auto& g) { g.rows[1].buffer = 99; }},
      {"step 0 is in a loop that does not exist", [](auto& g) { g.steps[0].loop = 1; }},
      {"larger than a program may be", [](auto& g) {
         g.code.resize(200);
         g.steps[4].instructions = 129;
       }}};
  for (const auto& [fault, plant] : faults) {
    SoundGraph graph;
    plant(graph);
    graph.finds(fault);
  }
}

TEST_CASE_FIXTURE(SoundGraph,
                  "the verifier lets buffers overlap only in place, or once one is dead") {
  List<std::size_t>& at = placement.offsets;
  SUBCASE("in place, and dead") {
    at[3] = at[2];
    CHECK_NOTHROW(verify(*this, placement));
    at[3] = at[4];
    at[4] = at[2];
    CHECK_NOTHROW(verify(*this, placement));
  }
  SUBCASE("shifted by an element") {
    at[3] = at[2] + 4;
    finds_misplaced(
        "after place, step 1 (t3: f32 [2, 4] = add(t2, b0)) uses t2 after t3 has taken its memory");
  }
  SUBCASE("in another order") {
    at[3] = at[2];
    operand(1, 0).strides = {1, 2};
    finds_misplaced("uses t2 after t3");
  }
  SUBCASE("read through a table") {
    at[4] = at[3];
    finds_misplaced("step 2 (t4: f32 [2, 4] = rows(t3+4, b0)) uses t3 after t4");
  }
  SUBCASE("in place, but read again later") {
    at[3] = at[2];
    operand(5, 0) = t2;
    finds_misplaced("step 5 (r5: f32 [2, 4] = softmax(t2 [2, 4])) uses t2 after t3");
  }
  SUBCASE("over a table") {
    at[4] = at[6];
    finds_misplaced("has t4 over table6");
  }
  SUBCASE("past the end") {
    placement.devices[0].results = 31;
    finds_misplaced("has r5 outside its memory");
  }
}

TEST_CASE("the planner runs the verifier if the option or the environment says so") {
  static constexpr Op op{
      .name = "faulty",
      .infer = [](Inference& node) { node.give(node.inputs[0].shape); },
      .lower = [](Lowering& node) { node.give(node.allocate({2}, DType::f32)); }};
  const auto read = [](const Passes& passes) {
    Graph graph(context_on("cpu"), {.passes = passes});
    return plan_to_dot(exp(record(op, {graph.input({2}, {1, 2})})));
  };
  const char* fault = "after lower, step 0 (r2: f32 [2] = exp(t1)) reads t1 before";
  CHECK_ERROR(read({.verify = true}), fault);
  if (from_environment("EBB_VERIFY", 0) == 1) CHECK_ERROR(read({}), fault);
}

}  // namespace ebb::test
