// A temporary folder for tests of files, and checks on the errors about them.
#pragma once

#include <doctest/doctest.h>
#include <ebb/error.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>
#include <string>

namespace ebb::testing {

class ScratchFolder {
 public:
  ScratchFolder() : path_(std::filesystem::temp_directory_path() / "ebb-test-XXXXXX") {
    REQUIRE(::mkdtemp(path_.data()) != nullptr);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }
  std::string path(const std::string& name) const { return path_ + '/' + name; }

  /// Returns the file's path.
  std::string write(const std::string& name, const std::string& contents) const {
    std::filesystem::remove(path(name));  // truncating makes some file systems wait for the disk
    std::ofstream(path(name), std::ios::binary) << contents;
    return path(name);
  }

  std::set<std::string> names() const {
    std::set<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator(path_)) {
      names.insert(entry.path().filename());
    }
    return names;
  }

 private:
  std::string path_;
};

inline std::string contents_of(const std::string& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return contents.str();
}

/// Checks that `action` throws an Error that names `path` and contains `reason`.
template <class Action>
void check_file_error(const std::string& path, const std::string& reason, const Action& action) {
  std::string message = "(no error)";
  try {
    action();
  } catch (const Error& error) {
    message = error.what();
  }
  INFO("expected '", reason, "' in: ", message);
  CHECK(message.find(path) != std::string::npos);
  CHECK(message.find(reason) != std::string::npos);
}

/// The folder of reference files that EBB_DATA names, or nothing.
inline std::string reference_folder() {
  const char* folder = std::getenv("EBB_DATA");
  return folder == nullptr ? "" : folder;
}

}  // namespace ebb::testing
