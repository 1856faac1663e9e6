// Loading and saving with links, which join, split and transpose tensors.
#include "tests/framework/files/scratch_folder.h"
#include "tests/framework/training/checks.h"

namespace ebb::test {

TEST_ON_DEVICES("links: tensors are joined, split and transposed, and saved as they were") {
  const Context context = exact_context(device);
  const testing::ScratchFolder folder;
  const Device& on = context.device();
  const TensorMap file{{"q", Tensor(on, {1, 2}, {1, 2})},
                       {"k", Tensor(on, {2, 2}, {3, 5, 4, 6})},
                       {"both", Tensor(on, {2, 3}, {1, 3, 5, 2, 4, 6})},
                       {"own", Tensor(on, {}, {9})}};
  write_tensors(folder.path("in.safetensors"), file);
  const Model model(context);
  const auto add = [&](const char* name, const Shape& shape) {
    return model.add(name, shape, init::constant(0));
  };
  const Parameter joined = add("joined", {3, 2}), last = add("last", {1, 2}),
                  first = add("first", {2, 2}), own = add("own", {});
  const std::vector<TensorLink> links{{"q", "joined", 1},
                                      {"k", "joined", 2, true},
                                      {"both", "first", 0, true},
                                      {"both", "last", 0, true}};
  load(folder.path("in.safetensors"), model, {.links = links});
  check_close(numbers(joined.value()), {1, 2, 3, 4, 5, 6});
  check_close(numbers(first.value()), {1, 2, 3, 4});
  check_close(numbers(last.value()), {5, 6});
  CHECK(own.value().item() == 9);

  save(folder.path("out.safetensors"), model, {.dtype = DType::bf16, .links = links});
  const TensorMap saved = read_tensors(folder.path("out.safetensors"), on);
  CHECK(saved.size() == file.size());
  for (const auto& [name, tensor] : file) {
    CHECK((saved.at(name).shape() == tensor.shape() && saved.at(name).dtype() == DType::bf16));
    check_close(numbers(saved.at(name)), numbers(tensor));
  }

  const auto load_with = [&](const std::vector<TensorLink>& given) {
    load(folder.path("in.safetensors"), model, {.links = given});
  };
  CHECK_ERROR(load_with({{"q", "absent"}}), "no parameter named \"absent\"");
  CHECK_ERROR(load_with({{"q", "joined", 1}}), "has 3 rows, but its links have 1");
  CHECK_ERROR(load_with({{"q", "joined"}}), "q is [1, 2] in the file and [3, 2]");
  CHECK_ERROR(load_with({{"q", "own", 0, true}}), "only a matrix");
  CHECK_ERROR(load_with({{"q", "first"}, {"q", "own"}}), "whose rows differ");
  CHECK_ERROR(load_with({{"own", "last"}}), "needs a link too");
}

TEST_CASE("links: a large transposed part is coded as it is read, and the rest keeps its values") {
  const Context context = exact_context("cpu");
  const testing::ScratchFolder folder;
  constexpr int rows = 700, width = 256;
  Numbers in_file, expected;
  // Each block's greatest weight is 127, so that 8 bits hold it exactly.
  const auto weight = [](int row, int column) {
    return column % 32 == 0 ? 127 : (7 * row + column) % 101;
  };
  for (int i = 0; i < rows * width; ++i) {
    in_file.push_back(weight(i % rows, i / rows));
    expected.push_back(weight(i / width, i % width));
  }
  write_tensors(folder.path("in.safetensors"),
                {{"b", Tensor(context.device(), {width, rows}, in_file)}});
  expected.insert(expected.begin(), expected.size(), 127);
  for (const bool quantizes : {false, true}) {
    const Model model(context);
    const Linear layer(model.add("weight", {2 * rows, width}, init::constant(127)));
    if (quantizes) quantize(model, 8);
    const std::vector<TensorLink> links{{"a", "weight"}, {"b", "weight", 0, true}};
    CHECK(load(folder.path("in.safetensors"), model, {.allow_missing = true, .links = links})
              .missing == std::vector<std::string>{"a"});
    check_close(numbers(layer.weight().value()), expected);
    save(folder.path("out.safetensors"), model, {.links = links});
    check_close(numbers(read_tensors(folder.path("out.safetensors"), context.device()).at("b")),
                in_file);
  }
}

}  // namespace ebb::test
