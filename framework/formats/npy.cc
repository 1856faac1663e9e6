// A .npy file is a magic string, a version, a Python dictionary as text, and then the elements.
// A .npz file is a zip archive of them.
#include <algorithm>
#include <cstring>
#include <deque>

#include "devices/base/convert.h"
#include "framework/files/atomic_file.h"
#include "framework/files/byte_stream.h"
#include "framework/files/fields.h"
#include "framework/files/file_kind.h"
#include "framework/files/zip.h"
#include "framework/formats/array_files.h"
#include "framework/formats/json_header.h"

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

/// Turns Python's `{'shape': (2L, 3L), 'fortran_order': True, }` into JSON of the same length.
std::string respelled_as_json(std::string text) {
  constexpr std::string_view python = "'()TFL", json = "\"[]tf ";
  char* last = text.data();  // that is not a space
  for (char& letter : text) {
    if ((letter == ')' || letter == '}') && *last == ',') *last = ' ';
    if (python.find(letter) != std::string_view::npos) letter = json[python.find(letter)];
    if (letter > ' ') last = &letter;
  }
  return text;
}

/// From `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.
NpyHeader parse_npy_dictionary(std::string_view text) {
  if (text.find("[(") != std::string_view::npos)
    fail("it is a structured array; save each field as an array of its own");
  JsonHeader json("as a Python dictionary");
  const Json& dictionary = json.parse(respelled_as_json(std::string(text)));
  const auto order = dictionary.find("fortran_order");
  if (dictionary.size() != 3 || order == dictionary.end() || !order->is_boolean())
    fail("its header must have descr, shape and fortran_order (True or False), and no other key");
  std::string_view code = parse_string(dictionary, "descr");
  const bool big_endian = code.starts_with('>');
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  if (code.starts_with('O')) fail("it holds pickled Python objects, not an array of numbers");
  const auto type = std::ranges::find(stored_types(), code, &StoredType::numpy_name);
  if (code.empty() || type == stored_types().end()) {
    fail("its element type {} is not a real float, an integer or bool; convert it with astype()",
         excerpt(code));
  }
  return {&*type, big_endian, order->get<bool>(), parse_sizes(dictionary, "shape")};
}

/// From the start of a file. Errors give only a reason; see naming_file().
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

  NpyHeader header = parse_npy_dictionary(text.substr(start, length));
  header.data_start = start + length;
  header.data_bytes = static_cast<std::size_t>(header.shape.size()) * header.type->bytes;
  return header;
}

HostArray parse_npy(std::vector<std::byte> bytes) {
  const NpyHeader header = parse_npy_header(bytes);
  check_data_bytes(header.shape, header.data_bytes, bytes.size() - header.data_start);
  bytes.erase(bytes.begin(), bytes.begin() + static_cast<std::ptrdiff_t>(header.data_start));
  HostArray array{{"", header.type->dtype, header.shape}, std::move(bytes)};
  const std::size_t width = header.type->bytes;
  for (std::size_t at = 0; header.big_endian && at < array.data.size(); at += width)
    std::reverse(&array.data[at], &array.data[at] + width);
  if (array.dtype == DType::boolean) {
    for (std::byte& truth : array.data) truth = truth == std::byte{0} ? truth : std::byte{1};
  }
  array.data.resize(array.bytes());
  if (header.type->widen) header.type->widen(array.data);
  if (header.column_major) from_column_major(array);
  return array;
}

/// A .npy file as a header and data, which refer to the array or to what is added to `storage`.
ZipMember format_npy(const HostArray& array, std::deque<std::string>& storage) {
  std::span<const std::byte> data = array.data;
  if (array.dtype == DType::bf16) {
    std::string& floats = storage.emplace_back(2 * data.size(), '\0');
    convert(data.data(), DType::bf16, floats.data(), DType::f32, array.shape.size());
    data = std::as_bytes(std::span(floats));
  }
  const DType dtype = array.dtype == DType::bf16 ? DType::f32 : array.dtype;
  const std::string sizes = joined(array.shape, [](auto size) { return std::to_string(size); }) +
                            (array.shape.rank() == 1 ? "," : "");
  std::string header =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                  size_of(dtype) == 1 ? '|' : '<', stored_type_of(dtype).numpy_name, sizes);
  // The data starts at a multiple of 64.
  header += std::string(63 - (10 + header.size()) % 64, ' ') + '\n';
  storage.push_back(std::string(npy_magic) + little_endian(1, 2) + little_endian(header.size(), 2) +
                    header);
  return {array.name + ".npy", {std::as_bytes(std::span(storage.back())), data}};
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
  const InputFile file(path);
  ZipReader archive(file);
  constexpr std::string_view ending = ".npy";
  bool has_array = archive.names().empty();
  for (const std::string& name : archive.names()) has_array |= name.ends_with(ending);
  if (!has_array) file.reject("it is a zip archive, but has no .npy file in it");
  for (std::size_t member = 0; member < archive.names().size(); ++member) {
    std::string name = archive.names()[member];
    if (name.ends_with('/')) continue;  // a folder
    if (name.ends_with(ending)) name.resize(name.size() - ending.size());
    if (want && !want(name)) continue;
    std::vector<std::byte> bytes = archive.read(member);
    take_or_excuse(
        file, name, [&] { return parse_npy(std::move(bytes)); }, take, excuse);
  }
}

void write_npy_file(const std::string& path, const HostArray& array) {
  AtomicFile file(path);
  std::deque<std::string> storage;
  for (const std::span<const std::byte> piece : format_npy(array, storage).pieces)
    file.write(piece);
  file.commit();
}

void write_npz_file(const std::string& path, std::span<const HostArray> arrays) {
  std::deque<std::string> storage;
  std::vector<ZipMember> members;
  for (const HostArray& array : arrays) members.push_back(format_npy(array, storage));
  write_zip(path, members);
}

}  // namespace ebb::detail
