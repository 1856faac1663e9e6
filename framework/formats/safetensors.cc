// A safetensors file: the header's length in 8 bytes, the header, then data, all little-endian.
#include "framework/formats/safetensors.h"

#include <libdeflate.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "framework/files/atomic_file.h"
#include "framework/files/file_kind.h"

namespace ebb::detail {
namespace {

static_assert(std::endian::native == std::endian::little, "data is copied without swapping bytes");

constexpr std::uint64_t chunk_bytes = 1 << 20;
constexpr std::string_view before_checksum = R"("checksum":"crc32:)", blank_checksum = "00000000";

}  // namespace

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

std::string read_safetensors_header(const InputFile& file) {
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

}  // namespace ebb::detail
