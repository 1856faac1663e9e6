// Finding a file that another one names, as a model does its weights. It is all in this header
// because ebb-onnx uses it too, and libebb exports nothing private.
#pragma once

#include <algorithm>
#include <filesystem>
#include <string>

#include "devices/base/fail.h"

namespace ebb::detail {

/// The real path of `name`, which the file at `path` gave, relative to that file's folder.
///
/// The name may come from a stranger, so the result must lie inside that folder. The one way out is
/// that of Hugging Face's cache, where both files are links into one folder of blobs. An error
/// gives only the reason, for the caller to say which files it is about.
inline std::filesystem::path file_beside(const std::string& path, const std::string& name) try {
  namespace fs = std::filesystem;
  const fs::path relative(name);
  if (name.empty() || name.find('\0') != std::string::npos || relative.is_absolute() ||
      std::find(relative.begin(), relative.end(), "..") != relative.end()) {
    fail("it must be a relative path inside the model's folder, without '..'");
  }
  const fs::path first = fs::absolute(path), folder = fs::canonical(first.parent_path());
  const fs::path second = folder / relative;
  fs::path file = fs::canonical(second);
  if (std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first == folder.end()) {
    return file;
  }
  const auto linked_folder = [](const fs::path& link) {
    return fs::canonical((link.parent_path() / fs::read_symlink(link)).parent_path());
  };
  if (fs::is_symlink(first) && fs::is_symlink(second)) {
    // A blob that repositories share is itself a link, from CACHE/REPO/blobs to CACHE/blobs/XX.
    const fs::path blobs = linked_folder(first), home = file.parent_path();
    const bool is_shared = blobs.filename() == "blobs" &&
                           home.parent_path() == blobs.parent_path().parent_path() / "blobs";
    if (linked_folder(second) == blobs && (home == blobs || is_shared)) return file;
  }
  fail("it is a link that leads out of the model's folder; copy the data there");
} catch (const std::filesystem::filesystem_error& error) {
  fail("{}", error.code().message());
}

}  // namespace ebb::detail
