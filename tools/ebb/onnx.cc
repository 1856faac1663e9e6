// `ebb run`, and an ONNX model's initializers for `ebb inspect` and `ebb convert`.
#include "tools/ebb/onnx.h"

#include <ebb/buffer.h>
#include <ebb/onnx.h>

#include <algorithm>
#include <filesystem>
#include <iostream>

#include "devices/base/fail.h"
#include "framework/formats/array_files.h"
#include "framework/model/tensor_state.h"
#include "tools/ebb/subcommands.h"

namespace ebb::command {
namespace {

/// In the model's order.
std::vector<std::string> input_files(const std::vector<OnnxInput>& inputs,
                                     const std::vector<std::string>& arguments) {
  std::string usage = inputs.empty() ? "the model has no inputs" : "the model needs";
  for (const OnnxInput& input : inputs) {
    usage += fmt::format(" --input {}=FILE ({}{})", input.name, input.dtype,
                         input.shape ? " " + to_string(*input.shape) : "");
  }
  std::vector<std::string> files(inputs.size());
  for (const std::string& argument : arguments) {
    const auto input = std::ranges::find_if(
        inputs, [&](const OnnxInput& each) { return argument.starts_with(each.name + '='); });
    if (input == inputs.end()) detail::fail("'{}' names no input; {}", argument, usage);
    std::string& file = files[input - inputs.begin()];
    if (!file.empty()) detail::fail("the input '{}' is given twice", input->name);
    file = argument.substr(input->name.size() + 1);
  }
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (files[i].empty()) detail::fail("the input '{}' is missing; {}", inputs[i].name, usage);
  }
  return files;
}

detail::HostArray evaluate(const Expr& output) {
  const detail::TensorEntry entry{"", output.dtype(), output.shape()};
  Buffer<std::byte> elements(output.device(), entry.bytes());
  output.evaluate_into(elements.data(), elements.size());
  return {entry, elements.to_vector()};
}

}  // namespace

void run(const RunOptions& options) {
  const OnnxFile file(options.model);
  const Context context({.device = options.device, .tf32 = false});
  const Model model(context, {.dtype = file.dtype()});
  const OnnxFunction function(model, file);
  model.set_trainable(false);
  Graph graph(context);
  std::vector<Expr> inputs;
  for (const std::string& path : input_files(file.inputs(), options.inputs)) {
    const auto read = detail::extension_of(path) == ".pb" ? read_onnx_tensor : read_npy;
    inputs.push_back(graph.input(read(path, context.device())));
  }
  const std::vector<Expr> outputs = function(graph, inputs);
  for (const Expr& output : outputs) graph.keep(output);  // so that one run gives them all
  std::vector<detail::HostArray> arrays(outputs.size());
  std::ranges::transform(outputs, arrays.begin(), evaluate);

  const std::filesystem::path folder(options.folder);
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) detail::fail("cannot create the folder '{}': {}", options.folder, error.message());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const std::string path = folder / fmt::format("output_{}.npy", i);
    detail::write_npy_file(path, arrays[i]);
    std::cout << fmt::format("{}: {} {}\n", path, outputs[i].dtype(), outputs[i].shape());
  }
}

void read_onnx_initializers(const std::string& path, const detail::TakeArray& take,
                            const detail::ExcuseArray& excuse, const detail::WantArray& want) {
  const OnnxFile file(path);
  for (const auto& [name, type] : file.unreadable_initializers()) {
    const std::string reason = fmt::format("the type {} is not supported", type);
    if ((want && !want(name)) || (excuse && excuse(name, reason))) continue;
    detail::fail("cannot read '{}' in '{}': {}", name, path, reason);
  }
  const Context context({.device = "cpu", .threads = 1});
  for (const auto& [name, tensor] : file.initializers(context.device())) {
    const auto* bytes = static_cast<const std::byte*>(detail::state_of(tensor).block.data());
    take({{name, tensor.dtype(), tensor.shape()}, {bytes, bytes + detail::state_of(tensor).bytes}});
  }
}

}  // namespace ebb::command
