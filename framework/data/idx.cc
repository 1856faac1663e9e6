// The IDX format: two zero bytes, a type, a rank, then sizes and elements, all big-endian.
#include <ebb/idx.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "framework/files/byte_stream.h"
#include "framework/files/file_kind.h"
#include "framework/formats/array_files.h"

namespace ebb {
namespace detail {
namespace {

/// The host is little-endian.
template <class T>
T load_big_endian(const std::byte* source) {
  std::array<std::byte, sizeof(T)> bytes;
  std::reverse_copy(source, source + sizeof(T), bytes.begin());
  return std::bit_cast<T>(bytes);
}

/// Whether a T holds `value` unchanged. A double holds every IDX element, so the test is exact.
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
  if (rank > max_rank) fail("it has {} axes, and a shape has at most {}", rank, max_rank);
  Shape shape;
  for (std::array<std::byte, 4> size; shape.rank() < rank;) {
    if (stream.read(size) < size.size()) fail("it ends inside its IDX header");
    shape.push_back(load_big_endian<std::uint32_t>(size.data()));
  }
  const std::size_t count = shape.size();
  std::vector<std::byte> bytes;
  // Asking for a byte more reaches the end, where gzip's checksum is.
  stream.append_to(bytes, count * sizeof(Stored) + 1);
  check_data_bytes(shape, count * sizeof(Stored), bytes.size());
  IdxArrayOf<T> array{shape, {}};
  array.values.reserve(count);
  // The values are zeroed and filled in pieces that stay in the cache.
  for (std::size_t first = 0; first < count; first = array.values.size()) {
    const std::size_t end = std::min(count, first + (1 << 16));
    array.values.resize(end);
    const std::byte* source = bytes.data();
    T* values = array.values.data();
    for (std::size_t i = first; i < end; ++i) {
      const auto value = load_big_endian<Stored>(source + i * sizeof(Stored));
      // Every T holds an unsigned byte, which leaves the usual loop free to be vectorised.
      if (!std::is_same_v<Stored, std::uint8_t> && !holds_exactly<T>(value)) {
        fail("element {} is {}, which {} cannot hold exactly; use read_idx<double>", i,
             static_cast<double>(value), dtype_of<T>());
      }
      values[i] = static_cast<T>(+value);
    }
  }
  return array;
}

template <class T>
IdxArrayOf<T> read_stream(ByteStream& stream) {
  const std::string start = stream.read_text(4);
  if (start.empty()) fail("it is empty");
  if (start[0] != '\0' || start[1] != '\0')
    fail("it is not an IDX file, which begins with two zero bytes{}", hint_at_file_kind(start));
  if (start.size() < 4) fail("it ends inside its IDX header");
  const int type = static_cast<std::uint8_t>(start[2]), rank = static_cast<std::uint8_t>(start[3]);
  switch (type) {
    case 0x08: return read_array<std::uint8_t, T>(stream, rank);
    case 0x09: return read_array<std::int8_t, T>(stream, rank);
    case 0x0b: return read_array<std::int16_t, T>(stream, rank);
    case 0x0c: return read_array<std::int32_t, T>(stream, rank);
    case 0x0d: return read_array<float, T>(stream, rank);
    case 0x0e: return read_array<double, T>(stream, rank);
    default: fail("it is not an IDX file: no IDX element type has the code {:#04x}", type);
  }
}

}  // namespace
}  // namespace detail

template <class T>
IdxArrayOf<T> read_idx(const std::string& path) {
  detail::ByteStream stream(path);
  return detail::naming_file(path, [&] { return detail::read_stream<T>(stream); });
}

template IdxArrayOf<float> read_idx(const std::string&);
template IdxArrayOf<double> read_idx(const std::string&);
template IdxArrayOf<std::uint8_t> read_idx(const std::string&);
template IdxArrayOf<int> read_idx(const std::string&);
template IdxArrayOf<long> read_idx(const std::string&);
template IdxArrayOf<long long> read_idx(const std::string&);

}  // namespace ebb
