// Files of named arrays: the readers and writers of each format, and the choice among them.
#pragma once

#include <functional>

#include "framework/files/input_file.h"
#include "framework/formats/safetensors_header.h"

namespace ebb::detail {

struct HostArray : TensorEntry {
  std::vector<std::byte> data;  ///< row-major
};

/// Readers hand over one array at a time, so that memory need not hold a whole file.
using TakeArray = std::function<void(HostArray array)>;

/// Is told why one array of a file cannot be read though others can. True passes over that array.
using ExcuseArray = std::function<bool(const std::string& name, const std::string& reason)>;

/// Whether to read an array at all, where the format lets one be passed over.
using WantArray = std::function<bool(const std::string& name)>;

struct ArrayFileInfo {
  std::string format;  ///< "safetensors", "pytorch", "npy", "npz" or "dynet"
  Metadata metadata = {};
};

/// The format is recognised by content, as is an index of safetensors files. The array of a .npy
/// file is named for the file.
ArrayFileInfo read_array_file(const std::string& path, const TakeArray& take,
                              const ExcuseArray& excuse = {}, const WantArray& want = {});
/// Whether the content, whatever the name, is of one of those formats.
bool holds_arrays(const std::string& path);

/// The format follows from the extension. Only safetensors keeps metadata.
void write_array_file(const std::string& path, std::span<const HostArray> arrays,
                      const Metadata& metadata = {});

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

/// Hands `take` the array that `read` gives. Any error but a FileError may be excused.
void take_or_excuse(const InputFile& file, const std::string& name,
                    const std::function<HostArray()>& read, const TakeArray& take,
                    const ExcuseArray& excuse);

/// Throws unless a file has just the data that its shape needs. The error does not name the file.
void check_data_bytes(const Shape& shape, std::uint64_t needed, std::uint64_t found);

/// Reorders data whose first index varies fastest.
void from_column_major(HostArray& array);

}  // namespace ebb::detail
