// The lines of a plain or gzip text file, in UTF-8, with errors that name the file and the line.
#pragma once

#include <iconv.h>

#include "framework/files/byte_stream.h"

namespace ebb::detail {

/// Lines end in LF, CRLF or CR, and the last need not end at all. A null character is an error.
class LineReader {
 public:
  /// A byte order mark names the encoding, or else `encoding` does, as iconv spells it. With no
  /// `encoding`, text that is not marked as UTF-16 or UTF-32 keeps its bytes, whatever they are.
  explicit LineReader(InputFile source, const std::optional<std::string>& encoding = {});

  /// The next line without its ending, valid until the next call. Nothing at the end of the file.
  std::optional<std::string_view> next();
  /// The same, passing over blank lines.
  std::optional<std::string_view> next_filled();
  /// Of the line last read, from 1.
  std::size_t number() const { return number_; }
  /// False if the line last read ran to the end of the file, with no ending.
  bool line_ended() const { return ended_; }
  /// The first few bytes, before decoding.
  const std::string& start() const { return start_; }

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
  /// Whether any text is pending, after decoding more if none was.
  bool has_text();
  void decode();
  [[noreturn]] void reject_as_not_text() const;

  ByteStream stream_;
  std::string encoding_;
  std::unique_ptr<void, int (*)(iconv_t)> decoder_{nullptr, iconv_close};
  std::string start_, undecoded_, text_, line_;
  std::string_view pending_;  ///< the end of `text_` that is not yet used
  std::size_t number_ = 0;
  bool has_option_, is_undecodable_ = false, ended_ = false;
};

}  // namespace ebb::detail
