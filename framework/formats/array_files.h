// Choosing the reader or the writer for a file of arrays.
#pragma once

#include "framework/formats/host_array.h"

namespace ebb::detail {

struct ArrayFileInfo {
  std::string format;  ///< "safetensors", "npy", "npz" or "dynet"
  std::map<std::string, std::string> metadata = {};
};

/// The format is recognised by content, as is an index of safetensors files. The array of a .npy
/// file is named for the file.
ArrayFileInfo read_array_file(const std::string& path, const TakeArray& take,
                              const ExcuseArray& excuse = {}, const WantArray& want = {});
/// Whether the content, whatever the name, is of one of those formats.
bool holds_arrays(const std::string& path);

/// The format follows from the extension. Only safetensors keeps metadata.
void write_array_file(const std::string& path, std::span<const HostArray> arrays,
                      const std::map<std::string, std::string>& metadata = {});

/// In lower case, with its dot.
std::string extension_of(const std::string& path);

}  // namespace ebb::detail
