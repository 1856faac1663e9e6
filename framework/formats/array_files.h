// Files of named arrays: the readers and writers of each format, and the choice among them.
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

inline constexpr std::string_view npy_magic = "\x93NUMPY";

/// The array has no name.
HostArray read_npy_file(const std::string& path);
void read_npz_file(const std::string& path, const TakeArray& take, const ExcuseArray& excuse = {},
                   const WantArray& want = {});
// NumPy has no bf16, so that is written as f32. Both replace the file atomically.
void write_npy_file(const std::string& path, const HostArray& array);
void write_npz_file(const std::string& path, std::span<const HostArray> arrays);

/// A model of DyNet 2's TextFileSaver, as f32 and without gradients. The second record of one name
/// gets "#2" after it, and so on.
void read_dynet_file(const std::string& path, const TakeArray& take);

}  // namespace ebb::detail
