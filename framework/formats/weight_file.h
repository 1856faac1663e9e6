// Streaming named arrays from a safetensors file or one of PyTorch's.
#pragma once

#include <memory>

#include "framework/files/read_lease.h"
#include "framework/formats/pytorch_file.h"
#include "framework/formats/safetensors.h"

namespace ebb::detail {

/// list_pytorch_file, or null to refuse such files. A program that never passes it links none of
/// it.
using PytorchLister = decltype(&list_pytorch_file);

/// Keeps the file open, so a save to the same path meanwhile does not change what it reads.
class WeightFile {
 public:
  /// Checks the whole header against the file, and reads no tensor.
  explicit WeightFile(InputFile file, PytorchLister lister = list_pytorch_file);
  explicit WeightFile(const std::string& path) : WeightFile(InputFile(path)) {}

  const InputFile& file() const { return file_; }
  bool is_pytorch() const { return is_pytorch_; }
  /// Those of safetensors are in the order of their data in the file.
  const std::vector<StoredTensor>& entries() const { return header_.tensors; }
  const Metadata& metadata() const { return header_.metadata; }

  /// Waits for writers, and reads all of a file that has checksums, which must match. What is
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

  /// Fills `bytes` from byte `offset` of `entries()[entry]`, as its elements lie in the file. Of a
  /// type that is widened, they must be whole elements. Threads may call it at once.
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
  bool is_pytorch_;
  SafetensorsHeader header_;
  std::vector<SummedRange> summed_;  ///< of a PyTorch file
  std::uint64_t data_start_ = 0;
  std::uint32_t header_crc_ = 0;
  std::optional<ReadLease> lease_;
  std::vector<Copy> copies_;  ///< of each entry as it is stored, or null
};

}  // namespace ebb::detail
