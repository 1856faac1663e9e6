// Saving and loading parameters as safetensors, with PyTorch's names and shapes.
#pragma once

#include <ebb/model.h>

#include <string>

namespace ebb {

/// Writes the parameters of a model, or those of a scope under their names within it. After any
/// failure the old file is whole.
void save(const std::string& path, const Scope& scope);

/// Replaces the values of the same. The file must hold exactly their names and shapes, in any
/// floating type. After a failure nothing has changed.
void load(const std::string& path, const Scope& scope);

}  // namespace ebb
