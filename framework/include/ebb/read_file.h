// Reading and writing a whole file.
#pragma once

#include <ebb/text_options.h>

#include <string>
#include <string_view>

namespace ebb {

/// The bytes of a plain file, or the contents of a gzip one.
std::string read_file(const std::string& path);
/// The same for text, as UTF-8 in which each line ends with a line feed.
std::string read_text(const std::string& path, const TextOptions& options = {});
/// Replaces the file atomically: after any failure the old one is whole.
void write_file(const std::string& path, std::string_view bytes);

}  // namespace ebb
