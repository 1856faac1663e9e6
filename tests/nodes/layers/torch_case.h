// The form of the cases in torch_results.h.
#pragma once

#include <ebb/recurrent.h>

#include <string>
#include <vector>

namespace ebb::test {

/// A layer from 3 inputs to a width of 2.
struct TorchCase {
  struct Array {
    std::string name;
    Shape shape;
    std::vector<double> values;
  };

  std::string kind;
  RecurrentOptions options;
  /// The outputs, the final hidden values and an LSTM's final memory.
  std::vector<Array> results;
  /// Of the layer's parameters, the inputs `x`, and `h0` and `c0` if there is an initial state.
  std::vector<Array> gradients;
};

}  // namespace ebb::test
