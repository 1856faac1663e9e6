// Opening a file of weights, checking its checksums, and keeping writers away while it is read.
#include "framework/formats/weight_file.h"

#include <zlib.h>

#include <algorithm>

#include "framework/files/parallel_read.h"

namespace ebb::detail {
namespace {

constexpr std::uint64_t piece_bytes = 1 << 20;
/// Up to this size, a copy in memory costs too little to be worth keeping writers waiting.
constexpr std::uint64_t small_copy_bytes = 64 << 20;

}  // namespace

WeightFile::WeightFile(InputFile file, PytorchLister lister)
    : file_(std::move(file)), is_pytorch_(may_be_pytorch(file_.start(64))) {
  if (is_pytorch_) {
    if (!lister) file_.reject("it is a zip archive or PyTorch's, and not a safetensors file");
    header_.tensors = naming_file(file_.path(), [&] { return lister(file_, summed_); });
  } else {
    std::string text = read_safetensors_header(file_);
    data_start_ = sizeof(std::uint64_t) + text.size();
    header_ = naming_file(
        file_.path(), [&] { return parse_safetensors_header(text, *file_.size() - data_start_); });
    header_crc_ = crc_of_blank_header(std::move(text));
  }
  copies_.resize(entries().size());
}

void WeightFile::read_through(int threads) const {
  struct Piece {
    std::uint64_t begin, bytes;
    std::byte* copy;
    std::uint32_t crc = 0;
  };
  std::vector<Piece> pieces;
  std::uint64_t total = 0;
  const auto add = [&](std::uint64_t begin, std::uint64_t bytes, std::byte* copy) {
    for (std::uint64_t done = 0; done < bytes; done += piece_bytes) {
      pieces.push_back(
          {begin + done, std::min(piece_bytes, bytes - done), copy ? copy + done : nullptr});
    }
    total += bytes;
  };
  for (const SummedRange& range : summed_) add(range.begin, range.bytes, nullptr);
  const bool is_summed = has_checksum();
  for (std::size_t i = 0; i < copies_.size(); ++i) {
    if (copies_[i] || is_summed)
      add(data_start_ + entries()[i].begin, entries()[i].stored_bytes(), copies_[i].get());
  }
  // A piece is read in parts that stay in a core's cache.
  constexpr std::uint64_t part_bytes = 1 << 18;
  ParallelRead(threads, total, part_bytes)
      .run(pieces.size(), [&](std::size_t i, std::byte* buffer) {
        auto& [begin, bytes, copy, crc] = pieces[i];
        for (std::uint64_t done = 0; done < bytes; done += part_bytes) {
          const std::span part(copy ? copy + done : buffer, std::min(part_bytes, bytes - done));
          file_.read_at(begin + done, part);
          if (is_summed || !copy) crc = continue_crc(crc, part);
        }
      });
  file_.check_unchanged();

  auto next = pieces.begin();
  const auto crc_of_next = [&](std::uint64_t bytes, std::uint32_t crc) {
    for (; bytes > 0; bytes -= next++->bytes)
      crc = crc32_combine(crc, next->crc, static_cast<z_off_t>(next->bytes));
    return crc;
  };
  for (const SummedRange& range : summed_) {
    if (crc_of_next(range.bytes, 0) != range.crc)
      file_.reject("its data at byte {} is corrupt; copy or download the file again", range.begin);
  }
  if (!is_summed) return;
  const std::string found = fmt::format("crc32:{:08x}", crc_of_next(total, header_crc_)),
                    &stated = metadata().at("checksum");
  if (found == stated) return;
  file_.reject("it is damaged, or has been edited: its checksum is {}, but its contents give {}",
               stated, found);
}

void WeightFile::check_header_unchanged() const {
  if (!is_pytorch_ && crc_of_blank_header(read_safetensors_header(file_)) != header_crc_)
    file_.reject_changed();
}

void WeightFile::verify() const {
  file_.await_writers();
  check_header_unchanged();
  read_through(1);
}

void WeightFile::hold(std::span<const std::size_t> wanted, int threads) {
  if (!file_.descriptor().is_open()) return read_through(threads);
  std::uint64_t bytes = 0;
  for (const std::size_t i : wanted) bytes += entries()[i].stored_bytes();
  if (bytes > small_copy_bytes) lease_.emplace(file_.descriptor());
  if (!lease_ || lease_->answer() != ReadLease::Answer::granted) {
    lease_.reset();
    if (!has_checksum()) file_.await_writers();
    for (const std::size_t i : wanted)
      copies_[i] = Copy(new std::byte[entries()[i].stored_bytes()]);
  }
  check_header_unchanged();
  read_through(threads);
}

void WeightFile::release() {
  if (!lease_ || lease_->release()) return;
  file_.reject(
      "a writer stopped waiting for this slow read, so the values may be a mix; load again");
}

void WeightFile::read(std::size_t entry, std::size_t offset, std::span<std::byte> bytes) const {
  if (entry >= entries().size()) {
    file_.reject("it has {} tensors, so none has the index {}", entries().size(), entry);
  }
  const StoredTensor& tensor = entries()[entry];
  const StoredType* type = tensor.type;
  if (!type) file_.reject("'{}' {}", tensor.name, tensor.problem);
  if (const std::uint64_t all = tensor.span_bytes(); offset > all || bytes.size() > all - offset) {
    file_.reject("'{}' has {} bytes, too few to give {} from offset {}", tensor.name, all,
                 bytes.size(), offset);
  }
  const std::size_t growth = size_of(type->dtype) / type->bytes;
  const std::span as_stored = bytes.first(bytes.size() / growth);
  if (const Copy& copy = copies_[entry]) {
    std::copy_n(copy.get() + offset / growth, as_stored.size(), as_stored.data());
  } else {
    file_.read_at(data_start_ + tensor.begin + offset / growth, as_stored);
  }
  try {
    if (type->widen) type->widen(bytes);
  } catch (const Error& error) {
    fail("'{}' in '{}': {}", tensor.name, file_.path(), error.what());
  }
}

}  // namespace ebb::detail
