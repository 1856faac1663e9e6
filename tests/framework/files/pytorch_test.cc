// The files of torch.save that make_pytorch_files.py has written, and damaged ones.
#include "tests/framework/files/scratch_folder.h"
#include "tests/framework/training/checks.h"

namespace ebb::test {
namespace {

std::string torch_file(const std::string& name) { return EBB_PYTORCH_FILES + name; }

/// A file of the older form, with these opcodes for its contents and no storage.
std::string torch_stream(const std::string& opcodes) {
  return read_file(torch_file("stream.bin")).substr(0, 15) + "N.N." + opcodes + ".].";
}

}  // namespace

TEST_CASE("pytorch: both forms give each tensor, whatever its type and strides") {
  const Context context = exact_context("cpu");
  const TensorMap expected = read_tensors(torch_file("expected.safetensors"), context.device());
  for (const char* name : {"archive.pt", "protocol_5.pt", "stream.bin"}) {
    const Model model(context);
    for (const auto& [key, tensor] : expected)
      model.add_buffer(key, tensor.shape(), init::constant(0), {.dtype = tensor.dtype()});
    const std::string contents = read_file(torch_file(name));
    load(std::as_bytes(std::span(contents)), model);
    const TensorMap actual = read_tensors(torch_file(name), context.device());
    REQUIRE(actual.size() == expected.size());
    for (const auto& each : expected) {
      INFO(name, ": ", each.first);
      CHECK(actual.at(each.first).shape() == each.second.shape());
      CHECK(actual.at(each.first).dtype() == each.second.dtype());
      CHECK(numbers(actual.at(each.first)) == numbers(each.second));
      CHECK(numbers(model.parameter(each.first).value()) == numbers(each.second));
    }
  }
}

TEST_CASE("pytorch: a checkpoint's tensors are found among its other values, and nothing is run") {
  const Context context = exact_context("cpu");
  const Model model(context);
  const Linear layer(model, 2, 2);
  const std::string path = torch_file("checkpoint.pt");
  load(path, model, {.prefix = "model."});
  check_close(numbers(layer.weight().value()), {1, 2, 3, 4});
  CHECK_FALSE(std::filesystem::exists("ebb-ran-the-pickle"));
  CHECK(read_tensors(path, context.device()).at("more.1.7").item() == 1.5);
  CHECK_ERROR(read_tensors(path, context.device(), {"more.0"}), "ComplexFloatStorage");
  CHECK_ERROR(load(torch_file("module.pt"), model), "torch.nn.modules.linear.Linear", "state_dict");
}

TEST_CASE("pytorch: load_safetensors refuses these files, and loads its own") {
  const Model model(exact_context("cpu"));
  const Linear layer(model, 2, 2);
  for (const char* name : {"checkpoint.pt", "stream.bin"})
    CHECK_ERROR(load_safetensors(torch_file(name), model), name, "not a safetensors file");
  const ebb::testing::ScratchFolder folder;
  const std::string path = folder.write("layer.safetensors", "");
  layer.weight().set({5, 6, 7, 8});
  save(path, model);
  layer.weight().set({0, 0, 0, 0});
  load_safetensors(path, model);
  CHECK(numbers(layer.weight().value()) == Numbers{5, 6, 7, 8});
}

TEST_CASE("pytorch: a damaged file is an error or gives the same values, and never more") {
  const Context context = exact_context("cpu");
  const std::string whole = read_file(torch_file("checkpoint.pt"));
  const Model model(context);
  const Linear layer(model, 2, 2);
  const auto error_with = [&](const std::string& contents) {
    return error_of([&] { load(std::as_bytes(std::span(contents)), model, {.prefix = "model."}); });
  };
  REQUIRE(error_with(whole) == "(no error)");
  for (std::size_t i = 0; i < whole.size(); i += 3) {
    std::string changed = whole;
    changed[i] ^= static_cast<char>(1 << i % 8);
    error_with(changed);
    INFO(i);
    REQUIRE(numbers(layer.weight().value()) == Numbers{1, 2, 3, 4});
    REQUIRE(error_with(whole.substr(0, i)) != "(no error)");
  }
  const std::string stream = read_file(torch_file("stream.bin"));
  check_mentions(error_with(stream.substr(0, stream.size() - 1)), {"cut short"});
  using namespace std::string_literals;
  check_mentions(error_with(torch_stream("]q\0h\0a"s)), {"contain each other"});
  std::string doubling = "]q\0"s;
  for (int i = 0; i < 60; ++i) doubling += "h\0\x86q\0"s;
  check_mentions(error_with(torch_stream(doubling)), {"contain each other"});
  check_mentions(error_with(torch_stream("X\xff\xff\xff\x7f")), {"cut short"});
}

}  // namespace ebb::test
