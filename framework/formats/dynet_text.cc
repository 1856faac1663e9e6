// DyNet's text models. A record is a header, a line of values in column-major order, and perhaps a
// line of gradients. The header's count of bytes is often wrong, so it is not used.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "framework/files/fields.h"
#include "framework/files/line_reader.h"
#include "framework/formats/array_files.h"

namespace ebb::detail {
namespace {

Shape parse_dynet_shape(const LineReader& lines, std::string_view text) try {
  const bool has_braces = text.starts_with('{') && text.ends_with('}');
  Shape shape;
  for (const std::string_view piece : split_at(text.substr(1, text.size() - 2), ',')) {
    const std::optional<std::int64_t> size = parse_count(piece);
    if (!has_braces || !size) fail("{} is not a shape such as {{12,4}}", excerpt(text));
    shape.push_back(*size);
  }
  shape.size();  // refuses too many elements
  return shape;
} catch (const Error& error) {
  lines.reject("{}", error.what());
}

/// DyNet gives each finite number an exponent of two digits or more, so a cut in one shows.
bool is_whole_dynet_number(std::string_view field, float value) {
  const std::size_t exponent = field.find_first_of("eE");
  return !std::isfinite(value) ||
         (exponent != std::string_view::npos && field.size() - exponent >= 4);
}

std::vector<std::byte> read_dynet_numbers(LineReader& lines, const TensorEntry& entry,
                                          const char* what) {
  const auto count = static_cast<std::size_t>(entry.shape.size());
  if (count == 0) return {};
  const std::optional<std::string_view> line = lines.next_filled();
  if (!line)
    lines.reject("the file ends before the {} of {}; it is cut short", what, excerpt(entry.name));
  const std::vector<std::string_view> fields = split_at_spaces(*line);
  if (fields.size() != count) {
    lines.reject("{} has the shape {} and needs {} {}, but the line has {}{}", excerpt(entry.name),
                 entry.shape, count, what, fields.size(),
                 lines.line_ended() ? "" : "; the file is cut short");
  }
  std::vector<std::byte> bytes(entry.bytes());
  std::string number;
  for (std::size_t i = 0; i < count; ++i) {
    // The writer's locale may have had a decimal comma.
    number = fields[i];
    std::ranges::replace(number, ',', '.');
    const std::optional<float> value = parse_float(number);
    if (i + 1 == count && !lines.line_ended() && !is_space(line->back()) &&
        !(value && is_whole_dynet_number(number, *value))) {
      lines.reject("the file is cut short inside its last number");
    }
    if (!value) lines.reject("number {}, {}, is not a number", i + 1, excerpt(fields[i]));
    std::memcpy(&bytes[i * sizeof(float)], &*value, sizeof(float));
  }
  return bytes;
}

}  // namespace

void read_dynet_file(const std::string& path, const TakeArray& take) {
  LineReader lines(InputFile::settled(path));
  std::map<std::string, std::size_t> uses;
  while (const std::optional<std::string_view> line = lines.next_filled()) {
    const std::vector<std::string_view> fields = split_at_spaces(*line);
    // Old files have no flag, and always have gradients.
    const std::string_view flag = fields.size() == 5 ? fields[4] : "FULL_GRAD";
    if ((fields[0] != "#Parameter#" && fields[0] != "#LookupParameter#") || fields.size() < 4 ||
        fields.size() > 5 || (flag != "FULL_GRAD" && flag != "ZERO_GRAD") ||
        fields[1].find('#') != std::string_view::npos) {
      lines.reject("expected a DyNet header such as '#Parameter# /W {{5,3}} 241 ZERO_GRAD', not {}",
                   excerpt(*line));
    }
    const bool has_gradients = flag == "FULL_GRAD";
    HostArray array{{std::string(fields[1]), DType::f32, parse_dynet_shape(lines, fields[2])}, {}};
    array.data = read_dynet_numbers(lines, array, "values");
    if (has_gradients) read_dynet_numbers(lines, array, "gradients");
    from_column_major(array);
    if (const std::size_t use = ++uses[array.name]; use > 1) array.name += fmt::format("#{}", use);
    take(std::move(array));
  }
  if (uses.empty()) lines.file().reject("it is empty");
}

}  // namespace ebb::detail
