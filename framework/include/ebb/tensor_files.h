// Tensors to and from the files of NumPy, safetensors and DyNet.
#pragma once

#include <ebb/tensor.h>

#include <map>
#include <string>
#include <vector>

namespace ebb {

using TensorMap = std::map<std::string, Tensor>;

/// Reads a NumPy .npy file of any order and byte order. Integer types that Ebb lacks are widened.
Tensor read_npy(const std::string& path, const Device& device);
/// Replaces the file atomically. NumPy has no bf16, so that is written as f32.
void write_npy(const std::string& path, const Tensor& tensor);

/// Reads .npz, .npy, safetensors, an index of safetensors files or a DyNet text model, whichever
/// the content is. Integers and 8-bit floats that Ebb lacks are widened. Entries that Ebb cannot
/// hold, such as strings, are left out and logged; a file with no others is an error.
TensorMap read_tensors(const std::string& path, const Device& device);
/// Only those with these names, which must all be there and readable.
TensorMap read_tensors(const std::string& path, const Device& device,
                       const std::vector<std::string>& names);
/// Replaces the file atomically. Its extension, .npz or .safetensors, chooses the format.
void write_tensors(const std::string& path, const TensorMap& tensors);

}  // namespace ebb
