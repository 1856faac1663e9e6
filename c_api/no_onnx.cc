// Stands in for onnx.cc in a build without the importer.
#include "c_api/onnx.h"

namespace ebb::c_api {

Onnx load_onnx(const Scope& /*scope*/, const OnnxSource& /*source*/,
               const std::vector<std::string>& /*outputs*/) {
  refuse(EBB_UNSUPPORTED, "Ebb was built without ONNX; build it with -Donnx=enabled");
}

}  // namespace ebb::c_api
