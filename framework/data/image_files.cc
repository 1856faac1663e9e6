// Reading PNG and JPEG files and writing PNG ones, with libpng and libjpeg.
#include <ebb/image.h>
#include <ebb/read_file.h>
#include <png.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>
#include <span>

#include "framework/data/check_pixels.h"
#include "framework/data/orientation.h"
#include "framework/files/input_file.h"

// It needs <cstdio> first.
#include <jpeglib.h>
// It needs <jpeglib.h> first.
#include <jerror.h>

namespace ebb {
namespace {

/// No file shrinks its pixels by more than this, so a larger claim is refused before allocating.
constexpr std::int64_t most_pixels_per_byte = 1 << 14;

void size_image(Image& image, std::int64_t height, std::int64_t width, std::size_t file_bytes,
                std::int64_t channels) {
  if (height * width > most_pixels_per_byte * static_cast<std::int64_t>(file_bytes)) {
    detail::fail("it claims {} by {} pixels, but has only {} bytes", height, width, file_bytes);
  }
  image = {height, width,
           std::vector<std::uint8_t>(static_cast<std::size_t>(channels * height * width))};
}

/// libpng reports an error by a call that must not return.
class PngDecoder {
 public:
  PngDecoder()
      : png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, give_up,
                                    [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {}
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;

  void decode(const std::string& bytes, detail::Photo& photo) {
    if (!info_) throw std::bad_alloc();
    rest_ = bytes;
    read_pixels(photo.image);
    read_past_pixels();
    png_bytep exif = nullptr;
    if (png_uint_32 size = 0; png_get_eXIf_1(png_, info_, &size, &exif) != 0)
      photo.exif.assign(reinterpret_cast<const char*>(exif), size);
    png_textp texts = nullptr;
    const int count = png_get_text(png_, info_, &texts, nullptr);
    for (const png_text& text : std::span(texts, count)) photo.add_text(text.key, text.text);
  }

 private:
  /// Nothing in this function has a destructor for the jump to skip.
  void read_pixels(Image& image) {
    if (setjmp(png_jmpbuf(png_)) != 0)
      detail::fail("{}", message_.data());  // NOLINT(cert-err52-cpp)
    const std::size_t file_bytes = rest_.size();
    png_set_read_fn(png_, this, give_bytes);
    png_read_info(png_, info_);
    size_image(image, png_get_image_height(png_, info_), png_get_image_width(png_, info_),
               file_bytes, 3);
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_strip_alpha(png_);
    png_set_gray_to_rgb(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    for (std::int64_t row = 0; row < passes * image.height; ++row)
      png_read_row(png_, image.pixels.data() + 3 * image.width * (row % image.height), nullptr);
  }

  /// EXIF data may follow the pixels. Those are whole, so no error matters any more.
  void read_past_pixels() {
    if (setjmp(png_jmpbuf(png_)) == 0) png_read_end(png_, info_);  // NOLINT(cert-err52-cpp)
  }

  static void give_bytes(png_structp png, png_bytep to, std::size_t count) {
    std::string_view& rest = static_cast<PngDecoder*>(png_get_io_ptr(png))->rest_;
    if (count > rest.size()) png_error(png, "it is cut short");
    std::copy_n(rest.data(), count, to);
    rest.remove_prefix(count);
  }

  [[noreturn]] static void give_up(png_structp png, png_const_charp message) {
    auto& kept = static_cast<PngDecoder*>(png_get_error_ptr(png))->message_;
    std::snprintf(kept.data(), kept.size(), "%s", message);
    png_longjmp(png, 1);
  }

  std::array<char, 256> message_{};
  std::string_view rest_;
  png_structp png_;
  png_infop info_;
};

/// Files hold the inks inverted, as Photoshop writes them and Pillow reads them.
void inks_to_rgb(std::vector<std::uint8_t>& pixels) {
  const std::size_t count = pixels.size() / 4 * 3;
  for (std::size_t i = 0; i < count; ++i)
    pixels[i] = static_cast<std::uint8_t>((pixels[i + i / 3] * pixels[i / 3 * 4 + 3] + 127) / 255);
  pixels.resize(count);
}

/// libjpeg reports an error by a call that must not return.
class JpegDecoder {
 public:
  JpegDecoder() {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = give_up;
    errors_.emit_message = [](j_common_ptr jpeg, int level) {
      if (level < 0 && static_cast<JpegDecoder*>(jpeg->client_data)->loses_pixels()) give_up(jpeg);
    };
  }
  ~JpegDecoder() { jpeg_destroy_decompress(&jpeg_); }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;

  /// Nothing in this function has a destructor for the jump to skip.
  void decode(const std::string& bytes, detail::Photo& photo) {
    if (setjmp(resume_) != 0) detail::fail("{}", message_.data());  // NOLINT(cert-err52-cpp)
    jpeg_create_decompress(&jpeg_);
    jpeg_mem_src(&jpeg_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    jpeg_save_markers(&jpeg_, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(&jpeg_, TRUE);
    for (const auto* marker = jpeg_.marker_list; marker; marker = marker->next)
      photo.add_segment({reinterpret_cast<const char*>(marker->data), marker->data_length});
    has_one_scan_ = !jpeg_has_multiple_scans(&jpeg_);
    const bool has_inks = jpeg_.out_color_space == JCS_CMYK;
    if (!has_inks) jpeg_.out_color_space = JCS_RGB;
    const int channels = has_inks ? 4 : 3;
    Image& image = photo.image;
    size_image(image, jpeg_.image_height, jpeg_.image_width, bytes.size(), channels);
    jpeg_start_decompress(&jpeg_);
    while (jpeg_.output_scanline < jpeg_.output_height) {
      JSAMPROW row = image.pixels.data() + channels * image.width * jpeg_.output_scanline;
      jpeg_read_scanlines(&jpeg_, &row, 1);
    }
    if (has_inks) inks_to_rgb(image.pixels);
  }

 private:
  /// Whether, after this warning, libjpeg would make up pixels that it cannot read.
  bool loses_pixels() const {
    switch (errors_.msg_code) {
      case JWRN_ADOBE_XFORM:
      case JWRN_BOGUS_PROGRESSION:
      case JWRN_EXTRANEOUS_DATA:
      case JWRN_JFIF_MAJOR:
      case JWRN_NOT_SEQUENTIAL: return false;
      // Only the end marker may be lacking. Huffman's decoder warns anew if it needs more data.
      case JWRN_JPEG_EOF: return jpeg_.arith_code || !is_in_last_scan();
      default: return true;
    }
  }

  bool is_in_last_scan() const {
    if (!jpeg_.coef_bits) return has_one_scan_;
    return std::all_of(jpeg_.coef_bits, jpeg_.coef_bits + jpeg_.num_components,
                       [](auto& to_come) { return std::ranges::count(to_come, 0) == DCTSIZE2; });
  }

  [[noreturn]] static void give_up(j_common_ptr jpeg) {
    auto& self = *static_cast<JpegDecoder*>(jpeg->client_data);
    jpeg->err->format_message(jpeg, self.message_.data());
    std::longjmp(self.resume_, 1);  // NOLINT(cert-err52-cpp)
  }

  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  std::array<char, JMSG_LENGTH_MAX> message_{};
  std::jmp_buf resume_{};
  bool has_one_scan_ = false;
};

}  // namespace

bool can_read_images() { return true; }

Image read_image(const std::string& path) {
  const std::string bytes = read_file(path);
  return detail::naming_file(path, [&] {
    detail::Photo photo;
    if (bytes.starts_with("\x89PNG")) {
      PngDecoder().decode(bytes, photo);
    } else if (bytes.starts_with("\xFF\xD8")) {
      JpegDecoder().decode(bytes, photo);
    } else {
      detail::fail("it is neither PNG nor JPEG");
    }
    return detail::upright(std::move(photo));
  });
}

void write_png(const std::string& path, const Image& image) {
  detail::check_pixels("write_png", image);
  png_image png{};
  png.version = PNG_IMAGE_VERSION;
  png.width = static_cast<png_uint_32>(std::min<std::int64_t>(image.width, PNG_UINT_32_MAX));
  png.height = static_cast<png_uint_32>(std::min<std::int64_t>(image.height, PNG_UINT_32_MAX));
  png.format = PNG_FORMAT_RGB;
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::string bytes(size, '\0');
  if (png_image_write_to_memory(&png, bytes.data(), &size, 0, image.pixels.data(), 0, nullptr) == 0)
    detail::fail("cannot write '{}': {}", path, png.message);
  write_file(path, {bytes.data(), size});
}

}  // namespace ebb
