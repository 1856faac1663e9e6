// Lines, their endings and their encodings.
#include "framework/files/line_reader.h"

#include "tests/framework/files/text_forms.h"

namespace ebb::testing {
namespace {

using namespace std::string_literals;
using Lines = std::vector<std::string>;

Lines read_lines(const std::string& path) {
  detail::LineReader reader(path);
  Lines lines;
  while (const std::optional<std::string_view> line = reader.next()) {
    reader.expect_utf8();
    lines.emplace_back(*line);
  }
  return lines;
}

Lines lines_of(const std::string& text) { return read_lines(ScratchFolder().write("text", text)); }

TEST_CASE("lines end in LF, CRLF, CR or the end of the file") {
  CHECK(lines_of("a\nb\r\nc\rd\n\ne") == Lines{"a", "b", "c", "d", "", "e"});
  CHECK(lines_of("").empty());
  CHECK(lines_of("\xef\xbb\xbf").empty());
}

TEST_CASE("a line and its CRLF may straddle buffers") {
  for (const std::size_t length : {65534, 65535, 65536, 300000}) {
    const std::string line(length, 'x');
    CHECK(lines_of(line + "\r\ny\r\n") == Lines{line, "y"});
  }
}

TEST_CASE("UTF-16 and binary files are refused as such") {
  for (const std::string& text : {"\xff\xfe(\0"s, "\xfe\xff\0("s, "(\0)\0"s, "\0(\0)"s}) {
    check_refused(read_lines, text, "UTF-16");
  }
  check_refused(read_lines, "PK\x03\x04\0\0"s, "zip archive");
}

TEST_CASE("exactly the well-formed UTF-8 sequences pass") {
  // The edges of table 3-7 in the Unicode standard.
  for (const char* text : {"\x7f", "\xc2\x80", "\xdf\xbf", "\xe0\xa0\x80", "\xed\x9f\xbf",
                           "\xee\x80\x80", "\xf0\x90\x80\x80", "\xf4\x8f\xbf\xbf"}) {
    CHECK(lines_of(text) == Lines{text});
  }
  for (const char* text :
       {"\x80", "\xc1\xbf", "\xe9t\xe9", "\xe0\x9f\xbf", "\xed\xa0\x80", "\xe2\x82",
        "\xf0\x8f\xbf\xbf", "\xf4\x90\x80\x80", "\xf5\x80\x80\x80"}) {
    check_refused(read_lines, "a\r\nxy"s + text, "line 2: byte 3 is not UTF-8");
  }
}

TEST_CASE("gzip text that is cut short is an error") {
  const std::string whole = gzip("a\nb\n");
  check_refused(read_lines, whole.substr(0, whole.size() - 3), "cut short");
}

}  // namespace
}  // namespace ebb::testing
