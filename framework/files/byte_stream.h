// The contents of a plain or gzip file, read from start to end.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "framework/files/input_file.h"

struct z_stream_s;

namespace ebb::detail {

/// The most that so many compressed bytes may unpack to, so that a small file cannot fill memory.
std::uint64_t max_unpacked_bytes(std::uint64_t packed);

/// Gzip is recognised by its first bytes, whatever the file's name, and may have several members.
/// A member's checksum comes last, so only a reader that reaches the end has seen all corruption.
class ByteStream {
 public:
  explicit ByteStream(InputFile file);
  explicit ByteStream(std::string path) : ByteStream(InputFile(std::move(path))) {}

  /// The bytes in all, if that is known without reading them: not for gzip, nor for a pipe.
  std::optional<std::uint64_t> size() const { return gzip_ ? std::nullopt : file_.size(); }

  /// Reads on, and returns the count of bytes, which is short only at the end of the contents.
  /// Gzip that is cut short or corrupt is an error, and so is a file that was rewritten meanwhile.
  std::size_t read(std::span<std::byte> bytes);

  /// Appends to a string or a vector of bytes until it has `most`, or the contents end. Its size
  /// follows the bytes that are there, so `most` may come from a header that is not yet trusted.
  template <class Bytes>
  void append_to(Bytes& bytes, std::size_t most = SIZE_MAX) {
    // Reserved pages cost nothing until written, and few files unpack to 8 times their size.
    const std::uint64_t guess = std::min<std::uint64_t>(8 * file_.size().value_or(0), 1 << 28);
    bytes.reserve(std::min(most, size().value_or(guess) + 1));
    for (std::size_t done = bytes.size(); done == bytes.size() && done < most;) {
      const std::size_t spare = std::min<std::size_t>(bytes.capacity() - done, 1 << 20);
      bytes.resize(std::min(done + (spare > 0 ? spare : 1 << 16), most));
      done += read(std::as_writable_bytes(std::span(bytes)).subspan(done));
      if (done < bytes.size()) return bytes.resize(done);
    }
  }
  /// The next `most` bytes, or all that are left.
  std::string read_text(std::size_t most = SIZE_MAX) {
    std::string text;
    append_to(text, most);
    return text;
  }

  /// For errors that name the file.
  const InputFile& file() const { return file_; }

 private:
  std::size_t read_raw(std::span<std::byte> bytes);
  bool has_input();
  std::size_t unpack_some(std::span<std::byte> bytes);

  InputFile file_;
  std::vector<std::byte> buffer_;
  std::string_view pending_;          ///< the part of the buffer that is still to be used
  std::shared_ptr<z_stream_s> gzip_;  ///< null if the file is plain
  std::uint64_t unpacked_ = 0;
};

}  // namespace ebb::detail
