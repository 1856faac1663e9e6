// A .npy file is a magic string, a version, a Python dictionary as text, and then the elements.
// A .npz file is a zip archive of them.
#include "framework/formats/npy.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <set>

#include "devices/base/convert.h"
#include "framework/files/atomic_file.h"
#include "framework/files/byte_stream.h"
#include "framework/files/fields.h"
#include "framework/files/file_kind.h"
#include "framework/files/zip.h"

namespace ebb::detail {
namespace {

/// A header with 8 axes needs under 300.
constexpr std::size_t max_npy_header_bytes = 1 << 16;

/// Of the magic string, the version and the header's length.
constexpr std::size_t max_npy_opening_bytes = 12;

struct NpyHeader {
  const StoredType* type = nullptr;
  bool big_endian = false, column_major = false;
  Shape shape;
  std::size_t data_start = 0, data_bytes = 0;
};

/// For `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`, in any order and spacing.
class NpyHeaderParser {
 public:
  explicit NpyHeaderParser(std::string_view text) : rest_(text) {}

  NpyHeader parse() {
    std::set<std::string_view> keys;
    for (expect("{"); !take("}"); end_item("}")) {
      const std::string_view key = quoted();
      if (!keys.insert(key).second) fail("its header has {} twice", excerpt(key));
      expect(":");
      if (key == "descr") {
        parse_type();
      } else if (key == "fortran_order") {
        header_.column_major = take("True");
        if (!header_.column_major) expect("False");
      } else if (key == "shape") {
        parse_shape();
      } else {
        fail("its header has the unknown key {}", excerpt(key));
      }
    }
    if (keys.size() != 3) fail("its header lacks descr, fortran_order or shape");
    skip_spaces();
    if (!rest_.empty()) reject("the end");
    return header_;
  }

 private:
  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }
  bool next_is(std::string_view token) {
    skip_spaces();
    return rest_.starts_with(token);
  }
  bool take(std::string_view token) {
    if (!next_is(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }
  void expect(std::string_view token) {
    if (!take(token)) reject(excerpt(token));
  }
  void end_item(std::string_view closer) {
    if (!next_is(closer)) expect(",");
  }
  [[noreturn]] void reject(std::string_view wanted) const {
    fail("its header has {} where {} should be", excerpt(rest_), wanted);
  }

  std::string_view quoted() {
    const std::size_t end = next_is("'") || next_is("\"") ? rest_.find(rest_[0], 1) : 0;
    if (end == 0 || end == std::string_view::npos) reject("a quoted word");
    const std::string_view word = rest_.substr(1, end - 1);
    rest_.remove_prefix(end + 1);
    return word;
  }

  void parse_type() {
    if (next_is("[")) fail("it is a structured array; save each field as an array of its own");
    std::string_view code = quoted();
    header_.big_endian = code.starts_with('>');
    if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
    if (code.starts_with('O')) fail("it holds pickled Python objects, not an array of numbers");
    const auto type = std::ranges::find(stored_types(), code, &StoredType::numpy_name);
    if (code.empty() || type == stored_types().end()) {
      fail("its element type {} is not a real float, an integer or bool; convert it with astype()",
           excerpt(code));
    }
    header_.type = &*type;
  }

  void parse_shape() {
    for (expect("("); !take(")"); end_item(")")) {
      const std::string_view digits = rest_.substr(0, rest_.find_first_not_of("0123456789"));
      const std::optional<std::int64_t> size = parse_count(digits);
      if (!size) reject("a size");
      header_.shape.push_back(*size);
      rest_.remove_prefix(digits.size());
      take("L");  // Python 2 wrote that
    }
  }

  std::string_view rest_;
  NpyHeader header_;
};

/// From the elements as stored to those of the array's own type.
void decode_npy_elements(HostArray& array, const NpyHeader& header) {
  const std::size_t width = header.type->bytes;
  for (std::size_t at = 0; header.big_endian && at < array.data.size(); at += width) {
    std::reverse(&array.data[at], &array.data[at] + width);
  }
  if (array.dtype == DType::boolean) {
    for (std::byte& truth : array.data) truth = truth == std::byte{0} ? truth : std::byte{1};
  }
  array.data.resize(array.bytes());
  if (header.type->widen) header.type->widen(array.data);
}

/// From the start of a file. Errors here give a reason, for the caller to put the file's name
/// before.
NpyHeader parse_npy_header(std::span<const std::byte> bytes) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (text.empty()) fail("it is empty");
  if (!text.starts_with(npy_magic)) {
    fail("it does not begin as a NumPy .npy file does{}", hint_at_file_kind(text));
  }
  if (text.size() < max_npy_opening_bytes) fail("it ends inside its header");
  const int version = std::to_integer<int>(bytes[6]);
  if (version < 1 || version > 3) fail("it has format version {}, and not 1, 2 or 3", version);
  const std::size_t start = version == 1 ? 10 : 12;
  std::size_t length = 0;
  std::memcpy(&length, &bytes[8], start - 8);
  if (length > max_npy_header_bytes) {
    fail("its header would be {} bytes, of at most {}", length, max_npy_header_bytes);
  }
  if (length > text.size() - start) fail("it ends inside its header");

  NpyHeader header = NpyHeaderParser(text.substr(start, length)).parse();
  header.data_start = start + length;
  header.data_bytes = static_cast<std::size_t>(header.shape.size()) * header.type->bytes;
  return header;
}

HostArray parse_npy(std::vector<std::byte> bytes) {
  const NpyHeader header = parse_npy_header(bytes);
  check_data_bytes(header.shape, header.data_bytes, bytes.size() - header.data_start);
  bytes.erase(bytes.begin(), bytes.begin() + static_cast<std::ptrdiff_t>(header.data_start));
  HostArray array{{"", header.type->dtype, header.shape}, std::move(bytes)};
  decode_npy_elements(array, header);
  if (header.column_major) from_column_major(array);
  return array;
}

/// What a file has besides the array's own data.
struct NpyParts {
  std::string header;
  std::vector<float> floats;  ///< in place of the data, if that is bf16

  std::vector<std::span<const std::byte>> pieces(const HostArray& array) const {
    return {std::as_bytes(std::span(header)),
            floats.empty() ? std::span(array.data) : std::as_bytes(std::span(floats))};
  }
};

NpyParts format_npy(const HostArray& array) {
  std::vector<float> floats(array.dtype == DType::bf16 ? array.data.size() / 2 : 0);
  if (!floats.empty())
    convert(array.data.data(), array.dtype, floats.data(), DType::f32, floats.size());
  const DType dtype = array.dtype == DType::bf16 ? DType::f32 : array.dtype;
  const std::string sizes = joined(array.shape, [](auto size) { return std::to_string(size); }) +
                            (array.shape.rank() == 1 ? "," : "");
  std::string header =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                  size_of(dtype) == 1 ? '|' : '<',
                  std::ranges::find(stored_types(), dtype, &StoredType::dtype)->numpy_name, sizes);
  // The data starts at a multiple of 64.
  header += std::string(63 - (10 + header.size()) % 64, ' ') + '\n';
  header = std::string(npy_magic) + little_endian(1, 2) + little_endian(header.size(), 2) + header;
  return {std::move(header), std::move(floats)};
}

}  // namespace

HostArray read_npy_file(const std::string& path) {
  ByteStream stream(InputFile::settled(path));
  return naming_file(path, [&] {
    // The header comes first, so that no more is unpacked than it calls for.
    std::vector<std::byte> bytes;
    stream.append_to(bytes, max_npy_opening_bytes + max_npy_header_bytes);
    const NpyHeader header = parse_npy_header(bytes);
    stream.append_to(bytes, header.data_start + header.data_bytes + 1);
    return parse_npy(std::move(bytes));
  });
}

void read_npz_file(const std::string& path, const TakeArray& take, const ExcuseArray& excuse,
                   const WantArray& want) {
  ZipReader archive(path);
  constexpr std::string_view ending = ".npy";
  bool has_array = archive.names().empty();
  for (const std::string& name : archive.names()) {
    if (name.ends_with("data.pkl"))
      archive.file().reject("it is a PyTorch pickle; save it with safetensors.torch.save_file");
    has_array |= name.ends_with(ending);
  }
  if (!has_array) archive.file().reject("it is a zip archive, but has no .npy file in it");
  for (std::size_t member = 0; member < archive.names().size(); ++member) {
    std::string name = archive.names()[member];
    if (name.ends_with('/')) continue;  // a folder
    if (name.ends_with(ending)) name.resize(name.size() - ending.size());
    if (want && !want(name)) continue;
    std::vector<std::byte> bytes = archive.read(member);
    take_or_excuse(
        archive.file(), name, [&] { return parse_npy(std::move(bytes)); }, take, excuse);
  }
}

void write_npy_file(const std::string& path, const HostArray& array) {
  AtomicFile file(path);
  const NpyParts parts = format_npy(array);
  for (const std::span<const std::byte> piece : parts.pieces(array)) file.write(piece);
  file.commit();
}

void write_npz_file(const std::string& path, std::span<const HostArray> arrays) {
  std::deque<NpyParts> parts;
  std::vector<ZipMember> members;
  for (const HostArray& array : arrays)
    members.push_back({array.name + ".npy", parts.emplace_back(format_npy(array)).pieces(array)});
  write_zip(path, members);
}

}  // namespace ebb::detail
