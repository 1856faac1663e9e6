// A zip archive is its members, each after a local header, then a directory of them, then a record
// that says where the directory is. All numbers are little-endian.
#include "framework/files/zip.h"

#include <zlib.h>

#include <cstring>
#include <set>

#include "framework/files/byte_stream.h"
#include "framework/files/fields.h"
#include "framework/formats/file_kind.h"

namespace ebb::detail {
namespace {

constexpr std::uint32_t local_signature = 0x04034b50, entry_signature = 0x02014b50,
                        end_signature = 0x06054b50, end64_signature = 0x06064b50,
                        locator_signature = 0x07064b50;
constexpr std::size_t local_bytes = 30, end_bytes = 22, end64_bytes = 56, locator_bytes = 20;
/// In a field of 4 bytes: the number is among the ZIP64 extras.
constexpr std::uint64_t in_zip64 = 0xffffffff;

class ZipCursor {
 public:
  ZipCursor(const InputFile& file, std::span<const std::byte> bytes) : file_(file), rest_(bytes) {}

  bool done() const { return rest_.empty(); }
  std::span<const std::byte> take(std::size_t count) {
    if (count > rest_.size()) file_.reject("its zip directory is damaged");
    return std::exchange(rest_, rest_.subspan(count)).first(count);
  }
  std::uint64_t number(std::size_t count) {
    std::uint64_t value = 0;
    std::memcpy(&value, take(count).data(), count);
    return value;
  }
  void expect(std::uint32_t signature) {
    if (number(4) != signature) file_.reject("its zip directory is damaged");
  }

 private:
  const InputFile& file_;
  std::span<const std::byte> rest_;
};

ZipMember parse_zip_entry(const InputFile& file, ZipCursor& entry) {
  entry.expect(entry_signature);
  entry.take(4);  // versions
  const std::uint64_t flags = entry.number(2), method = entry.number(2);
  entry.take(4);  // time and date
  ZipMember member;
  member.encrypted = flags & 1;
  member.method = method;
  member.checksum = static_cast<std::uint32_t>(entry.number(4));
  member.packed_bytes = entry.number(4);
  member.bytes = entry.number(4);
  const std::uint64_t name_bytes = entry.number(2), extra_bytes = entry.number(2),
                      comment_bytes = entry.number(2);
  entry.take(8);  // disk and attributes
  member.offset = entry.number(4);
  member.name.assign(reinterpret_cast<const char*>(entry.take(name_bytes).data()), name_bytes);
  for (ZipCursor extras(file, entry.take(extra_bytes)); !extras.done();) {
    const bool is_zip64 = extras.number(2) == 1;
    ZipCursor extra(file, extras.take(extras.number(2)));
    for (std::uint64_t* field : {&member.bytes, &member.packed_bytes, &member.offset}) {
      if (is_zip64 && *field == in_zip64) *field = extra.number(8);
    }
  }
  entry.take(comment_bytes);
  return member;
}

std::uint32_t zip_checksum(std::span<const std::byte> bytes, std::uint32_t so_far = 0) {
  if (bytes.empty()) return so_far;  // A null pointer would restart it.
  return static_cast<std::uint32_t>(
      crc32_z(so_far, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

/// False unless the data unpacks to exactly as many bytes as `to` has.
bool inflate_exactly(std::span<std::byte> from, std::span<std::byte> to) {
  z_stream stream{};
  if (const int status = inflateInit2(&stream, -MAX_WBITS); status != Z_OK) {
    fail("inflateInit2: {}", zError(status));
  }
  Bytef none = 0;
  stream.next_in = reinterpret_cast<Bytef*>(from.data());
  stream.next_out = to.empty() ? &none : reinterpret_cast<Bytef*>(to.data());
  int status = Z_OK;
  while (status == Z_OK) {
    constexpr std::size_t most = 1 << 30;
    stream.avail_in = static_cast<uInt>(std::min(most, from.size() - stream.total_in));
    stream.avail_out = static_cast<uInt>(std::min(most, to.size() - stream.total_out));
    status = inflate(&stream, Z_NO_FLUSH);
  }
  const bool whole = status == Z_STREAM_END && stream.total_out == to.size();
  inflateEnd(&stream);
  return whole;
}

}  // namespace

ZipReader::ZipReader(const std::string& path)
    : file_(path), size_(file_.size().value_or(0)), unpacking_room_(max_unpacked_bytes(size_)) {
  if (!file_.size()) file_.reject("it is a pipe or a device, and zip needs a regular file");
  const std::vector<std::byte> directory = read_directory();
  // Members that overlap could unpack to the square of the file's size.
  std::uint64_t packed_room = size_;
  std::set<std::string> names;
  for (ZipCursor entries(file_, directory); !entries.done();) {
    const ZipMember& member = members_.emplace_back(parse_zip_entry(file_, entries));
    if (!names.insert(member.name).second) file_.reject("it has {} twice", excerpt(member.name));
    constexpr std::uint64_t best_deflation = 1032;
    if (member.packed_bytes > packed_room ||
        (member.method == Z_DEFLATED && member.bytes / best_deflation > member.packed_bytes) ||
        (member.method == 0 && !member.encrypted && member.bytes != member.packed_bytes)) {
      file_.reject("{} claims {} bytes, which the file cannot hold", excerpt(member.name),
                   member.bytes);
    }
    packed_room -= member.packed_bytes;
  }
}

std::vector<std::byte> ZipReader::read_range(std::uint64_t offset, std::uint64_t bytes) const {
  if (offset > size_ || bytes > size_ - offset) {
    file_.reject("its zip directory points past the end of the file");
  }
  std::vector<std::byte> range(bytes);
  file_.read_at(offset, range);
  return range;
}

std::vector<std::byte> ZipReader::read_directory() const {
  if (size_ == 0) file_.reject("it is empty");
  // A comment of up to 65535 bytes may follow the last record.
  const std::uint64_t length = std::min<std::uint64_t>(size_, locator_bytes + end_bytes + 0xffff);
  const std::vector<std::byte> tail = read_range(size_ - length, length);
  const std::string_view text(reinterpret_cast<const char*>(tail.data()), tail.size());
  const std::size_t at = length < end_bytes
                             ? std::string_view::npos
                             : text.rfind(little_endian(end_signature, 4), length - end_bytes);
  if (at == std::string_view::npos) {
    const std::vector<std::byte> start = read_range(0, std::min<std::uint64_t>(size_, 4));
    if (start[0] == std::byte{'P'}) file_.reject("it has no zip directory; it may be cut short");
    file_.reject("it is not a zip archive, as a .npz file is{}", hint_at_file_kind(start));
  }
  ZipCursor end(file_, std::span(tail).subspan(at + 12));
  std::uint64_t bytes = end.number(4), offset = end.number(4);
  ZipCursor locator(file_, std::span(tail).subspan(at - std::min(at, locator_bytes)));
  if (locator.number(4) == locator_signature) {
    locator.take(4);  // disk
    const std::vector<std::byte> record = read_range(locator.number(8), end64_bytes);
    ZipCursor end64(file_, record);
    end64.expect(end64_signature);
    end64.take(36);  // its size, versions, disks and counts
    bytes = end64.number(8);
    offset = end64.number(8);
  }
  return read_range(offset, bytes);
}

std::vector<std::byte> ZipReader::read(const ZipMember& member) {
  if (member.encrypted) file_.reject("{} is encrypted", excerpt(member.name));
  if (member.method != 0 && member.method != Z_DEFLATED) {
    file_.reject("{} is packed by zip method {}; only deflate is known", excerpt(member.name),
                 member.method);
  }
  if (member.bytes > unpacking_room_) {
    file_.reject("it unpacks to more than the limit of {} bytes; save it without compression",
                 max_unpacked_bytes(size_));
  }
  unpacking_room_ -= member.bytes;
  const std::vector<std::byte> local = read_range(member.offset, local_bytes);
  ZipCursor header(file_, local);
  header.expect(local_signature);
  header.take(22);  // what the directory says too
  const std::uint64_t name_bytes = header.number(2), extra_bytes = header.number(2);
  std::vector<std::byte> bytes =
      read_range(member.offset + local_bytes + name_bytes + extra_bytes, member.packed_bytes);
  bool whole = true;
  if (member.method == Z_DEFLATED) {
    std::vector<std::byte> packed = std::exchange(bytes, std::vector<std::byte>(member.bytes));
    whole = inflate_exactly(packed, bytes);
  }
  if (!whole || zip_checksum(bytes) != member.checksum) {
    file_.reject("{} is corrupt; copy or download the file again", excerpt(member.name));
  }
  return bytes;
}

void ZipWriter::write(std::span<const std::byte> bytes) {
  file_.write(bytes);
  offset_ += bytes.size();
}

/// Sizes always go in the ZIP64 fields, so large and small archives take one path.
void ZipWriter::add(const std::string& name, std::span<const std::span<const std::byte>> pieces) {
  if (name.size() > 0xffff || name.find('\0') != std::string::npos || !is_utf8(name)) {
    fail("cannot write '{}': the name {} is not UTF-8 text of up to 65535 bytes", path_,
         excerpt(name));
  }
  std::uint64_t bytes = 0;
  std::uint32_t checksum = 0;
  for (const std::span<const std::byte> piece : pieces) {
    bytes += piece.size();
    checksum = zip_checksum(piece, checksum);
  }
  const auto number = little_endian;
  constexpr unsigned version = 45, utf8_flag = 1 << 11, first_day = 0x21;
  const std::string shared = number(version, 2) + number(utf8_flag, 2) + number(0, 4) +
                             number(first_day, 2) + number(checksum, 4) + number(in_zip64, 4) +
                             number(in_zip64, 4) + number(name.size(), 2);
  const std::string sizes = number(bytes, 8) + number(bytes, 8);
  directory_ += number(entry_signature, 4) + number(version, 2) + shared + number(28, 2) +
                std::string(10, '\0') + number(in_zip64, 4) + name + number(1, 2) + number(24, 2) +
                sizes + number(offset_, 8);
  const std::string local = number(local_signature, 4) + shared + number(20, 2) + name +
                            number(1, 2) + number(16, 2) + sizes;
  write(std::as_bytes(std::span(local)));
  for (const std::span<const std::byte> piece : pieces) write(piece);
  ++count_;
}

void ZipWriter::commit() {
  const auto number = little_endian;
  std::string end = directory_;
  // NumPy knows an empty archive by the plain end record at its start.
  if (count_ > 0) {
    end += number(end64_signature, 4) + number(end64_bytes - 12, 8) + number(45, 2) +
           number(45, 2) + number(0, 8) + number(count_, 8) + number(count_, 8) +
           number(directory_.size(), 8) + number(offset_, 8);
    end += number(locator_signature, 4) + number(0, 4) + number(offset_ + directory_.size(), 8) +
           number(1, 4);
  }
  const std::string count = number(std::min<std::uint64_t>(count_, 0xffff), 2);
  end += number(end_signature, 4) + number(0, 4) + count + count +
         number(std::min<std::uint64_t>(directory_.size(), in_zip64), 4) +
         number(std::min(offset_, in_zip64), 4) + number(0, 2);
  write(std::as_bytes(std::span(end)));
  file_.commit();
}

}  // namespace ebb::detail
