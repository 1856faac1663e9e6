// The IDX format: two zero bytes, a type, a rank, then sizes and elements, all big-endian.
#include <ebb/idx.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "framework/files/byte_stream.h"
#include "framework/formats/file_kind.h"

namespace ebb {
namespace detail {
namespace {

using ItemBlock = std::vector<std::byte>;
constexpr std::uint64_t block_bytes = 1 << 20;  // a whole number of elements of any type

template <class T>
T load_big_endian(const std::byte* source) {
  std::array<std::byte, sizeof(T)> bytes;
  for (std::size_t i = 0; i < sizeof(T); ++i) {
    bytes[i] = source[std::endian::native == std::endian::big ? i : sizeof(T) - 1 - i];
  }
  return std::bit_cast<T>(bytes);
}

Shape read_shape(ByteStream& stream, int rank) {
  const InputFile& file = stream.file();
  if (rank > max_rank) file.reject("it has {} axes, and a shape has at most {}", rank, max_rank);
  Shape shape;
  for (int axis = 0; axis < rank; ++axis) {
    std::array<std::byte, 4> size;
    if (stream.read(size) < size.size()) file.reject("it ends inside its IDX header");
    shape.push_back(load_big_endian<std::uint32_t>(size.data()));
  }
  return shape;
}

/// In blocks, so that memory follows the bytes that are there and not the header's claim.
std::vector<ItemBlock> read_data(ByteStream& stream, const Shape& shape,
                                 std::size_t element_bytes) {
  const InputFile& file = stream.file();
  std::uint64_t expected = 0;
  try {
    expected = shape.size() * element_bytes;
  } catch (const Error& error) {
    file.reject("{}", error.what());
  }
  const auto reject_size = [&](std::uint64_t found) {
    file.reject("its shape {} needs {} bytes of data but it has {}; {}", shape, expected, found,
                found < expected ? "it may be cut short" : "other bytes follow the data");
  };
  const std::uint64_t header_bytes = 4 + 4 * shape.rank();
  if (const auto size = stream.size(); size && *size != header_bytes + expected) {
    reject_size(*size - header_bytes);
  }
  std::vector<ItemBlock> blocks;
  for (std::uint64_t done = 0; done < expected;) {
    ItemBlock& block = blocks.emplace_back(std::min(block_bytes, expected - done));
    const std::size_t count = stream.read(block);
    done += count;
    if (count < block.size()) reject_size(done);
  }
  // Reaching the end also checks gzip's checksum.
  if (std::array<std::byte, 1> extra; stream.read(extra) != 0) {
    file.reject("its shape {} needs {} bytes of data, and other bytes follow the data", shape,
                expected);
  }
  return blocks;
}

/// A double holds every IDX element exactly, so the comparisons are exact.
template <class T>
bool holds_exactly(double value) {
  using Limits = std::numeric_limits<T>;
  if (!std::isfinite(value)) return std::is_floating_point_v<T>;
  // The largest 64-bit integer is no double, so the bound is the power of two above it.
  const bool in_range = std::is_floating_point_v<T>
                            ? std::abs(value) <= static_cast<double>(Limits::max())
                            : value >= static_cast<double>(Limits::lowest()) &&
                                  value < static_cast<double>(Limits::max()) + 1;
  return in_range && static_cast<double>(static_cast<T>(value)) == value;
}

template <class Stored, class T>
IdxArrayOf<T> read_array(ByteStream& stream, int rank) {
  IdxArrayOf<T> array{.shape = read_shape(stream, rank), .values = {}};
  const std::vector<ItemBlock> blocks = read_data(stream, array.shape, sizeof(Stored));
  array.values.reserve(array.shape.size());
  for (const ItemBlock& block : blocks) {
    const std::size_t first = array.values.size();
    const std::size_t count = block.size() / sizeof(Stored);
    array.values.resize(first + count);
    const std::byte* source = block.data();
    T* values = array.values.data() + first;
    for (std::size_t i = 0; i < count; ++i) {
      const auto value = load_big_endian<Stored>(source + i * sizeof(Stored));
      // Every T holds an unsigned byte, which leaves the usual loop free to be vectorised.
      if (!std::is_same_v<Stored, std::uint8_t> && !holds_exactly<T>(value)) {
        stream.file().reject("element {} is {}, which {} cannot hold exactly; use read_idx<double>",
                             first + i, static_cast<double>(value), dtype_of<T>());
      }
      values[i] = static_cast<T>(+value);
    }
  }
  return array;
}

template <class T>
IdxArrayOf<T> read_stream(ByteStream& stream) {
  const InputFile& file = stream.file();
  std::array<std::byte, 4> start{};
  const std::size_t count = stream.read(start);
  if (count == 0) file.reject("it is empty");
  if (start[0] != std::byte{0} || start[1] != std::byte{0}) {
    file.reject("it is not an IDX file, which begins with two zero bytes{}",
                hint_at_file_kind(start));
  }
  if (count < start.size()) file.reject("it ends inside its IDX header");
  const int type = std::to_integer<int>(start[2]);
  const int rank = std::to_integer<int>(start[3]);
  switch (type) {
    case 0x08: return read_array<std::uint8_t, T>(stream, rank);
    case 0x09: return read_array<std::int8_t, T>(stream, rank);
    case 0x0b: return read_array<std::int16_t, T>(stream, rank);
    case 0x0c: return read_array<std::int32_t, T>(stream, rank);
    case 0x0d: return read_array<float, T>(stream, rank);
    case 0x0e: return read_array<double, T>(stream, rank);
    default: file.reject("it is not an IDX file: no IDX element type has the code {:#04x}", type);
  }
}

}  // namespace
}  // namespace detail

template <class T>
IdxArrayOf<T> read_idx(const std::string& path) {
  detail::ByteStream stream(path);
  try {
    return detail::read_stream<T>(stream);
  } catch (const std::bad_alloc&) {
    stream.file().reject("its contents do not fit in memory");
  }
}

template IdxArrayOf<float> read_idx(const std::string&);
template IdxArrayOf<double> read_idx(const std::string&);
template IdxArrayOf<std::uint8_t> read_idx(const std::string&);
template IdxArrayOf<int> read_idx(const std::string&);
template IdxArrayOf<long> read_idx(const std::string&);
template IdxArrayOf<long long> read_idx(const std::string&);

}  // namespace ebb
