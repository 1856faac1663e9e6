// Zip archives, as far as NumPy uses them: stored or deflated members, and ZIP64.
#pragma once

#include <memory>
#include <vector>

#include "framework/files/input_file.h"

struct zip;

namespace ebb::detail {

using ZipHandle = std::unique_ptr<::zip, void (*)(::zip*)>;

class ZipReader {
 public:
  /// Checks the directory against the file, and unpacks nothing.
  explicit ZipReader(const std::string& path);

  const std::vector<std::string>& names() const { return names_; }
  /// Checks the checksum, and that all the reads together stay within max_unpacked_bytes().
  std::vector<std::byte> read(std::size_t member);
  const InputFile& file() const { return file_; }

 private:
  InputFile file_;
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
