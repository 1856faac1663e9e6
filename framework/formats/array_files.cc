// Choosing the reader or the writer for a file of arrays, and the steps that the readers share.
#include "framework/formats/array_files.h"

#include <algorithm>
#include <filesystem>

#include "framework/files/byte_stream.h"
#include "framework/files/fields.h"
#include "framework/files/file_kind.h"
#include "framework/formats/weight_files.h"

namespace ebb::detail {
namespace {

/// The format of a file that begins with these 64 bytes, or an empty string.
std::string format_by_content(const std::string& start) {
  if (start.starts_with(npy_magic)) return "npy";
  // The length that opens a safetensors file may look like anything, but ends in zeros.
  if (is_safetensors_index(start) ||
      (start.size() > 8 && start.compare(4, 4, std::string(4, '\0')) == 0 &&
       start.find_first_of("{ \t\r\n", 8) == 8)) {
    return "safetensors";
  }
  if (start.starts_with("PK")) return "npz";
  if (may_be_pytorch(start)) return "pytorch";
  // Without its null bytes, UTF-16 is recognised too.
  std::string text = start;
  std::erase(text, '\0');
  if (text.find("Parameter#") != std::string::npos) return "dynet";
  return text.find("serialization::archive") != std::string::npos ? "boost" : "";
}

std::string recognise_format(const std::string& path) {
  const InputFile file(path);
  const std::string start = file.regular_size() > 0 ? ByteStream(path).read_text(64) : "";
  if (start.empty()) file.reject("it is empty");
  std::string format = format_by_content(start);
  if (format == "boost")
    file.reject("it is a Boost archive, as DyNet 1 wrote; only DyNet 2's text is known");
  if (format == "npz" && is_pytorch_archive(ZipReader(file))) return "pytorch";
  if (!format.empty()) return format;
  // A damaged file gets its own reader's error.
  const std::string extension = extension_of(path);
  if (extension == ".npy" || extension == ".npz" || extension == ".safetensors") {
    return extension.substr(1);
  }
  file.reject("it is not safetensors, PyTorch's, NumPy's .npy or .npz, or a DyNet text model{}",
              hint_at_file_kind(start));
}

ArrayFileInfo read_weights(const std::string& path, const TakeArray& take,
                           const ExcuseArray& excuse, const WantArray& want) {
  const WeightFiles files(path);
  files.verify();
  for (const FileTensor& tensor : files.tensors()) {
    if (want && !want(tensor.name)) continue;
    const auto read = [&] {
      if (!tensor.type) fail("it {}", tensor.problem);
      HostArray array{tensor, std::vector<std::byte>(tensor.bytes())};
      files.read(tensor, 0, array.data);
      return array;
    };
    take_or_excuse(files.file(), tensor.name, read, take, excuse);
  }
  files.check_unchanged();
  return {files.is_pytorch() ? "pytorch" : "safetensors", files.metadata()};
}

}  // namespace

std::string extension_of(const std::string& path) {
  return lower_case(std::filesystem::path(path).extension().string());
}

bool holds_arrays(const std::string& path) {
  if (!InputFile(path).size()) return false;
  const std::string start = ByteStream(path).read_text(64), format = format_by_content(start);
  // "PK" may also open a table's header.
  return !format.empty() && (format != "npz" || start.starts_with("PK\x03\x04"));
}

ArrayFileInfo read_array_file(const std::string& path, const TakeArray& take,
                              const ExcuseArray& excuse, const WantArray& want) try {
  ArrayFileInfo info{recognise_format(path)};
  if (info.format == "npy") {
    HostArray array = read_npy_file(path);
    array.name = std::filesystem::path(path).stem();
    take(std::move(array));
  } else if (info.format == "npz") {
    read_npz_file(path, take, excuse, want);
  } else if (info.format == "dynet") {
    read_dynet_file(path, take);
  } else {
    info = read_weights(path, take, excuse, want);
  }
  return info;
} catch (const std::bad_alloc&) {
  fail("cannot read '{}': its contents do not fit in memory", path);
}

void write_array_file(const std::string& path, std::span<const HostArray> arrays,
                      const Metadata& metadata) {
  const std::string extension = extension_of(path);
  if (extension == ".npz") return write_npz_file(path, arrays);
  if (extension == ".npy") {
    if (arrays.size() == 1) return write_npy_file(path, arrays[0]);
    fail("cannot write '{}': a .npy file holds one array, not {}; choose one, or use .npz", path,
         arrays.size());
  }
  if (extension != ".safetensors") {
    fail("cannot write '{}': its name must end in .safetensors, .npz or .npy", path);
  }
  const std::vector<TensorEntry> entries(arrays.begin(), arrays.end());
  write_safetensors(path, entries, metadata,
                    [&](std::size_t entry, std::size_t offset, std::span<std::byte> chunk) {
                      std::ranges::copy(std::span(arrays[entry].data).subspan(offset, chunk.size()),
                                        chunk.begin());
                    });
}

void take_or_excuse(const InputFile& file, const std::string& name,
                    const std::function<HostArray()>& read, const TakeArray& take,
                    const ExcuseArray& excuse) {
  HostArray array;
  try {
    array = read();
  } catch (const FileError&) {
    throw;  // The fault is the disk's or the whole file's.
  } catch (const Error& error) {
    if (excuse && excuse(name, error.what())) return;
    file.reject("{}: {}; any other arrays can be read by name", excerpt(name), error.what());
  }
  array.name = name;
  take(std::move(array));
}

void check_data_bytes(const Shape& shape, std::uint64_t needed, std::uint64_t found) {
  if (found == needed) return;
  fail("its shape {} needs {} bytes of data{}", shape, needed,
       found < needed ? fmt::format(" but it has {}; it may be cut short", found)
                      : ", and other bytes follow the data");
}

void from_column_major(HostArray& array) {
  if (array.shape.rank() < 2 || array.data.empty()) return;
  Shape strides = array.shape;
  for (int axis = 0; axis < strides.rank(); ++axis)
    strides[axis] = axis == 0 ? 1 : strides[axis - 1] * array.shape[axis - 1];
  std::vector<std::byte> ordered(array.data.size());
  gather_strided(array.data.data(), array, strides, 0, ordered);
  array.data = std::move(ordered);
}

}  // namespace ebb::detail
