// A safetensors file: the header's length in 8 bytes, the header, then data, all little-endian.
#include "framework/files/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "framework/files/atomic_file.h"
#include "framework/files/file_kind.h"

namespace ebb::detail {
namespace {

static_assert(std::endian::native == std::endian::little, "data is copied without swapping bytes");

constexpr std::uint64_t chunk_bytes = 1 << 22;

std::vector<std::size_t> widest_first(std::span<const TensorEntry> entries) {
  std::vector<std::size_t> order(entries.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) {
    return std::pair(size_of(entries[b].dtype), a) < std::pair(size_of(entries[a].dtype), b);
  });
  return order;
}

std::string read_header_text(const InputFile& file) {
  if (!file.size()) file.reject("it is a pipe or a device, and safetensors needs a regular file");
  if (*file.size() == 0) file.reject("it is empty");
  std::array<std::byte, sizeof(std::uint64_t)> start;
  if (*file.size() < start.size()) {
    file.reject("its {} bytes are too few for a safetensors file", *file.size());
  }
  file.read_at(0, start);
  const auto length = std::bit_cast<std::uint64_t>(start);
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
                       const std::map<std::string, std::string>& metadata, const FillChunk& fill) {
  const std::vector<std::size_t> order = widest_first(entries);
  std::vector<TensorEntry> ordered;
  ordered.reserve(order.size());
  for (const std::size_t entry : order) ordered.push_back(entries[entry]);
  std::string text;
  try {
    text = format_safetensors_header(ordered, metadata);
  } catch (const Error& error) {
    fail("cannot write '{}': {}", path, error.what());
  }

  AtomicFile file(path);
  const std::uint64_t length = text.size();
  file.write(std::as_bytes(std::span(&length, 1)));
  file.write(std::as_bytes(std::span(text)));
  std::vector<std::byte> buffer;
  for (const std::size_t entry : order) {
    const std::uint64_t bytes = entries[entry].bytes();
    for (std::uint64_t offset = 0; offset < bytes; offset += chunk_bytes) {
      const std::size_t count = std::min(chunk_bytes, bytes - offset);
      if (buffer.size() < count) buffer.resize(count);
      const std::span chunk(buffer.data(), count);
      fill(entry, offset, chunk);
      file.write(chunk);
    }
  }
  file.commit();
}

SafetensorsReader::SafetensorsReader(const std::string& path) : file_(path) {
  const std::string text = read_header_text(file_);
  data_start_ = sizeof(std::uint64_t) + text.size();
  try {
    header_ = parse_safetensors_header(text, *file_.size() - data_start_);
  } catch (const Error& error) {
    file_.reject("{}", error.what());
  }
}

void SafetensorsReader::read(std::size_t entry, std::size_t offset,
                             std::span<std::byte> bytes) const {
  if (entry >= entries().size()) {
    file_.reject("it has {} tensors, so none has the index {}", entries().size(), entry);
  }
  const TensorEntry& tensor = entries()[entry];
  if (offset > tensor.bytes() || bytes.size() > tensor.bytes() - offset) {
    file_.reject("'{}' has {} bytes, too few to give {} from offset {}", tensor.name,
                 tensor.bytes(), bytes.size(), offset);
  }
  file_.read_at(data_start_ + header_.offsets[entry] + offset, bytes);
}

}  // namespace ebb::detail
