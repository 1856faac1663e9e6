// A file open for reading, whose errors name it.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "devices/base/fail.h"
#include "framework/files/descriptor.h"

namespace ebb::detail {

/// An error whose text names its file, so that naming_file() lets it pass.
struct FileError : Error {
  FileError(const std::string& path, std::string_view reason)
      : Error(fmt::format("cannot read '{}': {}", path, reason)) {}
};

/// Calls `read`, whose errors need only give a reason: this puts the file's name before that.
template <class Read>
auto naming_file(const std::string& path, const Read& read) try {
  return read();
} catch (const FileError&) {
  throw;
} catch (const Error& error) {
  throw FileError(path, error.what());
} catch (const std::bad_alloc&) {
  fail("cannot read '{}': its contents do not fit in memory", path);
}

class InputFile {
 public:
  /// A folder is an error. A pipe is not.
  explicit InputFile(std::string path);
  /// A file's contents in memory, which must outlive this. They are for read_at() alone.
  explicit InputFile(std::span<const std::byte> contents)
      : path_("(in memory)"), size_(contents.size()), contents_(contents) {}

  /// Opens the file and calls await_writers().
  static InputFile settled(std::string path) {
    InputFile file(std::move(path));
    file.await_writers();
    return file;
  }

  const std::string& path() const { return path_; }
  /// Not open for contents in memory.
  const Descriptor& descriptor() const { return descriptor_; }

  /// The bytes that it had when opened. A pipe has no size.
  std::optional<std::uint64_t> size() const { return size_; }
  /// The size, for a reader that must seek or open the file again. A pipe is an error.
  std::uint64_t regular_size() const {
    if (!size_) reject("it is a pipe or a device; name a regular file");
    return *size_;
  }
  /// When it was last written before it was opened, since the epoch.
  std::chrono::nanoseconds modified() const { return modified_; }

  /// Throws if the file has been written since it was opened.
  void check_unchanged() const;
  /// As check_unchanged(), but lets the file grow, as a log does.
  void check_unchanged_or_grown() const;
  /// As check_unchanged(), and also throws if the path now leads to another file.
  void check_not_replaced() const;
  /// Waits while a writer may be at work on the file, since check_unchanged() sees only the writes
  /// that begin later. Throws if the file changes meanwhile.
  void await_writers() const;
  /// Waits out the longest pause that a writer is expected to make, even if none has the file open.
  void await_rest() const;
  [[noreturn]] void reject_changed() const {
    reject("it was being written while it was read; try again once the writer has finished");
  }

  /// Up to `most` bytes from its start, and none of a pipe.
  std::string start(std::uint64_t most) const;
  /// Fills `bytes` from `offset`. Any number of threads may call it at once.
  void read_at(std::uint64_t offset, std::span<std::byte> bytes) const;

  /// Throws "cannot read 'path': reason".
  template <class... Arguments>
  [[noreturn]] void reject(fmt::format_string<const Arguments&...> reason,
                           const Arguments&... arguments) const {
    throw FileError(path_, fmt::vformat(reason, fmt::make_format_args(arguments...)));
  }

 private:
  bool has_rested(std::chrono::nanoseconds rest) const;
  void pause() const;

  std::string path_;
  Descriptor descriptor_;
  std::optional<std::uint64_t> size_;
  std::chrono::nanoseconds modified_{};
  std::span<const std::byte> contents_;  ///< in place of a descriptor
};

}  // namespace ebb::detail
