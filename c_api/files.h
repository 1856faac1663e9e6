// What the C functions for files need beyond one call of Ebb.
#pragma once

#include <ebb/checkpoint.h>

#include "c_api/status.h"

namespace ebb::c_api {

inline Checkpoint checkpoint_of(const Scope& model, Optimizer& optimizer) {
  Checkpoint checkpoint(model);
  checkpoint.add("optimizer", optimizer);
  return checkpoint;
}

inline Tensor tensor_named(const TensorMap& map, const std::string& name) {
  const auto found = map.find(name);
  if (found == map.end()) refuse(EBB_INVALID_ARGUMENT, "there is no tensor named '{}'", name);
  return found->second;
}

}  // namespace ebb::c_api
