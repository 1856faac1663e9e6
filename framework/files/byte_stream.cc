// Buffered reading, through zlib where the file is gzip.
#include "framework/files/byte_stream.h"

#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <limits>

namespace ebb::detail {
namespace {

constexpr std::size_t buffer_bytes = std::size_t{1} << 18;
constexpr std::byte gzip_first_byte{0x1f};
constexpr std::byte gzip_second_byte{0x8b};

}  // namespace

std::uint64_t max_unpacked_bytes(std::uint64_t packed) {
  // A reader may hold what it has unpacked two or three times over.
  static const std::uint64_t memory = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  return memory / 4 + 100 * packed;
}

/// zlib's own gzread is not used because it ignores whatever follows the last whole member.
class ByteStream::Inflater {
 public:
  explicit Inflater(const InputFile& file) : file_(file) {
    constexpr int gzip_only = 16;
    const int status = inflateInit2(&stream_, MAX_WBITS + gzip_only);
    if (status != Z_OK) file_.reject("inflateInit2: {}", zError(status));
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream_); }

  /// Drops what it uses from `input`, which is not empty, and returns the bytes put in `output`.
  std::size_t inflate_some(std::span<std::byte>& input, std::span<std::byte> output) {
    if (between_members_) {
      // Tapes and archives pad a file with zeros.
      while (!input.empty() && input.front() == std::byte{0}) input = input.subspan(1);
      if (input.empty()) return 0;
      start_member(input.front());
    }
    const auto room = std::min<std::size_t>(output.size(), std::numeric_limits<uInt>::max());
    stream_.next_in = reinterpret_cast<Bytef*>(input.data());
    stream_.avail_in = static_cast<uInt>(input.size());
    stream_.next_out = reinterpret_cast<Bytef*>(output.data());
    stream_.avail_out = static_cast<uInt>(room);
    const int status = inflate(&stream_, Z_NO_FLUSH);
    if (status == Z_DATA_ERROR) file_.reject("its gzip data is corrupt ({})", stream_.msg);
    if (status != Z_OK && status != Z_STREAM_END) file_.reject("inflate: {}", zError(status));
    between_members_ = status == Z_STREAM_END;
    packed_ += input.size() - stream_.avail_in;
    unpacked_ += room - stream_.avail_out;
    if (unpacked_ > max_unpacked_bytes(packed_)) {
      file_.reject("its first {} bytes unpack to more than the limit of {}; use gunzip on it first",
                   packed_, max_unpacked_bytes(packed_));
    }
    input = input.last(stream_.avail_in);
    return room - stream_.avail_out;
  }

  void expect_end() const {
    if (!between_members_) file_.reject("its gzip data is cut short; copy or download it again");
  }

 private:
  void start_member(std::byte first) {
    if (first != gzip_first_byte) file_.reject("other bytes follow the end of its gzip data");
    const int status = inflateReset(&stream_);
    if (status != Z_OK) file_.reject("inflateReset: {}", zError(status));
  }

  const InputFile& file_;
  z_stream stream_{};
  std::uint64_t packed_ = 0, unpacked_ = 0;
  bool between_members_ = false;
};

ByteStream::ByteStream(InputFile file)
    : file_(std::move(file)),
      buffer_(std::clamp<std::uint64_t>(file_.size().value_or(buffer_bytes), 4096, buffer_bytes)) {
  if (has_input() && pending_.size() >= 2 && pending_[0] == gzip_first_byte &&
      pending_[1] == gzip_second_byte) {
    inflater_ = std::make_unique<Inflater>(file_);
  }
}

ByteStream::~ByteStream() = default;

std::size_t ByteStream::read(std::span<std::byte> bytes) {
  std::size_t done = 0;
  while (done < bytes.size() && has_input()) {
    const std::span<std::byte> rest = bytes.subspan(done);
    done += inflater_ ? inflater_->inflate_some(pending_, rest) : copy_some(rest);
  }
  if (done < bytes.size() && inflater_) inflater_->expect_end();
  return done;
}

std::vector<std::byte> ByteStream::read_all(std::vector<std::byte> bytes, std::size_t most) {
  std::size_t done = bytes.size();
  while (done == bytes.size() && done < most) {
    // One byte more than a plain file has, so that the first read is known to be the last.
    const std::size_t room = std::max(size().value_or(buffer_.size()), done + done / 2) + 1;
    bytes.resize(std::min(room, most));
    done += read(std::span(bytes).subspan(done));
  }
  bytes.resize(done);
  return bytes;
}

bool ByteStream::has_input() {
  if (pending_.empty()) pending_ = {buffer_.data(), file_.read(buffer_)};
  return !pending_.empty();
}

std::size_t ByteStream::copy_some(std::span<std::byte> bytes) {
  const std::size_t count = std::min(bytes.size(), pending_.size());
  std::memcpy(bytes.data(), pending_.data(), count);
  pending_ = pending_.subspan(count);
  return count;
}

}  // namespace ebb::detail
