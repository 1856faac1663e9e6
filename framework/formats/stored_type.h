// The element types of safetensors and NumPy files, and the types of Ebb that hold them exactly.
#pragma once

#include <ebb/dtype.h>

#include <algorithm>
#include <span>
#include <string_view>

namespace ebb::detail {

struct StoredType {
  std::string_view safetensors_name, numpy_name;  ///< the second is empty if NumPy lacks it
  DType dtype;
  std::size_t bytes = size_of(dtype);  ///< of an element in the file
  /// Null for a type that Ebb has. Otherwise it converts in place: `elements` starts with the
  /// stored ones, and ends up full of `dtype`. A number that does not fit is an error.
  void (*widen)(std::span<std::byte> elements) = nullptr;
};

/// Those that Ebb has come first.
std::span<const StoredType> stored_types();

/// The type to write for `dtype`.
inline const StoredType& stored_type_of(DType dtype) {
  return *std::ranges::find(stored_types(), dtype, &StoredType::dtype);
}

}  // namespace ebb::detail
