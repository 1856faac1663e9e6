// What an imported model is like to use, and what is refused.
#include <ebb/model_file.h>
#include <ebb/optimizer.h>
#include <ebb/reductions.h>

#include <cmath>

#include "tests/nodes/onnx/rig.h"

namespace ebb::testing::wire {
namespace {

Text small_network() {
  return input("x", f32, {-1, 2}) + floats("w", {2, 2}, {1, 2, 3, 4}) + floats("b", {2}, {1, -20}) +
         node("MatMul", {"x", "w"}, "h") + node("Add", {"h", "b"}, "y") + output("y");
}

TEST_CASE_FIXTURE(Rig, "imported weights are trained, saved and loaded under their own names") {
  const OnnxFunction network(model.scope("net"), file(small_network()));
  graph.backward(sum(network(graph, {graph.input({1, 2}, {1, 2})})[0]));
  CHECK(model.parameter("net.w").gradient().to_vector() == Floats{1, 1, 2, 2});
  SGD(model, {.learning_rate = 1}).step();
  graph.clear();
  CHECK(network(graph, {graph.input({1, 2}, {1, 0})})[0].to_vector() == Floats{0, -20});

  const ScratchFolder folder;
  save(folder.path("net.safetensors"), model.scope("net"));
  const Model other(context);
  const OnnxFunction again(other, file(small_network()));
  load(folder.path("net.safetensors"), other);
  CHECK(again(graph, {graph.input({1, 2}, {1, 0})})[0].to_vector() == Floats{0, -20});
  check_refused("already has 'w'", [&] { OnnxFunction(other, file(small_network())); });
}

TEST_CASE_FIXTURE(Rig, "an inner value needs neither the later weights nor the later operators") {
  const OnnxFile source = file(small_network() + node("Unknown", {"y"}, "z") + output("z"));
  CHECK(source.values() == std::vector<Text>{"h", "y", "z"});
  const OnnxFunction trunk(model, source, {.outputs = {"h"}});
  CHECK(model.parameters().size() == 1);
  CHECK(trunk(graph, {graph.input({1, 2}, {1, 1})})[0].to_vector() == Floats{4, 6});
  check_refused("no node computes 'q'", [&] { OnnxFunction(model, source, {.outputs = {"q"}}); });
}

TEST_CASE_FIXTURE(Rig, "shapes are worked out for each call without evaluating anything") {
  const OnnxFunction rows(
      model,
      file(input("x", f32, {-1, 3, -1}) + integers("0", {1}, {0}) + integers("3", {}, {3}) +
           integers("rest", {1}, {-1}) + node("Relu", {"x"}, "r") + node("Shape", {"r"}, "shape") +
           node("Gather", {"shape", "0"}, "n") + node("Mul", {"n", "3"}, "m") +
           node("Concat", {"m", "rest"}, "to", integer_attribute("axis", 0)) +
           node("Reshape", {"r", "to"}, "y") + output("y")));
  for (const int n : {1, 4})
    CHECK(rows(graph, {graph.zeros({n, 3, 5})})[0].shape() == Shape{3 * n, 5});
  CHECK(graph.statistics().nodes_evaluated == 0);
  check_refused("'x' must be [-1, 3, -1], not [1, 2, 5]", [&] {
    rows(graph, {graph.zeros({1, 2, 5})});
  });
  check_refused("'x' must be f32, not i64", [&] {
    rows(graph, {graph.zeros({1, 3, 5}, {DType::i64})});
  });
  check_refused("inputs is 1, not 0", [&] { rows(graph, {}); });
}

TEST_CASE_FIXTURE(Rig, "settings, scalars and running statistics are not trained") {
  const OnnxFunction network(
      model, file(input("x", f32, {1, 1, 1}) + floats("one", {1}, {1}) + floats("two", {1}, {2}) +
                  floats("half", {}, {0.5}) + floats("scales", {3}, {1, 1, 2}) +
                  node("Identity", {"one"}, "variance") +
                  node("BatchNormalization", {"x", "two", "two", "one", "variance"}, "n") +
                  node("Mul", {"n", "half"}, "h") + node("Resize", {"h", "", "scales"}, "y") +
                  output("y")));
  REQUIRE(model.parameters().size() == 1);
  CHECK(model.parameters()[0].name() == "two");
  CHECK(model.buffers().size() == 2);
}

TEST_CASE_FIXTURE(Rig,
                  "before opset 14, a BatchNormalization that names its statistics is training") {
  const auto normalized = [&](const Text& more_outputs) {
    return run(file(floats("x", {2, 1}, {3, 7}) + floats("1", {1}, {1}) + floats("0", {1}, {0}) +
                        node("BatchNormalization", {"x", "1", "0", "0", "1"}, "y", more_outputs) +
                        output("y"),
                    13))[0];
  };
  CHECK(normalized(part(2, "a") + part(2, "b") + part(2, "c") + part(2, "d")) ==
        doctest::Approx(-1));
  CHECK(normalized(part(2, "") + part(2, "")) == doctest::Approx(3));
}

Text linear_resize(const Floats& x, float scale, const Text& transform) {
  return floats("x", {std::ssize(x)}, x) + floats("scale", {1}, {scale}) + output("y") +
         node("Resize", {"x", "", "scale"}, "y",
              text_attribute("mode", "linear") +
                  text_attribute("coordinate_transformation_mode", transform));
}

TEST_CASE_FIXTURE(Rig, "Resize aligns the corners of a fractional length as PyTorch does") {
  CHECK(run(file(linear_resize({0, 6, 12}, 1.9F, "align_corners"), 17)) == Floats{0, 3, 6, 9, 12});
  CHECK(run(file(linear_resize({0, 1, 2, 3, 4, 5, 6}, 0.5, "align_corners"), 17, "pytorch")) ==
        Floats{0, 3, 6});
}

TEST_CASE_FIXTURE(Rig, "an infinite cell counts in Resize only where it has weight") {
  CHECK(run(file(linear_resize({1, INFINITY, 2}, 1.7F, "align_corners"))) ==
        Floats{1, INFINITY, INFINITY, INFINITY, 2});
}

TEST_CASE_FIXTURE(Rig, "GridSample reads the padding for infinite points, and NaN for NaN") {
  const auto sampled = [&](const Text& padding) {
    return run(
        file(floats("x", {1, 1, 2}, {3, 5}) + output("y") +
             floats("grid", {1, 3, 1}, {-INFINITY, INFINITY, NAN}) +
             node("GridSample", {"x", "grid"}, "y", text_attribute("padding_mode", padding))));
  };
  const Floats zeros = sampled("zeros"), border = sampled("border");
  CHECK(Floats{zeros[0], zeros[1], border[0], border[1]} == Floats{0, 0, 3, 5});
  CHECK(std::isnan(zeros[2]));
  CHECK(std::isnan(sampled("reflection")[2]));
}

TEST_CASE_FIXTURE(Rig, "the host's budget counts the arrays that a call holds at once") {
  const Text start =
      integers("0", {}, {0}) + integers("1", {}, {1}) + integers("n", {}, {11200000});
  Text ranges, sizes, in_turn;
  for (const Text name : {"a", "b", "c"}) {
    const Text range = node("Range", {"0", "n", "1"}, name),
               size = node("Size", {name}, name + "s") + output(name + "s");
    ranges += range;
    sizes += size;
    in_turn += range + size;
  }
  CHECK(run(file(start + in_turn)) == Floats{11200000});
  check_refused("on the host at once", [&] { run(file(start + ranges + sizes)); });
}

TEST_CASE_FIXTURE(Rig, "a mask made with the lowest f32 stays finite in 16 bits") {
  const OnnxFunction mask(model, file(input("x", f32, {2}) + floats("low", {}, {-0x1.fffffep127}) +
                                      node("Mul", {"x", "low"}, "y") + output("y")));
  Graph half(context, {.precision = DType::f16});
  CHECK(mask(half, {half.input({2}, {0, 1})})[0].to_vector() == Floats{0, -65504});
  const OnnxFunction buffer(model, file(input("x", f32, {2}) + floats("low", {2}, {-1e9, -1e9}) +
                                        node("Mul", {"x", "low"}, "y") + output("y")));
  CHECK(buffer(half, {half.input({2}, {0, 1})})[0].to_vector() == Floats{0, -65504});
}

TEST_CASE_FIXTURE(Rig, "one error lists all that is not supported, and nothing is added") {
  const OnnxFile source = file(
      small_network() + initializer("q", i16, {1}, part(9, "ab")) + node("Foo", {"y", "q"}, "a") +
      node("Bar", {"a"}, "c") + node("Relu", {"c"}, "d", part(7, "com.example")) +
      node("Relu", {"d"}, "e", integer_attribute("leak", 1)) + output("e"));
  check_refused(
      "these attributes are not supported: leak of Relu; these operators are not supported: Bar, "
      "Foo, com.example.Relu; these types are not supported: INT16",
      [&] { OnnxFunction(model, source); });
  CHECK(model.parameters().empty());
  check_refused("opsets are not supported: 30", [&] { run(file(small_network(), 30)); });
}

TEST_CASE_FIXTURE(Rig, "initializers of odd types block neither the model nor the others") {
  constexpr int text = 8, u32 = 12, i2 = 26;
  const OnnxFile source =
      file(small_network() + initializer("shorts", i16, {2}, part(9, "\xff\x7f\x01\x80")) +
               initializer("large", u32, {1}, part(9, "\xff\xff\xff\xff")) +
               initializer("label", text, {1}, part(6, "cat")) +
               initializer("bits", i2, {4}, part(9, "a")) + floats("deep", Numbers(9, 1), {1}),
           29);
  CHECK(run(source, {graph.input({1, 2}, {1, 0})}) == Floats{2, -18});
  const TensorMap tensors = source.initializers(context.device());
  CHECK(tensors.size() == 4);
  CHECK(tensors.at("shorts").to_vector<int>() == std::vector{32767, -32767});
  CHECK(tensors.at("large").to_vector<std::int64_t>() == Numbers{4294967295});
  CHECK(source.unreadable_initializers() ==
        std::map<Text, Text>{{"bits", "INT2"}, {"deep", "tensor of 9 axes"}, {"label", "STRING"}});
}

TEST_CASE_FIXTURE(Rig, "a node that cannot be recorded is named with its reason") {
  const Text x = floats("x", {2}, {1, 2}) + integers("n", {1}, {2}) + integers("0", {}, {0}) +
                 integers("huge", {}, {1LL << 40}) + integers("far", {}, {1LL << 60}) + output("y");
  for (const auto& row : std::vector<std::pair<Text, Text>>{
           {"Gelu 'y': approximate = 'fast' is not supported",
            node("Gelu", {"x"}, "y", text_attribute("approximate", "fast"))},
           {"the type INT16 is not supported",
            node("Cast", {"x"}, "y", integer_attribute("to", i16))},
           {"axis has the wrong type", node("Softmax", {"x"}, "y", text_attribute("axis", "0"))},
           {"the index 2 is outside", node("Gather", {"x", "n"}, "y")},
           {"input 1 is missing", node("Add", {"x"}, "y")},
           {"divided by 0", node("Div", {"n", "0"}, "y")},
           {"beyond 2^53", node("ReduceL1", {"far"}, "y")},
           {"beyond 2^53",
            integers("pair", {2}, {0, (1LL << 60) + 1}) + node("OneHot", {"0", "n", "pair"}, "y")},
           {"the grid [2] does not fit [2]", node("GridSample", {"x", "x"}, "y")},
           {"needs boxes [batch, n, 4]", node("NonMaxSuppression", {"x", "x"}, "y")},
           {"iou_threshold = 2 is not from 0 to 1",
            floats("box", {1, 1, 4}, {0, 0, 1, 1}) + floats("score", {1, 1, 1}, {1}) +
                node("NonMaxSuppression", {"box", "score", "n", "n"}, "y")},
           {"the limit is", node("Range", {"0", "huge", "n"}, "y")}}) {
    check_refused(row.first, [&] { run(file(x + row.second)); });
  }
}

TEST_CASE("a malformed model is refused as it is read") {
  Text nested = output("x");
  for (int i = 0; i < 40; ++i)
    nested = node("If", {"x"}, "y", graph_attribute("then_branch", nested));
  for (const auto& row : std::vector<std::pair<Text, Text>>{
           {"'z' is used before", node("Relu", {"z"}, "y")},
           {"form a cycle", node("Relu", {"z"}, "y") + node("Relu", {"y"}, "z")},
           {"'y' is defined twice", floats("y", {1}, {1}) + node("Relu", {"y"}, "y")},
           {"4 bytes, which is not [1000000, 1000000]", floats("y", {1000000, 1000000}, {1})},
           {"0 elements, which is not [1000000000]", initializer("y", f32, {1000000000}, "")},
           {"an axis of size -1", floats("y", {-1}, {1})},
           {"nested over 64", input("x", boolean, {}) + nested}}) {
    check_refused(row.first, [&] { file(row.second + output("y")); });
  }
  const ScratchFolder folder;
  const Text whole = model(small_network());
  for (std::size_t size = 0; size < whole.size(); ++size) {
    const Text path = folder.write("cut.onnx", whole.substr(0, size));
    check_file_error(path, "cannot read", [&] { OnnxFile{path}; });
  }
  check_file_error(folder.path(), "not a regular file", [&] { OnnxFile{folder.path()}; });
}

TEST_CASE_FIXTURE(Rig, "external data is read only from inside the model's folder") {
  const ScratchFolder folder;
  std::filesystem::create_directories(folder.path("model/data"));
  folder.write("model/data/w.bin", raw(Floats{1, 2, 3}));
  const Text outside = folder.write("outside.bin", raw(Floats{1, 2, 3}));
  std::filesystem::create_symlink(outside, folder.path("model/out.bin"));
  std::filesystem::create_symlink("data/w.bin", folder.path("model/in.bin"));
  const auto graph_for = [](const Text& location, const Text& offset) {
    const Text entries = part(13, part(1, "location") + part(2, location)) +
                         part(13, part(1, "offset") + part(2, offset));
    return initializer("w", f32, {2}, number(14, 1) + entries) + output("w");
  };
  const auto read = [&](const Text& location, const Text& offset = "4") {
    return run(OnnxFile(folder.write("model/m.onnx", wire::model(graph_for(location, offset)))));
  };
  CHECK(read("data/w.bin") == Floats{2, 3});
  CHECK(read("in.bin", "0") == Floats{1, 2});
  std::filesystem::create_directories(folder.path("blobs"));
  folder.write("blobs/1", wire::model(graph_for("hub.bin", "4")));
  folder.write("blobs/2", raw(Floats{4, 5, 6}));
  std::filesystem::create_symlink("../blobs/1", folder.path("model/hub.onnx"));
  std::filesystem::create_symlink("../blobs/2", folder.path("model/hub.bin"));
  CHECK(run(OnnxFile(folder.path("model/hub.onnx"))) == Floats{5, 6});
  check_refused("leads out of the model's folder", [&] { read("hub.bin"); });
  check_refused("must be a relative path", [&] { read(outside); });
  check_refused("must be a relative path", [&] { read("../outside.bin"); });
  check_refused("leads out of the model's folder", [&] { read("out.bin"); });
  check_refused("not a regular file", [&] { read("data"); });
  check_refused("too few for 8 from offset 8", [&] { read("in.bin", "8"); });
  check_refused("is not a number", [&] { read("in.bin", "-4"); });
  check_refused("has no folder", [&] { file(graph_for("in.bin", "0")); });
}

}  // namespace
}  // namespace ebb::testing::wire
