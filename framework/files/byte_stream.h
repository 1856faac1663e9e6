// The contents of a plain or gzip file, read from start to end.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "framework/files/input_file.h"

namespace ebb::detail {

/// The most that so many compressed bytes may unpack to, so that a small file cannot fill memory.
std::uint64_t max_unpacked_bytes(std::uint64_t packed);

/// Gzip is recognised by its first bytes, whatever the file's name, and may have several members.
/// A member's checksum comes last, so only a reader that reaches the end has seen all corruption.
class ByteStream {
 public:
  explicit ByteStream(InputFile file);
  explicit ByteStream(std::string path) : ByteStream(InputFile(std::move(path))) {}
  ~ByteStream();

  /// The bytes in all, if that is known without reading them: not for gzip, nor for a pipe.
  std::optional<std::uint64_t> size() const { return inflater_ ? std::nullopt : file_.size(); }

  /// Reads on, and returns the count of bytes, which is short only at the end of the contents.
  /// Gzip that is cut short, corrupt or followed by other bytes than zeros is an error.
  std::size_t read(std::span<std::byte> bytes);
  /// `bytes` and all that is left after them, but no more than `most` in all.
  std::vector<std::byte> read_all(std::vector<std::byte> bytes = {}, std::size_t most = SIZE_MAX);

  /// For errors that name the file.
  const InputFile& file() const { return file_; }

 private:
  class Inflater;

  /// Whether any input is pending, after reading more if none was.
  bool has_input();
  std::size_t copy_some(std::span<std::byte> bytes);

  InputFile file_;
  std::vector<std::byte> buffer_;
  std::span<std::byte> pending_;        ///< the part of `buffer_` that is read but not yet used
  std::unique_ptr<Inflater> inflater_;  ///< null for a plain file
};

}  // namespace ebb::detail
