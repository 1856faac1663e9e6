// A named array in the host's memory, as files hold them.
#pragma once

#include <functional>

#include "framework/files/safetensors_header.h"

namespace ebb::detail {

struct HostArray : TensorEntry {
  std::vector<std::byte> data;  ///< row-major
};

/// Readers hand over one array at a time, so that memory need not hold a whole file.
using TakeArray = std::function<void(HostArray array)>;

/// Is told why one array of a file cannot be read though others can. True passes over that array.
using ExcuseArray = std::function<bool(const std::string& name, const std::string& reason)>;

/// Reorders data whose first index varies fastest.
void from_column_major(HostArray& array);

}  // namespace ebb::detail
