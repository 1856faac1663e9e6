// Reading and transforming pictures, against Pillow.
#include <ebb/image.h>
#include <ebb/read_file.h>

#include <algorithm>

#include "framework/files/fields.h"
#include "tests/framework/files/gzip.h"
#include "tests/framework/files/image_results.h"
#include "tests/framework/files/scratch_folder.h"

namespace {

ebb::Image decoded(const pillow::Bytes& file) {
  const ebb::testing::ScratchFolder folder;
  return ebb::read_image(folder.write("picture", {file.begin(), file.end()}));
}

/// Two decoders or filters may round a level the other way.
void check_levels(const ebb::Image& image, const pillow::Bytes& expected, int tolerance) {
  REQUIRE(image.pixels.size() == expected.size());
  int worst = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    worst = std::max(worst, std::abs(image.pixels[i] - expected[i]));
  }
  CHECK(worst <= tolerance);
}

/// The lowest `bytes` bytes of a number.
std::string in_byte_order(std::uint64_t number, int bytes, bool big_endian = true) {
  std::string text = ebb::detail::little_endian(number, bytes);
  if (big_endian) std::ranges::reverse(text);
  return text;
}

/// With a resolution unit before the orientation.
std::string exif_with(int orientation, bool big_endian) {
  const auto number = [&](int value, int bytes) { return in_byte_order(value, bytes, big_endian); };
  const auto entry = [&](int tag, int value) {
    return number(tag, 2) + number(3, 2) + number(1, 4) + number(value, 2) + number(0, 2);
  };
  return (big_endian ? "MM" : "II") + number(42, 2) + number(8, 4) + number(2, 2) +
         entry(0x128, 2) + entry(0x112, orientation) + number(0, 4);
}

std::string png_chunk(const std::string& type, const std::string& data) {
  const std::string body = type + data;
  return in_byte_order(data.size(), 4) + body +
         in_byte_order(crc32_z(0, reinterpret_cast<const Bytef*>(body.data()), body.size()), 4);
}

pillow::Bytes inserted(pillow::Bytes file, std::size_t at, const std::string& piece) {
  file.insert(file.begin() + static_cast<std::ptrdiff_t>(at), piece.begin(), piece.end());
  return file;
}

pillow::Bytes jpeg_with_app1(const std::string& segment) {
  return inserted(pillow::colour_jpeg_file, 2,
                  "\xff\xe1" + in_byte_order(segment.size() + 2, 2) + segment);
}

std::size_t last_scan_of(const pillow::Bytes& jpeg) {
  return std::string(jpeg.begin(), jpeg.end()).rfind("\xff\xda");
}

TEST_CASE("PNG and JPEG files give Pillow's pixels" * doctest::skip(!ebb::can_read_images())) {
  CHECK(decoded(pillow::clear_png_file).width == 5);
  CHECK(decoded(pillow::grey_jpeg_file).height == 4);
  check_levels(decoded(pillow::clear_png_file), pillow::clear_png, 0);
  check_levels(decoded(pillow::palette_png_file), pillow::palette_png, 0);
  check_levels(decoded(pillow::colour_jpeg_file), pillow::colour_jpeg, 1);
  check_levels(decoded(pillow::grey_jpeg_file), pillow::grey_jpeg, 1);
  check_levels(decoded(pillow::cmyk_jpeg_file), pillow::cmyk_jpeg, 1);
  check_levels(decoded(pillow::progressive_jpeg_file), pillow::progressive_jpeg, 1);
}

TEST_CASE("a PNG of 16 bits gives the high byte of each sample" *
          doctest::skip(!ebb::can_read_images())) {
  // One pixel of red, green, blue and alpha, after its row's filter.
  const std::string row("\0\x12\xff\x80\x00\x01\xf0\x00\x10", 9);
  std::string packed(64, '\0');
  uLongf size = packed.size();
  REQUIRE(compress(reinterpret_cast<Bytef*>(packed.data()), &size,
                   reinterpret_cast<const Bytef*>(row.data()), row.size()) == Z_OK);
  const std::string png = "\x89PNG\r\n\x1a\n" +
                          png_chunk("IHDR", in_byte_order(1, 4) + in_byte_order(1, 4) + "\x10\x06" +
                                                std::string(3, '\0')) +
                          png_chunk("IDAT", packed.substr(0, size)) + png_chunk("IEND", "");
  CHECK(decoded({png.begin(), png.end()}).pixels == pillow::Bytes{0x12, 0x80, 0x01});
}

TEST_CASE("a photo comes upright in each orientation" * doctest::skip(!ebb::can_read_images())) {
  using namespace pillow;
  using namespace std::string_literals;
  constexpr std::size_t after_header = 33;
  const std::size_t before_end = clear_png_file.size() - 12;
  const auto png_with = [](std::size_t at, const std::string& type, const std::string& data) {
    return decoded(inserted(clear_png_file, at, png_chunk(type, data)));
  };
  const std::vector upright{clear_png,     clear_png,     orientation_2, orientation_3,
                            orientation_4, orientation_5, orientation_6, orientation_7,
                            orientation_8, clear_png};
  for (int code = 0; code < 10; ++code) {
    for (const bool big_endian : {false, true}) {
      INFO(code, big_endian ? " MM" : " II");
      const std::string exif = exif_with(code, big_endian);
      const ebb::Image png = png_with(big_endian ? after_header : before_end, "eXIf", exif);
      CHECK(png.pixels == upright[code]);
      CHECK(png.height == (code >= 5 && code <= 8 ? 5 : 4));
      CHECK(decoded(jpeg_with_app1("Exif\0\0"s + exif)).height == png.height);
    }
  }
  CHECK(png_with(after_header, "tEXt",
                 "Raw profile type exif\0\nexif\n  22\n4d4d002a00000008\n"
                 "0001011200030000000100060000\n"s)
            .pixels == orientation_6);
  CHECK(decoded(jpeg_with_app1("http://ns.adobe.com/xap/1.0/\0<a tiff:Orientation=\"8\"/>"s))
            .height == 5);
  const std::string exif = "Exif\0\0"s + exif_with(6, true);
  for (std::size_t size = 0; size < exif.size() - 6; ++size)
    CHECK(decoded(jpeg_with_app1(exif.substr(0, size))).height == 4);
}

TEST_CASE("a JPEG's flaws are passed over only if its pixels are whole" *
          doctest::skip(!ebb::can_read_images())) {
  using namespace pillow;
  // A baseline scan that says it ends at the first coefficient.
  Bytes odd_scan = colour_jpeg_file;
  odd_scan[last_scan_of(odd_scan) + 12] = 0;
  check_levels(decoded(odd_scan), colour_jpeg, 1);
  const std::size_t last_scan = last_scan_of(progressive_jpeg_file);
  check_levels(decoded(inserted(progressive_jpeg_file, last_scan, "stray bytes")), progressive_jpeg,
               1);
  for (const Bytes& file : {colour_jpeg_file, progressive_jpeg_file}) {
    CHECK(decoded({file.begin(), file.end() - 2}).pixels == decoded(file).pixels);
    for (auto end = file.begin(); end < file.end() - 2; ++end)
      CHECK_THROWS_AS(decoded({file.begin(), end}), ebb::Error);
  }
}

TEST_CASE("a PNG's gamma, and stray bytes in a JPEG's header, change no pixel" *
          doctest::skip(!ebb::can_read_images())) {
  // A gamma of 1 and its checksum, after the signature and the header chunk.
  pillow::Bytes png = pillow::clear_png_file;
  png.insert(png.begin() + 33,
             {0, 0, 0, 4, 'g', 'A', 'M', 'A', 0, 1, 0x86, 0xA0, 0x31, 0xE8, 0x96, 0x5F});
  check_levels(decoded(png), pillow::clear_png, 0);
  // After the first segment.
  pillow::Bytes jpeg = pillow::colour_jpeg_file;
  jpeg.insert(jpeg.begin() + 4 + jpeg[5], {1, 2, 3});
  check_levels(decoded(jpeg), pillow::colour_jpeg, 1);
}

TEST_CASE("a picture that is cut short, or claims a huge size, is an error that names the file") {
  const doctest::Contains name("/picture'");
  for (const pillow::Bytes& file : {pillow::clear_png_file, pillow::colour_jpeg_file}) {
    for (std::ptrdiff_t size = 0; size < std::ssize(file) - 20; size += 7) {
      CHECK_THROWS_WITH_AS(decoded({file.begin(), file.begin() + size}), name, ebb::Error);
    }
  }
  pillow::Bytes huge = pillow::colour_jpeg_file;
  const pillow::Bytes frame{0xFF, 0xC0};
  const auto header = std::search(huge.begin(), huge.end(), frame.begin(), frame.end());
  header[5] = header[7] = 0xF0;
  CHECK_THROWS_WITH_AS(decoded(huge), name, ebb::Error);
}

TEST_CASE("a written PNG has the image's pixels, and a refused one leaves the old file" *
          doctest::skip(!ebb::can_read_images())) {
  const ebb::testing::ScratchFolder folder;
  const std::string path = folder.write("picture.png", "old");
  CHECK_THROWS_WITH_AS(write_png(path, ebb::Image{4, 4, pillow::clear_png}),
                       doctest::Contains("4 by 4"), ebb::Error);
  CHECK(ebb::read_file(path) == "old");
  write_png(path, ebb::Image{4, 5, pillow::clear_png});
  const ebb::Image image = ebb::read_image(path);
  CHECK(image.height == 4);
  CHECK(image.pixels == pillow::clear_png);
}

TEST_CASE("resizing gives Pillow's pixels") {
  const ebb::Image image{4, 5, pillow::clear_png};
  check_levels(resize(image, 6, 2), pillow::bilinear_6_by_2, 1);
  check_levels(resize(image, 3, 7, ebb::ImageFilter::bicubic), pillow::bicubic_3_by_7, 1);
  check_levels(resize(image, 4), image.pixels, 0);
  CHECK(resize(image, 10).width == 12);
  CHECK_THROWS_AS(resize(image, 0, 3), ebb::Error);
  CHECK_THROWS_AS(resize(ebb::Image{4, 4, image.pixels}, 3), ebb::Error);
}

TEST_CASE("cropping, flipping and normalising move the right pixels") {
  ebb::Image image{2, 4, pillow::Bytes(24)};
  for (std::uint8_t i = 0; i < 24; ++i) image.pixels[i] = i;
  CHECK(flip(crop(image, 1, 1, 1, 2)).pixels == pillow::Bytes{18, 19, 20, 15, 16, 17});
  CHECK(center_crop(image, 1, 1).pixels == pillow::Bytes{6, 7, 8});
  CHECK_THROWS_WITH_AS(center_crop(image, 3, 1), doctest::Contains("2 by 4"), ebb::Error);
  const ebb::Image pair{1, 2, {0, 255, 0, 255, 0, 0}};
  CHECK(normalize(pair, {{0, 0.5, 1}, {1, 0.25, 2}}) ==
        std::vector<float>{0, 1, 2, -2, -0.5, -0.5});
}

TEST_CASE("read_file gives all of a plain or gzip file") {
  const ebb::testing::ScratchFolder folder;
  for (const std::string& text : {std::string(), std::string(200000, 'x') + "end"}) {
    CHECK(ebb::read_file(folder.write("plain", text)) == text);
    CHECK(ebb::read_file(folder.write("packed", ebb::testing::gzip(text))) == text);
  }
}

}  // namespace
