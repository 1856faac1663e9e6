// Lines, their endings and their encodings.
#include "framework/files/line_reader.h"

#include "tests/framework/files/text_forms.h"

namespace ebb::testing {
namespace {

using namespace std::string_literals;
using Lines = std::vector<std::string>;

Lines decoded_lines(const std::string& path, const std::optional<std::string>& encoding) {
  detail::LineReader reader(detail::InputFile{path}, encoding);
  Lines lines;
  while (const std::optional<std::string_view> line = reader.next()) lines.emplace_back(*line);
  return lines;
}

Lines read_lines(const std::string& path) { return decoded_lines(path, "UTF-8"); }

Lines lines_of(const std::string& text, const std::optional<std::string>& encoding = "UTF-8") {
  return decoded_lines(ScratchFolder().write("text", text), encoding);
}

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

TEST_CASE("a character may straddle buffers, or grow as it is decoded") {
  for (const std::size_t length : {65533, 65534, 65535}) {
    const std::string line = std::string(length, 'x') + "\U0001f30a";
    CHECK((lines_of(line) == Lines{line}));
  }
  std::string euros;
  for (int i = 0; i < 100'000; ++i) euros += "\u20ac";
  CHECK((lines_of(std::string(100'000, '\x80'), "CP1252") == Lines{euros}));
}

TEST_CASE("a byte order mark names the encoding, and else the option does") {
  for (const std::string& text :
       {"\xef\xbb\xbf\xc3\xa9\n"s, "\xff\xfe\xe9\0\n\0"s, "\xfe\xff\0\xe9"s,
        "\xff\xfe\0\0\xe9\0\0\0"s, "\0\0\xfe\xff\0\0\0\xe9"s}) {
    CHECK(lines_of(text, "CP1251") == Lines{"\u00e9"});
    CHECK(lines_of(text, std::nullopt) == Lines{"\u00e9"});
  }
  CHECK(lines_of("\xe9", "CP1251") == Lines{"\u0439"});
  CHECK(lines_of("\xe9", std::nullopt) == Lines{"\xe9"});
  // In this encoding an accent may follow its letter, so iconv holds the last one back.
  CHECK(lines_of("la", "CP1258") == Lines{"la"});
  CHECK_THROWS_WITH(lines_of("a", "Klingon"), doctest::Contains("'Klingon' is unknown"));
}

TEST_CASE("text in an encoding that nothing names is an error that names the option") {
  for (const std::string& text : {"(\0)\0"s, "\0(\0)"s, "caf\xe9"s})
    check_refused(read_lines, text, "not UTF-8 text; save it as UTF-8, or set encoding");
  check_refused(read_lines, std::string(70'000, 'x') + "\r\xe9.", "line 2, byte 1:");
  check_refused(read_lines, "\xff\xfe(\0)"s, "not UTF-16 text");
  check_refused(read_lines, "PK\x03\x04\0\0"s, "zip archive");
}

TEST_CASE("malformed UTF-8 is refused") {
  // The edges of table 3-7 in the Unicode standard.
  for (const char* text : {"\x7f", "\xc2\x80", "\xdf\xbf", "\xe0\xa0\x80", "\xed\x9f\xbf",
                           "\xee\x80\x80", "\xf0\x90\x80\x80", "\xf4\x8f\xbf\xbf"}) {
    CHECK(lines_of(text) == Lines{text});
  }
  for (const char* text : {"\x80", "\xc1\xbf", "\xe9t\xe9", "\xe0\x9f\xbf", "\xed\xa0\x80",
                           "\xe2\x82", "\xf0\x8f\xbf\xbf"}) {
    check_refused(read_lines, "a\r\nxy"s + text, "line 2, byte 3: it is not UTF-8");
  }
}

TEST_CASE("gzip text that is cut short is an error") {
  const std::string whole = gzip("a\nb\n");
  check_refused(read_lines, whole.substr(0, whole.size() - 3), "cut short");
}

}  // namespace
}  // namespace ebb::testing
