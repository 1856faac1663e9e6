// Writing a file so that its path always holds a whole one, old or new.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "framework/files/descriptor.h"

namespace ebb::detail {

/// Bytes go to a temporary file beside the destination, which `commit` renames. Without a commit
/// the destination is untouched and the temporary file is removed. One that a killed process has
/// left is removed by the next write in its folder.
class AtomicFile {
 public:
  /// Follows symbolic links and keeps an existing file's permissions. A destination that is
  /// read-only, or is not a regular file, is an error.
  explicit AtomicFile(std::string path);

  void write(std::span<const std::byte> bytes);
  /// Replaces bytes that have been written.
  void overwrite(std::uint64_t offset, std::span<const std::byte> bytes);
  /// On return the contents and the name are on disk.
  void commit();

  /// For a library that writes the contents, in place of write().
  const Descriptor& descriptor() const { return descriptor_; }
  [[noreturn]] void reject(std::string_view reason) const;

 private:
  /// Removes the file of this name, if there is one, when destroyed.
  struct Temporary {
    ~Temporary();
    std::string path;
    Descriptor lock;  ///< shows other writers that it is in use
  };

  std::filesystem::path follow_links() const;
  void create_temporary(mode_t mode);
  /// Turns a system call's failure into an error.
  void check(const char* call, int result) const;

  std::string path_;              ///< as the caller spelled it
  std::filesystem::path target_;  ///< absolute, and no link itself
  Temporary temporary_;
  Descriptor descriptor_;
  std::uint64_t size_ = 0, flushed_ = 0;
};

}  // namespace ebb::detail
