// What PyTorch's dynamo exporter notes about the module that a file comes from.
#pragma once

#include <map>

#include "nodes/onnx/source.h"

namespace ebb::detail::onnx {

/// Values of the metadata of the model's own graph. Each is empty if the file has none.
struct PytorchNotes {
  struct OfValue {
    std::string kind;         ///< PARAMETER, BUFFER and so on
    std::string folded_from;  ///< Python's list of the names that it was computed from
  };

  std::string signature;  ///< with lines such as: p_fc_bias: PARAMETER target='fc.bias'
  std::map<std::string, OfValue> values;
  std::vector<std::string> calls;  ///< for each node, with arguments such as %p_fc_bias
};

/// Gives initializers their origins, and parts those that were merged for having equal values.
void apply_notes(const PytorchNotes& notes, Source& source);

}  // namespace ebb::detail::onnx
