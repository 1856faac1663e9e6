// The element types of safetensors and NumPy files, and the types of Ebb that hold them exactly.
#pragma once

#include <ebb/dtype.h>

#include <span>
#include <string_view>

namespace ebb::detail {

struct StoredType {
  std::string_view safetensors_name, numpy_name;  ///< the second is empty if NumPy lacks it
  DType dtype;
  std::size_t bytes = size_of(dtype);  ///< of an element in the file
  /// Null for a type that Ebb has. Otherwise it fills `elements` with those of `dtype`, from the
  /// stored ones at its start. A number that does not fit is an error, which gives only the reason.
  void (*widen)(std::span<std::byte> elements) = nullptr;
};

/// Those that Ebb has come first, so a search by `dtype` finds the one to write.
std::span<const StoredType> stored_types();

}  // namespace ebb::detail
