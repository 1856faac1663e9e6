// Streaming named arrays to and from a safetensors file.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "framework/files/input_file.h"
#include "framework/files/read_lease.h"
#include "framework/formats/safetensors_header.h"

namespace ebb::detail {

/// Puts the row-major bytes of `entries[entry]`, from byte `offset` on, in all of `chunk`.
using FillChunk =
    std::function<void(std::size_t entry, std::size_t offset, std::span<std::byte> chunk)>;

/// Replaces the file atomically and durably: after any failure, or an exception from `fill`, the
/// old one is whole. Chunks are a few MB at most, aligned, and hold whole elements. Entries are
/// filled widest type first, so that each is aligned in the file, and otherwise in the given order.
/// If the metadata's "format" is "ebb", it gets a "checksum".
void write_safetensors(const std::string& path, std::span<const TensorEntry> entries,
                       const Metadata& metadata, const FillChunk& fill);

/// Keeps the file open, so a save to the same path meanwhile does not change what it reads.
class SafetensorsReader {
 public:
  /// Checks the whole header against the file, and reads no tensor.
  explicit SafetensorsReader(InputFile file);
  explicit SafetensorsReader(const std::string& path) : SafetensorsReader(InputFile(path)) {}

  const InputFile& file() const { return file_; }
  /// In the order of their data in the file.
  const std::vector<StoredTensor>& entries() const { return header_.tensors; }
  const Metadata& metadata() const { return header_.metadata; }

  /// Waits for writers, and reads all of a file that has Ebb's checksum, which must match. What is
  /// read after this is of one version if file().check_unchanged() passes at the end.
  void verify() const;

  /// In place of verify(), for a caller that cannot take back what it has read: the `wanted`
  /// entries then stay as they are, whoever writes to the file. Writers are made to wait, or, where
  /// that cannot be done or the entries are small, these are copied into memory.
  void hold(std::span<const std::size_t> wanted, int threads);
  /// Throws if a writer is waiting, since the system makes it wait for a limited time only.
  void check_held() const {
    if (lease_ && lease_->is_contested()) file_.reject_changed();
  }
  /// Lets writers go on. Throws if one has stopped waiting already.
  void release();

  /// Fills `bytes` from byte `offset` of `entries()[entry]`. Of a type that is widened, they must
  /// be whole elements. Threads may call it at once.
  void read(std::size_t entry, std::size_t offset, std::span<std::byte> bytes) const;

 private:
  using Copy = std::unique_ptr<std::byte[]>;  // NOLINT(modernize-avoid-c-arrays): not zeroed

  /// Another writer may have a "checksum" of another kind.
  bool has_checksum() const {
    return metadata().contains("checksum") && value_of(metadata(), "format") == "ebb";
  }
  /// A write that was under way when the file was opened does not show in its modification time.
  void check_header_unchanged() const;
  /// Fills the copies and checks the checksum in one pass, so that the checksum covers the copies.
  void read_through(int threads) const;

  InputFile file_;
  SafetensorsHeader header_;
  std::uint64_t data_start_ = 0;
  std::uint32_t header_crc_ = 0;
  std::optional<ReadLease> lease_;
  std::vector<Copy> copies_;  ///< of each entry as it is stored, or null
};

}  // namespace ebb::detail
