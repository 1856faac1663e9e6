// EXIF data is a small TIFF file: a byte order, then a directory of entries of 12 bytes each.
#include "framework/data/orientation.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <optional>

namespace ebb::detail {
namespace {

constexpr std::string_view exif_opening{"Exif\0\0", 6};

std::optional<std::size_t> orientation_in_exif(std::string_view tiff) {
  while (tiff.starts_with(exif_opening)) tiff.remove_prefix(exif_opening.size());
  const bool big_endian = tiff.starts_with("MM");
  if (!big_endian && !tiff.starts_with("II")) return {};
  // The number of that many bytes at an offset, or 0 past the end.
  const auto number = [&](std::size_t at, std::size_t bytes) {
    std::size_t value = 0;
    for (std::size_t i = 0; i < bytes && at + bytes <= tiff.size(); ++i)
      value = value << 8 | static_cast<std::uint8_t>(tiff[at + (big_endian ? i : bytes - 1 - i)]);
    return value;
  };
  constexpr std::size_t orientation_tag = 0x112, long_type = 4, signed_long_type = 9;
  const std::size_t directory = number(4, 4), count = number(directory, 2);
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t entry = directory + 2 + 12 * i, type = number(entry + 2, 2);
    if (number(entry, 2) == orientation_tag)
      return number(entry + 8, type == long_type || type == signed_long_type ? 4 : 2);
  }
  return {};
}

std::size_t orientation_in_xmp(std::string_view xmp) {
  for (const std::string_view opening : {"tiff:Orientation=\"", "tiff:Orientation>"}) {
    const std::size_t at = xmp.find(opening);
    if (at != std::string_view::npos && at + opening.size() < xmp.size())
      return xmp[at + opening.size()] - '0';
  }
  return 1;
}

}  // namespace

void Photo::add_segment(std::string_view segment) {
  if (exif.empty() && segment.starts_with(exif_opening)) exif = segment;
  if (xmp.empty() && segment.starts_with("http://ns.adobe.com/xap/1.0/")) xmp = segment;
}

void Photo::add_text(std::string_view key, std::string_view text) {
  if (xmp.empty() && key == "XML:com.adobe.xmp") xmp = text;
  if (!exif.empty() || key != "Raw profile type exif") return;
  // ImageMagick's form: three lines of heading, then lines of hexadecimal digits.
  for (int line = 0; line < 3; ++line) text.remove_prefix(text.find('\n') + 1);
  while (text.size() >= 2) {
    std::uint8_t byte = 0;
    const bool is_byte = std::from_chars(text.data(), text.data() + 2, byte, 16).ec == std::errc();
    if (is_byte) exif += static_cast<char>(byte);
    text.remove_prefix(is_byte ? 2 : 1);
  }
}

Image upright(Photo photo) {
  Image image = std::move(photo.image);
  const std::size_t code = orientation_in_exif(photo.exif).value_or(orientation_in_xmp(photo.xmp));
  if (code < 2 || code > 8) return image;
  // The stored pixel that belongs at the top left, and the steps from it, in bytes.
  const bool from_right = code == 2 || code == 3 || code == 7 || code == 8;
  const bool from_bottom = code == 3 || code == 4 || code == 6 || code == 7;
  const std::int64_t row_bytes = 3 * image.width;
  const std::uint8_t* corner = image.pixels.data() + (from_right ? row_bytes - 3 : 0) +
                               (from_bottom ? (image.height - 1) * row_bytes : 0);
  std::int64_t across = from_right ? -3 : 3, down = from_bottom ? -row_bytes : row_bytes;
  Image result{image.height, image.width, std::vector<std::uint8_t>(image.pixels.size())};
  if (code >= 5) {
    std::swap(across, down);
    std::swap(result.height, result.width);
  }
  // Strips of columns keep the rows that they are read from in the cache.
  constexpr std::int64_t strip = 128;
  for (std::int64_t left = 0; left < result.width; left += strip) {
    const std::int64_t right = std::min(left + strip, result.width);
    for (std::int64_t row = 0; row < result.height; ++row) {
      std::uint8_t* to = result.pixels.data() + 3 * row * result.width;
      for (std::int64_t column = left; column < right; ++column)
        std::memcpy(to + 3 * column, corner + (row * down + column * across), 3);
    }
  }
  return result;
}

}  // namespace ebb::detail
