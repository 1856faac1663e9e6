// Saving and loading parameters as safetensors, with PyTorch's names and shapes.
#pragma once

#include <ebb/model.h>

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace ebb {

/// Says that a file's tensor and a parameter have rows in common. In the order of a list, links
/// with the same parameter join tensors, and links with the same tensor split it.
struct TensorLink {
  std::string tensor, parameter;
  Integer rows = 0;         ///< by default an equal share of the parameter's
  bool transposed = false;  ///< the file has the matrix's rows as its columns
};

struct LoadOptions {
  /// Takes only the file's names that start with this, and takes it off them.
  std::string prefix = {};
  /// Then turns each of those into the name to load it under, or into "" to leave it out.
  std::function<std::string(const std::string& name)> rename = {};
  bool allow_missing = false;     ///< What the file lacks keeps its values.
  bool allow_unexpected = false;  ///< What only the file has is left out.
  bool allow_misshaped = false;   ///< What has another shape in the file keeps its values.
  /// After `prefix` and `rename`. Parameters with no link go by their own names.
  std::vector<TensorLink> links = {};
};

/// The names that a load has been allowed to pass over.
struct LoadReport {
  std::vector<std::string> missing, unexpected, misshaped;
};

struct SaveOptions {
  /// A floating type to round the parameters to. Buffers keep their own.
  std::optional<DType> dtype = {};
  /// Parameters with no link go by their own names. Quantized ones with a link are decoded.
  std::vector<TensorLink> links = {};
  /// Marks the file as PyTorch's, which transformers demands. It then has no checksum.
  bool as_pytorch = false;
};

/// Writes the parameters of a model, or those of a scope under their names within it. After any
/// failure the old file is whole.
void save(const std::string& path, const Scope& scope, const SaveOptions& options = {});

/// Replaces the values of the same, from a model's file, a checkpoint's, a state dictionary of
/// PyTorch or an index of shards.
/// Without options the file must hold exactly their names and shapes, in any floating type. After a
/// failure nothing has changed, or, if the disk failed midway, the parameters refuse any use until
/// they are loaded again. A writer at work on the file gives one version whole, or a failure.
LoadReport load(const std::string& path, const Scope& scope, const LoadOptions& options = {});
/// The same from the contents of such a file.
LoadReport load(std::span<const std::byte> contents, const Scope& scope,
                const LoadOptions& options = {});

/// As load(), but PyTorch's files are errors. So a static program links no code for zip or pickle.
LoadReport load_safetensors(const std::string& path, const Scope& scope,
                            const LoadOptions& options = {});
LoadReport load_safetensors(std::span<const std::byte> contents, const Scope& scope,
                            const LoadOptions& options = {});

}  // namespace ebb
