// Reading and writing a whole file.
#include <ebb/read_file.h>

#include "framework/files/atomic_file.h"
#include "framework/files/line_reader.h"

namespace ebb {

std::string read_file(const std::string& path) { return detail::ByteStream(path).read_text(); }

std::string read_text(const std::string& path, const TextOptions& options) {
  return detail::naming_file(path, [&] {
    detail::LineReader lines(detail::InputFile::settled(path), options.encoding);
    std::string text;
    while (const std::optional<std::string_view> line = lines.next()) text.append(*line) += '\n';
    return text;
  });
}

void write_file(const std::string& path, std::string_view bytes) {
  detail::AtomicFile file(path);
  file.write(std::as_bytes(std::span(bytes)));
  file.commit();
}

}  // namespace ebb
