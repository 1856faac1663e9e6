// Filling layers from a DyNet model, which read_tensors() reads.
#pragma once

#include <ebb/model.h>
#include <ebb/tensor_files.h>

namespace ebb {

struct DynetLSTMOptions {
  /// DyNet adds it as it runs, so it is not in the file. 1 is DyNet's default.
  double forget_bias = 1;
  /// Fills the reverse direction of a bidirectional layer, for which DyNet has a second builder.
  bool reverse = false;
};

/// Sets the parameters of the LSTM in `scope` to those of the VanillaLSTMBuilder whose collection
/// is `builder`, such as "/vanilla-lstm-builder/". After a failure nothing has changed.
void load_dynet_lstm(const Scope& scope, const TensorMap& tensors, std::string builder,
                     const DynetLSTMOptions& options = {});

}  // namespace ebb
