// Imports ONNX models with ebb-onnx.
#include "c_api/onnx.h"

namespace ebb::c_api {

Onnx load_onnx(const Scope& scope, const OnnxSource& source,
               const std::vector<std::string>& outputs) {
  const std::string* const path = std::get_if<std::string>(&source);
  const OnnxFile file = path ? OnnxFile(*path) : OnnxFile::from_bytes(std::get<1>(source));
  return {file.inputs(), outputs.empty() ? file.outputs() : outputs,
          OnnxFunction(scope, file, {.outputs = outputs})};
}

}  // namespace ebb::c_api
