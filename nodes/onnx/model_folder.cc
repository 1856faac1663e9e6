// Reading a model's file, and the external data that lies beside it.
#include "nodes/onnx/model_folder.h"

#include <cstdio>
#include <filesystem>

#include "framework/files/fields.h"
#include "framework/files/file_beside.h"
#include "nodes/onnx/source.h"

namespace ebb::detail::onnx {
namespace {

namespace fs = std::filesystem;

std::uint64_t regular_size(const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (!error && !fs::is_regular_file(status)) fail("it is not a regular file");
  const std::uint64_t size = error ? 0 : fs::file_size(path, error);
  if (error) fail("{}", error.message());
  return size;
}

std::string read_part(const fs::path& path, std::uint64_t offset, std::uint64_t count) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rbe"),
                                                             std::fclose);
  if (!file || ::fseeko(file.get(), static_cast<off_t>(offset), SEEK_SET) != 0) {
    fail("{}", std::generic_category().message(errno));
  }
  std::string bytes(count, '\0');
  if (std::fread(bytes.data(), 1, count, file.get()) != count) fail("it cannot be read to its end");
  return bytes;
}

std::uint64_t entry_number(const std::map<std::string, std::string>& entries, const char* key,
                           std::uint64_t number) {
  const auto found = entries.find(key);
  if (found == entries.end()) return number;
  const std::optional<std::uint64_t> given = parse_number<std::uint64_t>(found->second);
  if (!given) fail("its {} '{}' is not a number of bytes", key, shown(found->second));
  return *given;
}

}  // namespace

std::string read_message(const std::string& path) {
  const std::uint64_t size = regular_size(path);
  if (size >> 31 != 0) fail("it has {} bytes, but an ONNX file has less than 2 GiB", size);
  return read_part(path, 0, size);
}

std::string ModelFolder::read(const std::map<std::string, std::string>& entries,
                              std::uint64_t bytes) {
  const std::string location = entries.contains("location") ? entries.at("location") : "";
  try {
    if (model_path_.empty()) fail("a model in memory has no folder; read it from its file");
    const fs::path file = file_beside(model_path_, location);
    const std::uint64_t size = regular_size(file), offset = entry_number(entries, "offset", 0);
    if (const std::uint64_t length = entry_number(entries, "length", bytes); length != bytes) {
      fail("its length is {} bytes, but the tensor has {}", length, bytes);
    }
    if (offset > size || bytes > size - offset) {
      fail("it has {} bytes, too few for {} from offset {}", size, bytes, offset);
    }
    // Tied weights may share bytes, but a small file must not fill the memory that way.
    if ((taken_[file] += bytes) > 4 * size) fail("the tensors take over 4 times its size from it");
    return read_part(file, offset, bytes);
  } catch (const Error& error) {
    fail("the external data '{}': {}", shown(location), error.what());
  }
}

}  // namespace ebb::detail::onnx
