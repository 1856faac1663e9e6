// What the ebb command says of ONNX files in a build without the importer.
#include "devices/base/fail.h"
#include "tools/ebb/onnx.h"
#include "tools/ebb/subcommands.h"

namespace ebb::command {

void read_onnx_initializers(const std::string& path, const detail::TakeArray& /*take*/,
                            const detail::ExcuseArray& /*excuse*/,
                            const detail::WantArray& /*want*/) {
  detail::fail(
      "cannot read '{}': Ebb was built without ONNX; install libonnx-dev and libprotobuf-dev, and "
      "configure with -Donnx=enabled",
      path);
}

void run(const RunOptions& options) { read_onnx_initializers(options.model, {}, {}, {}); }

}  // namespace ebb::command
