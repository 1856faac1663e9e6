// An ONNX model while it is written.
#pragma once

#include <ebb/onnx.h>

#include <variant>

#include "nodes/onnx/source.h"

namespace ebb::detail::onnx::exporting {

/// Of a value in the file. An empty one is an input that is left out.
using Name = std::string;
using Names = std::vector<Name>;
using Attributes =
    std::vector<std::pair<const char*, std::variant<std::int64_t, float, Name, Integers, Names>>>;

/// The number that ONNX has for the type.
std::int64_t type_number(DType dtype);

/// What is added twice is written once, and what no output needs is left out.
class Writer {
 public:
  /// `reserved` are the names of the inputs and outputs.
  explicit Writer(const Names& reserved);
  ~Writer();

  /// An axis with neither a size nor a name is dynamic.
  void add_input(const OnnxExportInput& input);
  void add_output(const OnnxExportInput& output, const Name& value);

  /// It keeps its name, unless that is taken.
  Name add_parameter(const Name& name, DType dtype, const Shape& shape, std::string bytes);
  Name add_constant(DType dtype, const Shape& shape, std::string bytes);
  Names add_node(const char* op, const Names& inputs, const Attributes& attributes,
                 std::size_t outputs);

  /// The bytes of the file.
  std::string finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ebb::detail::onnx::exporting
