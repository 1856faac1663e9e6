// The C API of a build without ONNX.
#include "tests/c_api/host.h"

namespace ebb::test {

TEST_CASE_FIXTURE(Host, "loading an ONNX model says that the build has no importer") {
  ebb_onnx onnx = 0;
  CHECK(outcome(ebb_onnx_load(model, "model.onnx", nullptr, 0, &onnx)) ==
        "5 ebb_onnx_load: Ebb was built without ONNX; build it with -Donnx=enabled");
}

}  // namespace ebb::test
