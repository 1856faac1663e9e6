// A context, a model and a graph for tests that import small models.
#pragma once

#include <functional>

#include "tests/framework/files/scratch_folder.h"
#include "tests/nodes/onnx/wire_format.h"

namespace ebb::testing::wire {

using Floats = std::vector<float>;

struct Rig {
  Context context{{.device = "cpu", .threads = 1}};
  Model model{context};
  Graph graph{context};

  Floats run(const OnnxFile& source, const std::vector<Expr>& inputs = {}) {
    return OnnxFunction(Model(context), source)(graph, inputs)[0].to_vector();
  }
};

inline void check_refused(const std::string& reason, const std::function<void()>& action) {
  check_file_error("", reason, action);
}

}  // namespace ebb::testing::wire
