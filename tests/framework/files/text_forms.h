// The ways in which editors and tools save the same text.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tests/framework/files/gzip.h"

namespace ebb::testing {

inline std::string with_line_ending(std::string_view text, std::string_view ending) {
  std::string result;
  for (const char& byte : text) result += byte == '\n' ? ending : std::string_view(&byte, 1);
  return result;
}

/// Calls `check` with the path of each form of `text`, which ends in a newline.
template <class Check>
void for_each_form(const std::string& text, const Check& check) {
  const std::string mark = "\xef\xbb\xbf";
  const std::vector<std::pair<std::string, std::string>> forms{
      {"plain", text},
      {"byte order mark", mark + text},
      {"CRLF", with_line_ending(text, "\r\n")},
      {"CR", with_line_ending(text, "\r")},
      {"trailing spaces", with_line_ending(text, " \t\n")},
      {"blank lines", "\n \n" + with_line_ending(text, "\n\n") + "\t\n"},
      {"no final newline", text.substr(0, text.find_last_not_of('\n') + 1)},
      {"gzip", gzip(mark + with_line_ending(text, "\r\n"))},
  };
  const ScratchFolder folder;
  for (const auto& form : forms) {
    INFO(form.first);
    check(folder.write("text", form.second));
  }
}

/// Checks that `read` refuses a file of `text` with an error that names it and contains `reason`.
template <class Read>
void check_refused(const Read& read, const std::string& text, const std::string& reason) {
  const ScratchFolder folder;
  const std::string path = folder.write("text", text);
  check_file_error(path, reason, [&] { read(path); });
}

}  // namespace ebb::testing
