// NumPy's .npy and .npz files.
#pragma once

#include "framework/formats/host_array.h"

namespace ebb::detail {

inline constexpr std::string_view npy_magic = "\x93NUMPY";

/// The array has no name.
HostArray read_npy_file(const std::string& path);
void read_npz_file(const std::string& path, const TakeArray& take, const ExcuseArray& excuse = {},
                   const WantArray& want = {});

// NumPy has no bf16, so that is written as f32. Both replace the file atomically.
void write_npy_file(const std::string& path, const HostArray& array);
void write_npz_file(const std::string& path, std::span<const HostArray> arrays);

}  // namespace ebb::detail
