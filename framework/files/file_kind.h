// Recognising the files that are often handed to a reader by mistake.
#pragma once

#include <string_view>

namespace ebb::detail {

/// A clause such as "; it looks like a web page, ..." to end the error about a file that begins
/// with `start`, or nothing. Four bytes are enough.
std::string_view hint_at_file_kind(std::string_view start);

}  // namespace ebb::detail
