// Zip archives, as far as NumPy and PyTorch use them: stored or deflated members, and ZIP64.
#pragma once

#include <memory>
#include <vector>

#include "framework/files/input_file.h"

struct zip;

namespace ebb::detail {

using ZipHandle = std::unique_ptr<::zip, void (*)(::zip*)>;

/// Bytes of a file, with the CRC-32 that they should have.
struct SummedRange {
  std::uint64_t begin, bytes;
  std::uint32_t crc;
};

class ZipReader {
 public:
  /// Checks the directory against the file, which must outlive this, and unpacks nothing.
  explicit ZipReader(const InputFile& file);
  ZipReader(const ZipReader&) = delete;
  ZipReader& operator=(const ZipReader&) = delete;

  const std::vector<std::string>& names() const { return names_; }
  /// Checks the checksum, and that all the reads together stay within max_unpacked_bytes().
  std::vector<std::byte> read(std::size_t member);
  /// Where a member lies in the file. A compressed one is an error.
  SummedRange locate(std::size_t member);

  /// How libzip reads the file.
  struct Cursor {
    const InputFile& file;
    std::uint64_t offset = 0;
  };

 private:
  const InputFile& file_;
  Cursor cursor_;
  ZipHandle archive_;
  std::vector<std::string> names_;
  std::uint64_t unpacked_ = 0;
};

struct ZipMember {
  std::string name;
  std::vector<std::span<const std::byte>> pieces;  ///< its contents, end to end
};

/// Replaces the file atomically, and compresses nothing.
void write_zip(const std::string& path, std::span<const ZipMember> members);

}  // namespace ebb::detail
