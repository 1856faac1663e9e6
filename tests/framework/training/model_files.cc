// Saving and loading models.
#include "tests/framework/files/scratch_folder.h"
#include "tests/framework/training/checks.h"

namespace ebb::test {
namespace {

using testing::contents_of;
using testing::ScratchFolder;

struct Net {
  explicit Net(const Scope& scope)
      : maps(scope.scope("maps"), 2, 3, 2), output(scope.scope("output"), 3, 2) {}
  Expr operator()(Graph& graph) const {
    return output(flatten(tanh(maps(graph.input({2, 2, 2}, {1, -1, 2, 0, 0.5, 3, -2, 1})))));
  }
  Conv2d maps;
  Linear output;
};

Numbers all_values(const Scope& scope) {
  Numbers all;
  for (const Parameter& p : scope.parameters()) {
    for (const double value : numbers(p.value())) all.push_back(value);
  }
  return all;
}

/// A safetensors file of one tensor "w" of two elements, given by their bits.
std::string file_of(const std::string& dtype, std::size_t width,
                    std::array<std::uint64_t, 2> bits) {
  const auto bytes = [](std::uint64_t word, std::size_t count) {
    std::string text;
    for (std::size_t i = 0; i < count; ++i) text += static_cast<char>(word >> (8 * i));
    return text;
  };
  const std::string header = R"({"w":{"dtype":")" + dtype + R"(","shape":[2],"data_offsets":[0,)" +
                             std::to_string(2 * width) + "]}}";
  return bytes(header.size(), 8) + header + bytes(bits[0], width) + bytes(bits[1], width);
}

}  // namespace

// clab/dynet#1201
TEST_ON_DEVICES("a model trained with weight decay gives the same outputs after save and load") {
  const ScratchFolder folder;
  const Context context = exact_context(device);
  const Model model(context), other(context), on_cpu(exact_context("cpu"), {.dtype = DType::f64});
  const Net net(model), copy(other.scope("inner")), wide(on_cpu);
  const Linear bystander(other.scope("bystander"), 2, 2);
  AdamW optimizer(model, {.learning_rate = 0.1, .weight_decay = 0.5});
  Graph graph(context);
  for (int step = 0; step < 5; ++step) {
    graph.backward(cross_entropy(net(graph), 1));
    optimizer.step();
    graph.clear();
  }
  const Numbers outputs = numbers(net(graph)), untouched = all_values(other.scope("bystander"));
  save(folder.path("model"), model);
  load(folder.path("model"), model);
  load(folder.path("model"), other.scope("inner"));
  load(folder.path("model"), on_cpu);
  check_close(numbers(net(graph)), outputs);
  check_close(numbers(copy(graph)), outputs);
  check_close(all_values(on_cpu), all_values(model));
  check_close(all_values(other.scope("bystander")), untouched);
  save(folder.path("scope"), other.scope("inner"));
  CHECK(contents_of(folder.path("scope")) == contents_of(folder.path("model")));
  CHECK_ERROR(save(folder.path("typo"), other.scope("iner")), "iner.");
}

TEST_ON_DEVICES("NaN, infinities, scalars and empty parameters come back") {
  const ScratchFolder folder;
  const Model model(exact_context(device));
  const Parameter w = model.add("w", {3}, init::constant(0));
  const Parameter scalar = model.add("scalar", {}, init::constant(7));
  model.add("empty", {2, 0}, init::constant(0));
  w.set({not_a_number, infinity, -infinity});
  save(folder.path("model"), model);
  w.set({0, 0, 0});
  scalar.set({0});
  load(folder.path("model"), model);
  check_close(all_values(model), {not_a_number, infinity, -infinity, 7});
}

TEST_ON_DEVICES("load converts every floating type, and counts as an update") {
  const ScratchFolder folder;
  const Context context = exact_context(device);
  const Model model(context);
  const Parameter w = model.add("w", {2}, init::constant(0));
  Graph graph(context);
  for (const std::string& file :
       {file_of("F16", 2, {0x3e00, 0xc000}), file_of("BF16", 2, {0x3fc0, 0xc000}),
        file_of("F64", 8, {0x3ff8ULL << 48, 0xc000ULL << 48})}) {
    w.set({1, 1});
    const Expr read = sum(graph.parameter(w)), unread = max(graph.parameter(w));
    CHECK(read.item() == 2);
    load(folder.write("model", file), model);
    check_close(numbers(graph.parameter(w)), {1.5, -2});
    CHECK(read.item() == 2);
    CHECK_ERROR(unread.item(), "updated");
  }
  CHECK_ERROR(load(folder.write("model", file_of("I32", 4, {1, 2})), model), "w is i32");
}

TEST_ON_DEVICES("a file that does not fit or is cut short changes nothing") {
  const ScratchFolder folder;
  const Context context = exact_context(device);
  const Model saved(context), model(context), twin(context);
  for (const char* name : {"fits", "turned", "extra", "surplus"}) {
    saved.add(name, {2, 3}, init::normal());
  }
  for (const Model& each : {model, twin}) {
    each.add("fits", {2, 3}, init::normal());
    for (const char* name : {"turned", "absent", "lacking"}) each.add(name, {3, 2}, init::normal());
  }
  const Numbers before = all_values(model);
  Graph graph(context);
  const Expr pending = sum(graph.parameter(model.parameter("fits")));

  const std::string path = folder.path("model");
  save(path, saved);
  CHECK_ERROR(load(path, model), path, "unexpected: extra", "unexpected: surplus",
              "missing: absent", "missing: lacking", "turned is [2, 3] in the file and [3, 2]");
  save(path, twin);
  const std::string whole = contents_of(path);
  for (const std::size_t size : {std::size_t{0}, std::size_t{20}, whole.size() - 1}) {
    CHECK_ERROR(load(folder.write("model", whole.substr(0, size)), model), path);
  }
  CHECK_ERROR(load(folder.path("none"), model), folder.path("none"));
  check_close(all_values(model), before);
  CHECK_NOTHROW(pending.item());
}

TEST_CASE("a whole number that does not fit its buffer changes nothing") {
  const ScratchFolder folder;
  const Model model(exact_context("cpu"));
  const Parameter w = model.add_buffer("w", {2}, init::constant(0), {.dtype = DType::i32});
  CHECK_ERROR(load(folder.write("a", file_of("I64", 8, {1, 1ULL << 40})), model), "fit in i32");
  check_close(numbers(w.value()), {0, 0});
  load(folder.write("a", file_of("I16", 2, {1, 0xfffe})), model);
  check_close(numbers(w.value()), {1, -2});
}

}  // namespace ebb::test
