// Weights that an exporter has copied or merged, and saved models that have them otherwise.
#include <ebb/arithmetic.h>
#include <ebb/checkpoint.h>
#include <ebb/optimizer.h>
#include <ebb/reductions.h>

#include "tests/framework/files/scratch_folder.h"
#include "tests/nodes/onnx/trainee.h"

namespace ebb::testing::wire {
namespace {

/// y = (table[ids] * mask) head, where the head is the table's transpose.
Text tied_network(const Text& head = "head") {
  return input("ids", i64, {1}) + floats("table", {3, 2}, {1, 2, 3, 4, 5, 6}) +
         floats(head, {2, 3}, {1, 3, 5, 2, 4, 6}) + floats("keep", {2}, {1, 0}) +
         node("Gather", {"table", "ids"}, "e") + node("Mul", {"e", "keep"}, "h") +
         node("MatMul", {"h", head}, "y") + output("y");
}

Expr first_id(Graph& graph) { return graph.input({1}, Numbers{0}, {DType::i64}); }

/// The gradient of the outputs' sum, for an input of that shape that holds 1, 2, 3 and so on.
Reals gradient_of(const Context& context, const OnnxFile& source, const Text& name) {
  const Model model(context);
  Graph graph(context);
  const Shape shape = *source.inputs()[0].shape;
  Reals x(shape.size());
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = static_cast<float>(i + 1);
  graph.backward(sum(OnnxFunction(model, source)(graph, {graph.input(shape, x)})[0]));
  return model.parameter(name).gradient().to_vector();
}

TEST_CASE_FIXTURE(Trainee, "an embedding and its transposed copy are one weight") {
  const OnnxFunction network(model, file(tied_network("onnx::MatMul_7"), 20, "pytorch"));
  CHECK(names_of(model.parameters()) == "table ");
  const Expr y = network(graph, {first_id(graph)})[0];
  CHECK(y.to_vector() == Reals{1, 3, 5});
  graph.backward(sum(y));
  CHECK(model.parameter("table").gradient().to_vector() == Reals{9 + 1, 0, 1, 0, 1, 0});

  CHECK(roles(file(tied_network())) == "table | keep ");
  const auto only_head = [](const Text& name, bool) { return name == "head"; };
  CHECK(roles(file(tied_network()), {.trainable = only_head}) == "head | keep table ");
}

TEST_CASE_FIXTURE(Trainee, "a layer that is called twice is one, and layers made alike are two") {
  const auto twice = [](const Text& first, const Text& second) {
    return input("x", f32, {1, 2}) + floats(first, {2, 2}, {1, 2, 3, 4}) +
           node("Identity", {first}, second) + node("MatMul", {"x", first}, "h") +
           node("MatMul", {"h", second}, "y") + output("y");
  };
  CHECK(roles(file(twice("onnx::MatMul_1", "onnx::MatMul_2"), 20, "pytorch")) ==
        "onnx::MatMul_1 | ");
  CHECK(roles(file(twice("a.weight", "b.weight"), 20, "pytorch")) == "a.weight b.weight | ");
  CHECK(roles(file(twice("a", "b"))) == "a | ");
}

/// Three biases of zeros and a buffer, stored once. The second bias is used twice.
Text merged_network() {
  Text network = input("0", f32, {2}) + floats("a.bias", {2}, {0, 0}) + output("5") +
                 signature(
                     "p_a: PARAMETER target='a.bias'\np_b: PARAMETER target='b.bias'\n"
                     "b_c: BUFFER target='c' persistent=True\n");
  for (int i = 0; const Text argument : {"%p_a", "%p_b", "%p_b", "%b_c", "%zeros"}) {
    network += node("Add", {std::to_string(i), "a.bias"}, std::to_string(i + 1),
                    traced_call("(args = (%x, " + argument + "), kwargs = {})"));
    ++i;
  }
  return network;
}

TEST_CASE_FIXTURE(Trainee, "what the dynamo exporter has merged for being equal is apart again") {
  const OnnxFile source = file(merged_network(), 20, "pytorch");
  CHECK(roles(source).starts_with("a.bias b.bias | a.bias_"));
  CHECK(gradient_of(context, source, "a.bias") == Reals{1, 1});
  CHECK(gradient_of(context, source, "b.bias") == Reals{2, 2});
  CHECK(source.initializers(context.device()).size() == 1);
}

TEST_CASE_FIXTURE(Trainee,
                  "a mask or a broadcast that an exporter has folded into a weight stays") {
  const Text masked = input("x", f32, {1, 3}) +
                      floats("onnx::MatMul_3", {3, 2}, {4, 5, 0, 6, 0, 0}) +
                      node("MatMul", {"x", "onnx::MatMul_3"}, "y") + output("y");
  CHECK(gradient_of(context, file(masked, 20, "pytorch"), "onnx::MatMul_3") ==
        Reals{1, 1, 0, 2, 0, 0});
  const Text repeated = input("x", f32, {2, 2}) + floats("expand", {2, 2}, {7, 8, 7, 8}) +
                        signature("p_row: PARAMETER target='row'") +
                        folded_from("expand", "['row', 'val_1']") +
                        node("Mul", {"x", "expand"}, "y") + output("y");
  CHECK(gradient_of(context, file(repeated, 20, "pytorch"), "expand") == Reals{4, 6, 4, 6});
}

TEST_CASE_FIXTURE(Trainee, "an Identity from the dynamo exporter is what its input is") {
  const OnnxFile source =
      file(input("x", f32, {1, 2}) + floats("shift", {2}, {0, 0}) +
           floats("filter", {2, 2}, {1, 2, 3, 4}) +
           signature("p_shift: PARAMETER target='shift'\nb_filter: BUFFER target='filter'") +
           node("Identity", {"shift"}, "clone") + node("Identity", {"filter"}, "clone_1") +
           node("Sum", {"x", "shift", "clone"}, "h") + node("MatMul", {"h", "clone_1"}, "y") +
           output("y"));
  CHECK(roles(source) == "shift | clone_1 ");
  CHECK(gradient_of(context, source, "shift") == Reals{6, 14});
}

/// A run whose checkpoint holds every kind of entry that a parameter can have.
struct Run {
  explicit Run(const Context& context) : model(context) {
    checkpoint.add("adam", optimizer);
    checkpoint.add("average", average);
  }

  Model model;
  Adam optimizer{model.scope("net")};
  MovingAverage average{model, 0.5};
  Checkpoint checkpoint{model};
};

struct Resumption : Trainee {
  /// Saves a run in which all these were parameters, after steps with gradients of ones.
  void save_run(const std::vector<std::tuple<Text, Shape, Reals>>& weights, int steps) {
    for (const auto& [name, shape, values] : weights) {
      saved.model.add("net." + name, shape, init::constant(0)).set(values);
    }
    for (int step = 0; step <= steps; ++step, graph.clear()) {
      for (const Parameter& each : saved.model.parameters()) {
        graph.backward(sum(graph.parameter(each)));
      }
      if (step < steps) saved.optimizer.step();
      saved.average.update();
    }
    save(path, saved.checkpoint);
  }
  void save_untied(const Reals& head, int steps) {
    save_run({{"table", {3, 2}, {1, 2, 3, 4, 5, 6}}, {"head", {2, 3}, head}, {"keep", {2}, {2, 1}}},
             steps);
  }
  static Reals value(const Run& run, const Text& name) {
    return run.model.parameter("net." + name).value().to_vector();
  }

  ScratchFolder folder;
  Text path = folder.path("run.safetensors");
  Run saved{context}, resumed{context};
};

TEST_CASE_FIXTURE(Resumption, "a run that trained a mask and an untied head resumes whole") {
  save_untied({0, 1, 2, 3, 4, 5}, 2);
  const OnnxFunction network(resumed.model.scope("net"), file(tied_network()));
  load(path, resumed.checkpoint);
  CHECK(names_of(resumed.model.parameters()) == "net.head net.table ");
  CHECK(value(resumed, "keep") == value(saved, "keep"));
  const Reals table = value(saved, "table"), head = value(saved, "head"),
              keep = value(saved, "keep");
  CHECK(network(graph, {first_id(graph)})[0].to_vector()[1] ==
        doctest::Approx(table[0] * keep[0] * head[1] + table[1] * keep[1] * head[4]));
  graph.clear();
  for (Run* run : {&saved, &resumed}) run->optimizer.step();
  CHECK(value(resumed, "head") == value(saved, "head"));
  for (Run* run : {&saved, &resumed}) run->average.swap();
  CHECK(value(resumed, "head") == value(saved, "head"));
}

TEST_CASE_FIXTURE(Resumption, "a saved copy that equals its weight leaves the two tied") {
  save_untied({1, 3, 5, 2, 4, 6}, 0);
  const OnnxFunction network(resumed.model.scope("net"), file(tied_network()));
  load(path, resumed.checkpoint);
  CHECK(names_of(resumed.model.parameters()) == "net.table ");
  CHECK(network(graph, {first_id(graph)})[0].to_vector() == Reals{6, 14, 22});
}

TEST_CASE_FIXTURE(Resumption, "a load that is refused unties nothing") {
  save_untied({0, 1, 2, 3, 4, 5}, 0);
  const OnnxFunction network(resumed.model.scope("net"), file(tied_network()));
  resumed.model.add("more", {1}, init::constant(0));
  check_file_error(path, "missing: more", [&] { load(path, resumed.model); });
  CHECK(names_of(resumed.model.parameters()) == "more net.table ");
}

TEST_CASE_FIXTURE(Resumption, "a run without a scalar, and with merged weights as one, resumes") {
  save_run({{"a.bias", {2}, {3, 4}}}, 1);
  const OnnxFile source = file(merged_network() + floats("t", {}, {2}) + kind_of("t", "PARAMETER") +
                               node("Mul", {"5", "t"}, "y") + output("y"));
  const OnnxFunction network(resumed.model.scope("net"), source);
  load(path, resumed.checkpoint);
  CHECK(names_of(resumed.model.parameters()) == "net.a.bias net.b.bias net.t ");
  CHECK(network(graph, {graph.zeros({2})})[1].to_vector()[1] ==
        doctest::Approx(2 * 5 * value(saved, "a.bias")[1]));
}

}  // namespace
}  // namespace ebb::testing::wire
