// Reading through zlib's inflate. Its gzread would silently drop what follows the last member.
#include "framework/files/byte_stream.h"

#include <zlib.h>

#include "devices/base/text.h"

namespace ebb::detail {

std::uint64_t max_unpacked_bytes(std::uint64_t packed) {
  // A reader may hold what it has unpacked two or three times over.
  static const std::uint64_t memory = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  return memory / 4 + 100 * packed;
}

ByteStream::ByteStream(InputFile file) : file_(std::move(file)), buffer_(1 << 15) {
  if (!has_input() || !pending_.starts_with("\x1f\x8b")) return;
  gzip_.reset(new z_stream{}, [](z_stream* stream) { inflateEnd(stream), delete stream; });
  constexpr int gzip_only = 16;
  if (inflateInit2(gzip_.get(), MAX_WBITS + gzip_only) != Z_OK) throw std::bad_alloc();
}

std::size_t ByteStream::read_raw(std::span<std::byte> bytes) {
  std::size_t done = 0;
  for (ssize_t count = 1; count != 0 && done < bytes.size(); done += std::max<ssize_t>(count, 0)) {
    count = ::read(file_.descriptor().get(), bytes.data() + done, bytes.size() - done);
    if (count < 0 && errno != EINTR) file_.reject("read: {}", last_system_error());
  }
  return done;
}

bool ByteStream::has_input() {
  if (pending_.empty()) pending_ = {reinterpret_cast<char*>(buffer_.data()), read_raw(buffer_)};
  return !pending_.empty();
}

std::size_t ByteStream::unpack_some(std::span<std::byte> bytes) {
  z_stream& stream = *gzip_;
  if (stream.total_in == 0 && !pending_.starts_with('\x1f')) {
    if (pending_[0] != '\0' && !is_space(pending_[0]))
      file_.reject("other bytes follow the end of its gzip data");
    pending_.remove_prefix(1);
    return 0;
  }
  stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(pending_.data()));
  stream.avail_in = pending_.size();
  stream.next_out = reinterpret_cast<Bytef*>(bytes.data());
  const std::size_t most = stream.avail_out = std::min<std::size_t>(bytes.size(), 1 << 30);
  const int status = inflate(&stream, Z_NO_FLUSH);
  if (status == Z_MEM_ERROR) throw std::bad_alloc();
  if (status == Z_DATA_ERROR) file_.reject("its gzip data is corrupt: {}", stream.msg);
  if (status == Z_STREAM_END) inflateReset(&stream);
  pending_.remove_prefix(pending_.size() - stream.avail_in);
  const std::uint64_t limit = max_unpacked_bytes(file_.size().value_or(0));
  if ((unpacked_ += most - stream.avail_out) > limit)
    file_.reject("it unpacks to more than the limit of {} bytes; use gunzip on it first", limit);
  return most - stream.avail_out;
}

std::size_t ByteStream::read(std::span<std::byte> bytes) {
  std::size_t done = 0;
  if (gzip_) {
    while (done < bytes.size() && has_input()) done += unpack_some(bytes.subspan(done));
    if (done < bytes.size() && gzip_->total_in > 0)
      file_.reject("its gzip data is cut short; copy or download it again");
  } else {
    done = pending_.copy(reinterpret_cast<char*>(bytes.data()), bytes.size());
    pending_.remove_prefix(done);
    done += read_raw(bytes.subspan(done));
  }
  if (done < bytes.size()) file_.check_unchanged_or_grown();
  return done;
}

}  // namespace ebb::detail
