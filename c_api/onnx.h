// An imported ONNX model, in terms that a build without the importer has too.
#pragma once

#include <ebb/onnx.h>

#include <variant>

#include "c_api/status.h"

namespace ebb::c_api {

struct Onnx {
  std::vector<OnnxInput> inputs;
  std::vector<std::string> outputs;
  std::function<std::vector<Expr>(Graph&, const std::vector<Expr>&)> record;
};

/// A file's path, or its contents.
using OnnxSource = std::variant<std::string, std::span<const std::byte>>;

Onnx load_onnx(const Scope& scope, const OnnxSource& source,
               const std::vector<std::string>& outputs);

inline Shape shape_of(const OnnxInput& input) {
  if (!input.shape) refuse(EBB_FAILED, "the file gives no shape for the input '{}'", input.name);
  return *input.shape;
}

}  // namespace ebb::c_api
