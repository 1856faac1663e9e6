// The lines of a plain or gzip text file, with errors that name the file and the line.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "framework/files/byte_stream.h"

namespace ebb::detail {

/// Lines end in LF, CRLF or CR, and the last need not end at all. A UTF-8 byte order mark is
/// dropped. UTF-16, UTF-32 and null bytes are errors.
class LineReader {
 public:
  explicit LineReader(InputFile source);
  explicit LineReader(std::string path) : LineReader(InputFile(std::move(path))) {}

  /// The next line without its ending, valid until the next call. Nothing at the end of the file.
  std::optional<std::string_view> next();
  /// The same, passing over blank lines.
  std::optional<std::string_view> next_filled();
  /// Of the line last read, from 1.
  std::size_t number() const { return number_; }
  /// False if the line last read ran to the end of the file, with no ending.
  bool line_ended() const { return ended_; }
  /// It is an error if the line last read is not UTF-8.
  void expect_utf8() const;

  /// Throws "cannot read 'path': line N: reason" about the line last read.
  template <class... Arguments>
  [[noreturn]] void reject(fmt::format_string<const Arguments&...> reason,
                           const Arguments&... arguments) const {
    reject_at(number_, fmt::vformat(reason, fmt::make_format_args(arguments...)));
  }
  [[noreturn]] void reject_at(std::size_t line, std::string_view reason) const;
  /// For errors about no line in particular.
  const InputFile& file() const { return stream_.file(); }

 private:
  /// Whether any text is pending, after reading more if none was.
  bool has_text();

  ByteStream stream_;
  std::string buffer_;
  std::string_view pending_;  ///< the part of `buffer_` that is read but not yet used
  std::string line_;
  std::size_t number_ = 0;
  bool ended_ = false;
  std::string_view hint_;  ///< at what else the file may be
};

}  // namespace ebb::detail
