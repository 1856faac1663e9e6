// Recognising the files that are often handed to a reader by mistake.
#pragma once

#include <string_view>

namespace ebb::detail {

/// A clause such as "; it looks like a web page, ..." to end the error about a file that begins
/// with `start`, or nothing. Four bytes are enough.
inline std::string_view hint_at_file_kind(std::string_view start) {
  if (start.starts_with("PK\x03\x04"))
    return "; it looks like a zip archive, as PyTorch's .pt and NumPy's .npz are";
  if (start.starts_with("\x1f\x8b\x08")) return "; it looks compressed, so unpack it with gunzip";
  if (start.starts_with("\x93NUM")) return "; it looks like a NumPy .npy file";
  if (start.starts_with("vers"))
    return "; it looks like a Git LFS pointer, so fetch the file with git lfs pull";
  if (start.starts_with("<!DO") || start.starts_with("<!do") || start.starts_with("<htm"))
    return "; it looks like a web page, so download it again";
  return {};
}

}  // namespace ebb::detail
