// A safetensors file: the header's length in 8 bytes, the header, then data, all little-endian.
#include "framework/formats/safetensors.h"

#include <libdeflate.h>
#include <zlib.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "framework/files/atomic_file.h"
#include "framework/files/file_kind.h"
#include "framework/files/parallel_read.h"

namespace ebb::detail {
namespace {

static_assert(std::endian::native == std::endian::little, "data is copied without swapping bytes");

constexpr std::uint64_t chunk_bytes = 1 << 20;
/// Up to this size, a copy in memory costs too little to be worth keeping writers waiting.
constexpr std::uint64_t small_copy_bytes = 64 << 20;

// The checksum is the CRC-32 of the whole file, taken with its own eight digits as zeros.
constexpr std::string_view before_checksum = R"("checksum":"crc32:)", blank_checksum = "00000000";

std::uint32_t continue_crc(std::uint32_t crc, std::span<const std::byte> bytes) {
  // A null pointer would start anew.
  return bytes.empty() ? crc : libdeflate_crc32(crc, bytes.data(), bytes.size());
}

std::uint32_t crc_of_blank_header(std::string text) {
  if (const std::size_t at = text.find(before_checksum); at != std::string::npos)
    text.replace(at + before_checksum.size(), blank_checksum.size(), blank_checksum);
  const std::uint64_t length = text.size();
  return continue_crc(continue_crc(0, std::as_bytes(std::span(&length, 1))),
                      std::as_bytes(std::span(text)));
}

std::string read_header_text(const InputFile& file) {
  if (file.regular_size() == 0) file.reject("it is empty");
  std::uint64_t length = 0;
  const std::string start = file.start(sizeof(length));
  if (start.size() < sizeof(length))
    file.reject("its {} bytes are too few for a safetensors file", start.size());
  std::memcpy(&length, start.data(), sizeof(length));
  if (length > max_header_bytes) {
    file.reject("it is not a safetensors file: its header would be {} bytes, of at most {}{}",
                length, max_header_bytes, hint_at_file_kind(start));
  }
  if (length > *file.size() - start.size()) {
    file.reject("its header needs {} bytes but the file has {}; it may be cut short{}",
                start.size() + length, *file.size(), hint_at_file_kind(start));
  }
  std::string text(length, '\0');
  file.read_at(start.size(), std::as_writable_bytes(std::span(text)));
  return text;
}

}  // namespace

void write_safetensors(const std::string& path, std::span<const TensorEntry> entries,
                       const Metadata& metadata, const FillChunk& fill) {
  std::vector<std::size_t> order(entries.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t entry) {  // The widest type comes first.
    return std::pair(-static_cast<int>(size_of(entries[entry].dtype)), entry);
  });
  std::vector<TensorEntry> ordered;
  ordered.reserve(order.size());
  for (const std::size_t entry : order) ordered.push_back(entries[entry]);
  Metadata written = metadata;
  const bool is_summed = value_of(metadata, "format") == "ebb";
  if (is_summed) written["checksum"] = fmt::format("crc32:{}", blank_checksum);
  std::string text;
  try {
    text = format_safetensors_header(ordered, written);
  } catch (const Error& error) {
    fail("cannot write '{}': {}", path, error.what());
  }

  AtomicFile file(path);
  const std::uint64_t length = text.size();
  file.write(std::as_bytes(std::span(&length, 1)));
  file.write(std::as_bytes(std::span(text)));
  std::uint32_t crc = crc_of_blank_header(text);
  std::vector<std::byte> buffer;
  for (const std::size_t entry : order) {
    const std::uint64_t bytes = entries[entry].bytes();
    for (std::uint64_t offset = 0; offset < bytes; offset += chunk_bytes) {
      const std::size_t count = std::min(chunk_bytes, bytes - offset);
      if (buffer.size() < count) buffer.resize(count);
      const std::span chunk(buffer.data(), count);
      fill(entry, offset, chunk);
      if (is_summed) crc = continue_crc(crc, chunk);
      file.write(chunk);
    }
  }
  if (is_summed) {
    const std::string digits = fmt::format("{:08x}", crc);
    file.overwrite(sizeof(length) + text.find(before_checksum) + before_checksum.size(),
                   std::as_bytes(std::span(digits)));
  }
  file.commit();
}

SafetensorsReader::SafetensorsReader(InputFile file) : file_(std::move(file)) {
  std::string text = read_header_text(file_);
  data_start_ = sizeof(std::uint64_t) + text.size();
  header_ = naming_file(
      file_.path(), [&] { return parse_safetensors_header(text, *file_.size() - data_start_); });
  header_crc_ = crc_of_blank_header(std::move(text));
  copies_.resize(entries().size());
}

void SafetensorsReader::read_through(int threads) const {
  struct Piece {
    std::uint64_t begin, bytes;
    std::byte* copy;
    std::uint32_t crc = 0;
  };
  const bool is_summed = has_checksum();
  std::vector<Piece> pieces;
  std::uint64_t total = 0;
  for (std::size_t i = 0; i < copies_.size(); ++i) {
    std::byte* copy = copies_[i].get();
    const std::uint64_t bytes = copy || is_summed ? entries()[i].stored_bytes() : 0;
    for (std::uint64_t done = 0; done < bytes; done += chunk_bytes) {
      pieces.push_back({data_start_ + entries()[i].begin + done,
                        std::min(chunk_bytes, bytes - done), copy ? copy + done : nullptr});
    }
    total += bytes;
  }
  // A piece is read in parts that stay in a core's cache.
  constexpr std::uint64_t part_bytes = 1 << 18;
  ParallelRead(threads, total, part_bytes)
      .run(pieces.size(), [&](std::size_t i, std::byte* buffer) {
        auto& [begin, bytes, copy, crc] = pieces[i];
        for (std::uint64_t done = 0; done < bytes; done += part_bytes) {
          const std::span part(copy ? copy + done : buffer, std::min(part_bytes, bytes - done));
          file_.read_at(begin + done, part);
          if (is_summed) crc = continue_crc(crc, part);
        }
      });
  file_.check_unchanged();
  if (!is_summed) return;
  std::uint32_t crc = header_crc_;
  for (const Piece& piece : pieces)
    crc = crc32_combine(crc, piece.crc, static_cast<z_off_t>(piece.bytes));
  const std::string found = fmt::format("crc32:{:08x}", crc), &stated = metadata().at("checksum");
  if (found == stated) return;
  file_.reject("it is damaged, or has been edited: its checksum is {}, but its contents give {}",
               stated, found);
}

void SafetensorsReader::check_header_unchanged() const {
  if (crc_of_blank_header(read_header_text(file_)) != header_crc_) file_.reject_changed();
}

void SafetensorsReader::verify() const {
  file_.await_writers();
  check_header_unchanged();
  read_through(1);
}

void SafetensorsReader::hold(std::span<const std::size_t> wanted, int threads) {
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

void SafetensorsReader::release() {
  if (!lease_ || lease_->release()) return;
  file_.reject(
      "a writer stopped waiting for this slow read, so the values may be a mix; load again");
}

void SafetensorsReader::read(std::size_t entry, std::size_t offset,
                             std::span<std::byte> bytes) const {
  if (entry >= entries().size()) {
    file_.reject("it has {} tensors, so none has the index {}", entries().size(), entry);
  }
  const StoredTensor& tensor = entries()[entry];
  const StoredType* type = tensor.type;
  if (!type) file_.reject("'{}' {}", tensor.name, tensor.problem);
  if (offset > tensor.bytes() || bytes.size() > tensor.bytes() - offset) {
    file_.reject("'{}' has {} bytes, too few to give {} from offset {}", tensor.name,
                 tensor.bytes(), bytes.size(), offset);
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
