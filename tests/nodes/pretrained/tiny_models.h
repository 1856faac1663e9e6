// The models that make_models.py has saved, and copies of them to change.
#pragma once

#include <ebb/pretrained.h>

#include <nlohmann/json.hpp>

#include "tests/framework/files/scratch_folder.h"
#include "tests/framework/training/checks.h"

namespace ebb::test {

using Json = nlohmann::json;

inline std::string tiny_folder(const std::string& name) {
  return EBB_PRETRAINED_RESULTS "/models/" + name;
}
inline Json json_at(const std::string& path) { return Json::parse(read_file(path)); }

/// The inputs that transformers was given, and what it gave.
struct TinyResults {
  TinyResults(const Context& context, const std::string& name)
      : tensors(read_tensors(tiny_folder(name) + "/results.safetensors", context.device())),
        graph(context) {
    graph.set_training(false);
  }

  Expr run(const Pretrained& model) {
    graph.clear();
    const auto given = [&](const char* name) {
      return tensors.contains(name) ? std::optional(graph.input(tensors.at(name))) : std::nullopt;
    };
    return model(graph, graph.input(tensors.at("input")),
                 {given("attention_mask"), given("token_type_ids")});
  }

  void check(const Pretrained& model, const char* name, Location where = Location::here()) {
    const Expr output = run(model);
    CHECK(output.shape() == tensors.at(name).shape());
    check_close(numbers(output), numbers(tensors.at(name)), 2e-5, where);
  }

  TensorMap tensors;
  Graph graph;
};

struct TinyCopy : testing::ScratchFolder {
  explicit TinyCopy(const std::string& name) { std::filesystem::copy(tiny_folder(name), path()); }

  /// Merges `changes` into a JSON file. A null removes a setting.
  const std::string& with(const Json& changes, const std::string& file = "config.json") const {
    Json settings = json_at(path(file));
    settings.merge_patch(changes);
    write(file, settings.dump());
    return path();
  }
};

inline void check_same_tensors(const TensorMap& actual, const TensorMap& expected) {
  CHECK(actual.size() == expected.size());
  for (const auto& [name, tensor] : expected) {
    const std::string& key = name;
    INFO(key);
    REQUIRE(actual.contains(key));
    CHECK(actual.at(key).shape() == tensor.shape());
    CHECK(numbers(actual.at(key)) == numbers(tensor));
  }
}

}  // namespace ebb::test
