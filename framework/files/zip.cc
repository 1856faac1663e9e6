// Zip archives through libzip, which is loaded when it is first needed. Linking it would also load
// OpenSSL into every program, and make each take half as long again to start.
#include "framework/files/zip.h"

#include <dlfcn.h>
#include <libdeflate.h>
#include <zip.h>

#include <array>
#include <cstdio>
#include <set>
#include <tuple>

#include "framework/files/atomic_file.h"
#include "framework/files/byte_stream.h"
#include "framework/files/fields.h"
#include "framework/files/file_kind.h"

#define LIBZIP(function) reinterpret_cast<decltype(&(function))>(libzip_symbol(#function))

namespace ebb::detail {
namespace {

void* libzip_symbol(const char* name) {
  static void* const library = [] {
    if (void* loaded = ::dlopen(EBB_LIBZIP_SONAME, RTLD_NOW | RTLD_LOCAL)) return loaded;
    fail(".npz and PyTorch files need libzip: {}",
         ::dlerror());  // NOLINT(concurrency-mt-unsafe): per thread
  }();
  if (void* symbol = ::dlsym(library, name)) return symbol;
  fail("{} lacks {}", EBB_LIBZIP_SONAME, name);
}

/// Has libzip read an InputFile, which may be in memory.
zip_int64_t read_for_libzip(void* state, void* data, zip_uint64_t size,
                            zip_source_cmd_t command) try {
  auto& [file, offset] = *static_cast<ZipReader::Cursor*>(state);
  const std::uint64_t all = file.regular_size();
  switch (command) {
    case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    case ZIP_SOURCE_READ:
      size = std::min(size, all - offset);
      file.read_at(offset, {static_cast<std::byte*>(data), size});
      offset += size;
      return static_cast<zip_int64_t>(size);
    case ZIP_SOURCE_SEEK: {
      const zip_int64_t to = LIBZIP(zip_source_seek_compute_offset)(offset, all, data, size, {});
      if (to >= 0) offset = to;
      return to >= 0 ? 0 : -1;
    }
    case ZIP_SOURCE_TELL: return static_cast<zip_int64_t>(offset);
    case ZIP_SOURCE_STAT:
      static_cast<zip_stat_t*>(data)->size = all;
      static_cast<zip_stat_t*>(data)->valid |= ZIP_STAT_SIZE;
      return sizeof(zip_stat_t);
    case ZIP_SOURCE_ERROR:
      std::ranges::copy(std::array{ZIP_ER_READ, EIO}, static_cast<int*>(data));
      return 2 * sizeof(int);
    default: return 0;
  }
} catch (const std::exception&) {
  return -1;
}

ZipHandle open_zip(ZipReader::Cursor& cursor) {
  const InputFile& file = cursor.file;
  file.regular_size();  // refuses a pipe
  zip_error_t error{};
  zip_source_t* source = LIBZIP(zip_source_function_create)(read_for_libzip, &cursor, &error);
  if (!source) throw std::bad_alloc();
  ZipHandle archive(LIBZIP(zip_open_from_source)(source, ZIP_RDONLY, &error), LIBZIP(zip_discard));
  if (archive) return archive;
  LIBZIP(zip_source_free)(source);
  if (error.zip_err == ZIP_ER_MEMORY) throw std::bad_alloc();
  const std::string start = file.start(4);
  if (start.starts_with('P')) file.reject("its zip directory is damaged, or it is cut short");
  file.reject("it is not a zip archive, as a .npz file is{}", hint_at_file_kind(start));
}

zip_stat_t zip_entry(const InputFile& file, zip_t* archive, std::size_t member) {
  zip_stat_t entry;
  if (LIBZIP(zip_stat_index)(archive, member, ZIP_FL_ENC_RAW, &entry) != 0)
    file.reject("{}", LIBZIP(zip_strerror)(archive));
  return entry;
}

/// To be read as it is stored.
auto open_member(const InputFile& file, zip_t* archive, const zip_stat_t& entry) {
  std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> contents(
      LIBZIP(zip_fopen_index)(archive, entry.index, ZIP_FL_COMPRESSED), LIBZIP(zip_fclose));
  if (!contents) file.reject("{}: {}", excerpt(entry.name), LIBZIP(zip_strerror)(archive));
  return contents;
}

/// Inflates `bytes` in place, several times faster than libzip would. False unless the result has
/// the size and the checksum that the entry gives.
bool inflate_member(const zip_stat_t& entry, std::vector<std::byte>& bytes) {
  const std::vector<std::byte> packed = std::exchange(bytes, std::vector<std::byte>(entry.size));
  const std::unique_ptr<libdeflate_decompressor, void (*)(libdeflate_decompressor*)> inflater(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  if (!inflater) throw std::bad_alloc();
  return libdeflate_deflate_decompress(inflater.get(), packed.data(), packed.size(), bytes.data(),
                                       bytes.size(), nullptr) == LIBDEFLATE_SUCCESS &&
         libdeflate_crc32(0, bytes.data(), bytes.size()) == entry.crc;
}

/// Has libzip write to a FILE. Given a path, it would rename a file of its own without syncing it.
zip_int64_t write_for_libzip(void* state, void* data, zip_uint64_t size, zip_source_cmd_t command) {
  auto* stream = static_cast<std::FILE*>(state);
  const auto* seek = static_cast<const zip_source_args_seek_t*>(data);
  switch (command) {
    case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_WRITABLE;
    case ZIP_SOURCE_WRITE: return std::fwrite(data, 1, size, stream) == size ? size : -1;
    case ZIP_SOURCE_SEEK_WRITE: return ::fseeko(stream, seek->offset, seek->whence);
    case ZIP_SOURCE_TELL_WRITE: return ::ftello(stream);
    case ZIP_SOURCE_COMMIT_WRITE: return std::fflush(stream);
    case ZIP_SOURCE_ERROR:
      std::ranges::copy(std::array{ZIP_ER_WRITE, errno}, static_cast<int*>(data));
      return 2 * sizeof(int);
    default: return 0;
  }
}

/// False if libzip refuses.
bool add_zip_member(zip_t* archive, const ZipMember& member) {
  std::vector<zip_buffer_fragment_t> fragments;
  for (const std::span<const std::byte> piece : member.pieces) {
    auto* data = reinterpret_cast<zip_uint8_t*>(const_cast<std::byte*>(piece.data()));
    if (!piece.empty()) fragments.push_back({data, piece.size()});
  }
  zip_source_t* contents =
      LIBZIP(zip_source_buffer_fragment)(archive, fragments.data(), fragments.size(), 0);
  const zip_int64_t index =
      LIBZIP(zip_file_add)(archive, member.name.c_str(), contents, ZIP_FL_ENC_UTF_8);
  if (index < 0) LIBZIP(zip_source_free)(contents);
  constexpr zip_uint16_t first_day = 0x21;  // so that equal arrays give equal files
  return index >= 0 && LIBZIP(zip_set_file_compression)(archive, index, ZIP_CM_STORE, 0) == 0 &&
         LIBZIP(zip_file_set_dostime)(archive, index, 0, first_day, 0) == 0;
}

}  // namespace

ZipReader::ZipReader(const InputFile& file)
    : file_(file), cursor_{file}, archive_(naming_file(file.path(), [&] {
        return open_zip(cursor_);
      })) {
  // Members that overlap could unpack to the square of the file's size.
  std::uint64_t unclaimed = file_.regular_size();
  std::set<std::string_view> seen;
  names_.resize(LIBZIP(zip_get_num_entries)(archive_.get(), 0));
  for (std::size_t i = 0; i < names_.size(); ++i) {
    const zip_stat_t entry = zip_entry(file_, archive_.get(), i);
    names_[i] = entry.name;
    if (!seen.insert(names_[i]).second) file_.reject("it has {} twice", excerpt(entry.name));
    constexpr std::uint64_t best_deflation = 1032;
    if (entry.comp_size > unclaimed ||
        (entry.comp_method == ZIP_CM_DEFLATE && entry.size / best_deflation > entry.comp_size) ||
        (entry.comp_method == ZIP_CM_STORE && entry.size > entry.comp_size)) {
      file_.reject("{} claims {} bytes, which the file cannot hold", excerpt(entry.name),
                   entry.size);
    }
    unclaimed -= entry.comp_size;
  }
}

std::vector<std::byte> ZipReader::read(std::size_t member) {
  const zip_stat_t entry = zip_entry(file_, archive_.get(), member);
  const std::string name = excerpt(entry.name);
  if (entry.comp_method != ZIP_CM_STORE && entry.comp_method != ZIP_CM_DEFLATE)
    file_.reject("{} is packed by zip method {}; only deflate is known", name, entry.comp_method);
  const std::uint64_t limit = max_unpacked_bytes(*file_.size());
  if ((unpacked_ += entry.size) > limit)
    file_.reject("it unpacks to more than the limit of {} bytes; save it uncompressed", limit);
  const auto contents = open_member(file_, archive_.get(), entry);
  std::vector<std::byte> bytes(entry.comp_size);
  // It is at the read after the last byte that libzip checks the checksum of a stored member.
  char extra = 0;
  const bool is_read =
      std::cmp_equal(LIBZIP(zip_fread)(contents.get(), bytes.data(), bytes.size()), bytes.size()) &&
      LIBZIP(zip_fread)(contents.get(), &extra, 1) == 0;
  if (!is_read || (entry.comp_method == ZIP_CM_DEFLATE && !inflate_member(entry, bytes)))
    file_.reject("{} is corrupt; copy or download the file again", name);
  return bytes;
}

SummedRange ZipReader::locate(std::size_t member) {
  const zip_stat_t entry = zip_entry(file_, archive_.get(), member);
  const std::string name = excerpt(entry.name);
  if (entry.comp_method != ZIP_CM_STORE)
    file_.reject("{} is compressed; use the file as it was saved, not zipped again", name);
  if (entry.size == 0) return {0, 0, 0};
  // libzip tells no offsets, but its read of the first byte shows where that lies.
  char first = 0;
  if (LIBZIP(zip_fread)(open_member(file_, archive_.get(), entry).get(), &first, 1) != 1 ||
      entry.size - 1 > file_.regular_size() - cursor_.offset)
    file_.reject("{} is corrupt; copy or download the file again", name);
  return {cursor_.offset - 1, entry.size, entry.crc};
}

void write_zip(const std::string& path, std::span<const ZipMember> members) {
  AtomicFile file(path);
  if (members.empty()) {
    // libzip writes no empty archive, which is only the record that ends one.
    const std::string end = "PK\5\6" + std::string(18, '\0');
    file.write(std::as_bytes(std::span(end)));
    return file.commit();
  }
  std::vector<char> buffer(1 << 18);  // libzip writes 8 KB at a time.
  Descriptor own = file.descriptor().duplicate();
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream(::fdopen(own.get(), "wb"),
                                                               std::fclose);
  if (!stream) file.reject(last_system_error());
  own.release();
  std::setvbuf(stream.get(), buffer.data(), _IOFBF, buffer.size());
  zip_source_t* sink = LIBZIP(zip_source_function_create)(write_for_libzip, stream.get(), nullptr);
  ZipHandle archive(LIBZIP(zip_open_from_source)(sink, ZIP_TRUNCATE, nullptr), LIBZIP(zip_discard));
  if (!archive) {
    LIBZIP(zip_source_free)(sink);
    throw std::bad_alloc();
  }
  for (const ZipMember& member : members) {
    if (member.name.find('\0') == std::string::npos && add_zip_member(archive.get(), member))
      continue;
    file.reject(fmt::format("the name {} must be UTF-8 text of up to 65535 bytes, and come once",
                            excerpt(member.name)));
  }
  if (LIBZIP(zip_close)(archive.get()) != 0) file.reject(LIBZIP(zip_strerror)(archive.get()));
  std::ignore = archive.release();
  file.commit();
}

}  // namespace ebb::detail

#undef LIBZIP
