// DyNet's text models, and the LSTM that is filled from one.
#include <ebb/ebb.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "tests/framework/files/text_forms.h"

namespace ebb::testing {
namespace {

TensorMap dynet_from(const std::string& path) {
  return read_tensors(path, Context({.device = "cpu", .threads = 1}).device());
}

void check_near_dynet(const Expr& value, const nlohmann::json& expected) {
  const std::vector<double> actual = value.to_vector<double>();
  REQUIRE(actual.size() == expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    CHECK(std::abs(actual[i] - expected[i].get<double>()) <= 1e-5);
  }
}

}  // namespace

TEST_CASE("a DyNet model keeps its names and shapes, in any form of text") {
  const std::string text =
      "#Parameter# /W {2,3} 0 ZERO_GRAD\n"
      "+1.00000000e+00 +2.00000000e+00 +3,00000000e+000 +4.00000000e+00 -inf +nan \n"
      "#Parameter# /W {1} 34 FULL_GRAD\n+5.00000000e-01 \n+9.00000000e+00 \n"
      "#LookupParameter# /old {1,2} 66\n+6.00000000e+00 +7.00000000e+00 \n"
      "+9.00000000e+00 +9.00000000e+00 \n";
  for_each_form(text, [](const std::string& path) {
    const TensorMap tensors = dynet_from(path);
    CHECK(tensors.size() == 3);
    CHECK(to_string(tensors.at("/W")) == "[[  1.   3. -inf]\n [  2.   4.  nan]]");
    CHECK(to_string(tensors.at("/W#2")) == "[0.5]");
    CHECK(to_string(tensors.at("/old")) == "[[6. 7.]]");
  });
}

TEST_CASE("a DyNet model that is cut short or damaged is refused") {
  const std::string header = "#Parameter# /b {2} 33 ZERO_GRAD\n";
  const std::string whole = header + "+1.25000000e+01 -1.25000000e-01";
  for (std::size_t size = 0; size < whole.size(); ++size) {
    check_refused(dynet_from, whole.substr(0, size), size > header.size() ? "cut short" : "");
  }
  check_refused(dynet_from, header + "1 x\n", "line 2: number 2, 'x', is not a number");
  check_refused(dynet_from, header + "1 2\n3 4\n", "line 3: expected a DyNet header");
  check_refused(dynet_from, "#Parameter# /b {2} 66 FULL_GRAD\n1 2\n", "before the gradients");
  check_refused(dynet_from, "#Parameter# /b {9000000000} 1 ZERO_GRAD\n1\n", "the line has 1");
  check_refused(dynet_from, "#Parameter# /b {3X2} 1 ZERO_GRAD\n1\n", "'{3X2}' is not a shape");
  check_refused(dynet_from, "22 serialization::archive 12", "DyNet 1");
}

TEST_CASE("an LSTM takes DyNet's gates in its own order, with the forget bias, or stays as it is") {
  const Context context({.device = "cpu", .threads = 1});
  const Model model(context);
  const LSTM lstm(model.scope("lstm"), 1, 1, {.bidirectional = true}),
      wide(model.scope("wide"), 2, 1);
  const Tensor gates(context.device(), {4, 1}, {1, 2, 3, 4});
  TensorMap tensors{{"/b/_0", gates}, {"/b/_1", gates}, {"/b/_2", gates}};
  const Parameter weight = model.parameter("lstm.weight_ih_l0");
  const std::vector<float> before = weight.value().to_vector();
  CHECK_THROWS_WITH(load_dynet_lstm(model.scope("lstm"), tensors, "/b/"),
                    doctest::Contains("/b/_2"));
  CHECK_THROWS_WITH(load_dynet_lstm(model.scope("lstm"), tensors, "/c/"),
                    doctest::Contains("has 0"));
  CHECK_THROWS_WITH(load_dynet_lstm(model, tensors, "/b/"), doctest::Contains("scope of an LSTM"));
  tensors["/b/_2"] = Tensor(context.device(), {4}, {5, 6, 7, 8});
  CHECK_THROWS_WITH(load_dynet_lstm(model.scope("wide"), tensors, "/b/"),
                    doctest::Contains("[4, 2]"));

  load_dynet_lstm(model.scope("lstm"), tensors, "/b", {.forget_bias = 0.5, .reverse = true});
  CHECK(weight.value().to_vector() == before);
  CHECK(to_string(model.parameter("lstm.weight_hh_l0_reverse").value()) ==
        "[[1.]\n [2.]\n [4.]\n [3.]]");
  CHECK(to_string(model.parameter("lstm.bias_ih_l0_reverse").value()) == "[5.  6.5 8.  7. ]");
  CHECK(to_string(model.parameter("lstm.bias_hh_l0_reverse").value()) == "[0. 0. 0. 0.]");
}

TEST_CASE("the reference model gives DyNet's own outputs" *
          doctest::skip(reference_folder().empty())) {
  const std::string folder = reference_folder() + "/dynet_model/";
  const nlohmann::json expected = nlohmann::json::parse(contents_of(folder + "expected.json"));
  const Context context({.device = "cpu", .threads = 1});
  const TensorMap tensors = read_tensors(folder + "model.txt", context.device());
  const Model model(context);
  const LSTM lstm(model.scope("lstm"), 4, 3, {.layers = 2});
  load_dynet_lstm(model.scope("lstm"), tensors, "/vanilla-lstm-builder/");
  Graph graph(context);
  const auto given = [&](const char* name) { return graph.input(tensors.at(name)); };

  const nlohmann::json& tagger = expected["tagger"];
  const Expr table = permute(given("/embeddings"), {1, 0});
  RecurrentState state;
  for (std::size_t t = 0; t < tagger["tokens"].size(); ++t) {
    const std::vector<int> token{tagger["tokens"][t].get<int>()};
    state = lstm.step(embedding(table, graph.input({}, token)), state);
    check_near_dynet(state.output(), tagger["hidden"][t]);
    check_near_dynet(linear(state.output(), given("/W"), given("/b")), tagger["scores"][t]);
  }

  // Column-major [H, W, C] is row-major [C, W, H].
  const auto pixels = expected["image"]["values"].get<std::vector<float>>();
  const Expr image = permute(graph.input({2, 6, 5}, pixels), {0, 2, 1});
  const auto pair = [](const nlohmann::json& sizes) {
    return Sizes{sizes[0].get<int>(), sizes[1].get<int>()};
  };
  const auto padding = [](const nlohmann::json& test) {
    return test["padding"] == "SAME" ? Padding::same : Padding::valid;
  };
  for (const nlohmann::json& test : expected["conv2d"]) {
    const Expr maps = conv2d(image, permute(given("/filter"), {3, 2, 0, 1}), given("/bias"),
                             {.stride = pair(test["stride"]), .padding = padding(test)});
    check_near_dynet(permute(maps, {0, 2, 1}), test["output"]["values"]);
  }
  for (const nlohmann::json& test : expected["maxpooling2d"]) {
    const Expr maps = max_pool2d(
        image,
        {.window = pair(test["window"]), .stride = pair(test["stride"]), .padding = padding(test)});
    check_near_dynet(permute(maps, {0, 2, 1}), test["output"]["values"]);
  }
}

}  // namespace ebb::testing
