// Pictures on the host: PNG and JPEG files, and the usual transforms.
#pragma once

#include <ebb/shape.h>

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace ebb {

struct Image {
  std::int64_t height = 0, width = 0;
  std::vector<std::uint8_t> pixels;  ///< [height, width, 3]: red, green and blue
};

/// Whether this build has libpng and libjpeg. If not, read_image and write_png are errors.
bool can_read_images();
/// Reads PNG or JPEG, whatever the file's name, and turns it upright as its EXIF data says. Grey
/// and CMYK become RGB. The colours are those stored, with no transparency or profile applied.
Image read_image(const std::string& path);
/// Replaces the file atomically.
void write_png(const std::string& path, const Image& image);

enum class ImageFilter : std::uint8_t { bilinear, bicubic };

/// When shrinking, the filter widens to take in every pixel, as Pillow's does.
Image resize(const Image& image, Integer height, Integer width,
             ImageFilter filter = ImageFilter::bilinear);
/// To that length of the shorter side, keeping the proportions.
Image resize(const Image& image, Integer shorter, ImageFilter filter = ImageFilter::bilinear);
Image crop(const Image& image, Integer top, Integer left, Integer height, Integer width);
Image center_crop(const Image& image, Integer height, Integer width);
/// Swaps left and right.
Image flip(const Image& image);

/// By default ImageNet's.
struct ChannelStatistics {
  std::array<float, 3> mean{0.485F, 0.456F, 0.406F};
  std::array<float, 3> deviation{0.229F, 0.224F, 0.225F};
};

/// (pixel / 255 - mean) / deviation, as [3, height, width].
std::vector<float> normalize(const Image& image, const ChannelStatistics& statistics = {});

}  // namespace ebb
