// Zip archives, as far as NumPy uses them: stored or deflated members, and ZIP64.
#pragma once

#include <vector>

#include "framework/files/atomic_file.h"
#include "framework/files/input_file.h"

namespace ebb::detail {

struct ZipMember {
  std::string name;
  bool encrypted = false;
  std::uint64_t method = 0;  ///< of packing; 0 is none
  std::uint32_t checksum = 0;
  std::uint64_t bytes = 0, packed_bytes = 0;
  std::uint64_t offset = 0;  ///< of its local header
};

class ZipReader {
 public:
  /// Checks the directory against the file, and unpacks nothing.
  explicit ZipReader(const std::string& path);

  const std::vector<ZipMember>& members() const { return members_; }
  /// Checks the checksum, and that all the reads together stay within max_unpacked_bytes().
  std::vector<std::byte> read(const ZipMember& member);
  const InputFile& file() const { return file_; }

 private:
  std::vector<std::byte> read_range(std::uint64_t offset, std::uint64_t bytes) const;
  std::vector<std::byte> read_directory() const;

  InputFile file_;
  std::uint64_t size_, unpacking_room_;
  std::vector<ZipMember> members_;
};

/// Stores members without compressing them. Until commit(), the path keeps its old file.
class ZipWriter {
 public:
  explicit ZipWriter(const std::string& path) : path_(path), file_(path) {}

  /// The member's contents are the pieces, end to end.
  void add(const std::string& name, std::span<const std::span<const std::byte>> pieces);
  void commit();

 private:
  void write(std::span<const std::byte> bytes);

  std::string path_;
  AtomicFile file_;
  std::string directory_;
  std::uint64_t offset_ = 0, count_ = 0;
};

}  // namespace ebb::detail
