// A named array in the host's memory, as files hold them.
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

/// Hands `take` the array that `read` gives. If `read` throws, that is an error unless excused.
void take_or_excuse(const InputFile& file, const std::string& name,
                    const std::function<HostArray()>& read, const TakeArray& take,
                    const ExcuseArray& excuse);

/// Throws unless a file has just the data that its shape needs. The error does not name the file.
void check_data_bytes(const Shape& shape, std::uint64_t needed, std::uint64_t found);

/// Reorders data whose first index varies fastest.
void from_column_major(HostArray& array);

}  // namespace ebb::detail
