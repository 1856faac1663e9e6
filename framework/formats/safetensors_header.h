// The JSON header of a safetensors file, to and from plain structures.
#pragma once

#include <ebb/dtype.h>
#include <ebb/shape.h>

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "framework/formats/stored_type.h"

namespace ebb::detail {

/// The limit of the format's own library.
inline constexpr std::uint64_t max_header_bytes = 100'000'000;

using Metadata = std::map<std::string, std::string>;

/// Empty if the key is not there.
inline std::string value_of(const Metadata& metadata, const std::string& key) {
  return metadata.contains(key) ? metadata.at(key) : "";
}

struct TensorEntry {
  std::string name;
  DType dtype = DType::f32;
  Shape shape;

  std::uint64_t bytes() const { return shape.size() * size_of(dtype); }
  bool operator==(const TensorEntry&) const = default;
};

/// A tensor in a file, with the `dtype` that it is read as.
struct StoredTensor : TensorEntry {
  std::uint64_t begin = 0, end = 0;   ///< from the start of the data
  const StoredType* type = nullptr;   ///< null if Ebb cannot read it; it has no shape or dtype then
  std::string problem = {};           ///< why Ebb cannot
  std::optional<Shape> strides = {};  ///< in elements, unless those lie in row-major order

  std::uint64_t stored_bytes() const { return end - begin; }
  /// From its first element to its last, once they are of `dtype`.
  std::uint64_t span_bytes() const { return stored_bytes() / type->bytes * size_of(dtype); }
};

struct SafetensorsHeader {
  std::vector<StoredTensor> tensors;  ///< in the order of their data
  Metadata metadata;
};

/// For data laid end to end in the order of `entries`. Padded to a multiple of 8 bytes.
std::string format_safetensors_header(std::span<const TensorEntry> entries,
                                      const Metadata& metadata);

// Errors of these two give only a reason; see naming_file().
/// The tensors must cover `data_bytes` exactly.
SafetensorsHeader parse_safetensors_header(std::string_view text, std::uint64_t data_bytes);
/// The name of each tensor's file, from the index of a model that is saved in shards.
std::map<std::string, std::string> parse_safetensors_index(std::string_view text);

}  // namespace ebb::detail
