// A model to import into, and the notes that PyTorch's dynamo exporter leaves in a file.
#pragma once

#include <algorithm>

#include "tests/nodes/onnx/rig.h"

namespace ebb::testing::wire {

using Reals = std::vector<float>;

inline Text names_of(const std::vector<Parameter>& parameters) {
  std::vector<Text> names;
  names.reserve(parameters.size());
  for (const Parameter& parameter : parameters) names.push_back(parameter.name());
  std::sort(names.begin(), names.end());
  Text all;
  for (const Text& name : names) all += name + ' ';
  return all;
}

struct Trainee : Rig {
  /// The parameters, and after a bar the buffers.
  Text roles(const OnnxFile& source, const OnnxOptions& options = {}) const {
    const Model own(context);
    const OnnxFunction function(own, source, options);
    return names_of(own.parameters()) + "| " + names_of(own.buffers());
  }
};

inline Text metadata(int field, const Text& key, const Text& value) {
  return part(field, part(1, key) + part(2, value));
}
// Fields of a graph.
inline Text signature(const Text& lines) {
  return metadata(16, "pkg.torch.export.ExportedProgram.graph_signature", lines);
}
inline Text kind_of(const Text& name, const Text& kind) {
  return part(13,
              part(1, name) + metadata(4, "pkg.torch.export.graph_signature.InputSpec.kind", kind));
}
inline Text folded_from(const Text& name, const Text& list) {
  return part(13, part(1, name) + metadata(4, "pkg.onnxscript.optimizer.folded_from", list));
}
// And of a node.
inline Text traced_call(const Text& call) { return metadata(9, "pkg.torch.onnx.fx_node", call); }

}  // namespace ebb::testing::wire
