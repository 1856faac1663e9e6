// Reading through zlib's gzread, which passes on a file that is not gzip as it is.
#include "framework/files/byte_stream.h"

#include <ebb/read_file.h>
#include <zlib.h>

namespace ebb::detail {

std::uint64_t max_unpacked_bytes(std::uint64_t packed) {
  // A reader may hold what it has unpacked two or three times over.
  static const std::uint64_t memory = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  return memory / 4 + 100 * packed;
}

ByteStream::ByteStream(InputFile file) : file_(std::move(file)), gzip_(nullptr, gzclose) {
  Descriptor own = file_.descriptor().duplicate();
  gzip_.reset(gzdopen(own.get(), "rb"));
  if (!gzip_) file_.reject("gzdopen: {}", last_system_error());
  own.release();
  gzbuffer(gzip_.get(), 1 << 15);
  is_plain_ = gzdirect(gzip_.get()) != 0;
}

std::size_t ByteStream::read_once(std::span<std::byte> bytes) {
  const std::size_t count = gzfread(bytes.data(), 1, bytes.size(), gzip_.get());
  int status = Z_OK;
  const std::string_view message = gzerror(gzip_.get(), &status);
  if (status == Z_OK) return count;
  if (status == Z_BUF_ERROR) file_.reject("its gzip data is cut short; copy or download it again");
  // zlib puts the descriptor's number before the reason.
  file_.reject("{}{}", status == Z_DATA_ERROR ? "its gzip data is corrupt: " : "",
               message.substr(message.starts_with('<') ? message.find(' ') + 1 : 0));
}

std::size_t ByteStream::read(std::span<std::byte> bytes) {
  std::size_t count = read_once(bytes);
  if (count < bytes.size() && !is_plain_) {
    // If a file is cut just where a buffer was full, zlib says so only when it is asked again.
    gzclearerr(gzip_.get());
    count += read_once(bytes.subspan(count));
  }
  if (count < bytes.size()) file_.check_unchanged_or_grown();
  const std::uint64_t limit = max_unpacked_bytes(file_.size().value_or(0));
  if (!is_plain_ && (unpacked_ += count) > limit)
    file_.reject("it unpacks to more than the limit of {} bytes; use gunzip on it first", limit);
  return count;
}

}  // namespace ebb::detail

std::string ebb::read_file(const std::string& path) { return detail::ByteStream(path).read_text(); }
