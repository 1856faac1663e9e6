// Resizing, cropping, flipping and normalising pictures.
#include <ebb/image.h>

#include <algorithm>
#include <cmath>

#include "framework/data/check_pixels.h"

namespace ebb {
namespace {

Image blank_image(const char* action, std::int64_t height, std::int64_t width) {
  if (height < 1 || width < 1 || height > (std::int64_t{1} << 32) / width) {
    detail::fail("{}: cannot make an image of {} by {}", action, height, width);
  }
  return {height, width, std::vector<std::uint8_t>(static_cast<std::size_t>(3 * height * width))};
}

double filter_weight(ImageFilter filter, double distance) {
  const double x = std::abs(distance);
  if (filter == ImageFilter::bilinear) return std::max(1 - x, 0.0);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;  // Keys' cubic, with a = -1/2
  return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

/// Gives the rows a new width, and makes them the columns. So two calls resize both axes.
Image resample_and_transpose(const Image& image, std::int64_t width, ImageFilter filter) {
  Image result = blank_image("resize", width, image.height);
  const double ratio = static_cast<double>(image.width) / static_cast<double>(width);
  const double spread = std::max(ratio, 1.0);
  const double reach = spread * (filter == ImageFilter::bilinear ? 1 : 2);
  std::vector<float> weights;
  std::uint8_t* to = result.pixels.data();
  for (std::int64_t column = 0; column < width; ++column) {
    const double center = (static_cast<double>(column) + 0.5) * ratio;
    const std::int64_t first = std::max<std::int64_t>(std::llround(center - reach), 0);
    const std::int64_t end = std::min<std::int64_t>(std::llround(center + reach), image.width);
    weights.clear();
    float total = 0;
    for (std::int64_t i = first; i < end; ++i) {
      total += weights.emplace_back(
          filter_weight(filter, (static_cast<double>(i) + 0.5 - center) / spread));
    }
    for (float& weight : weights) weight /= total;
    for (std::int64_t row = 0; row < image.height; ++row) {
      const std::uint8_t* from = image.pixels.data() + 3 * (row * image.width + first);
      std::array<float, 3> sums{0.5F, 0.5F, 0.5F};
      for (const float weight : weights) {
        for (float& sum : sums) sum += weight * static_cast<float>(*from++);
      }
      for (const float sum : sums) *to++ = static_cast<std::uint8_t>(std::clamp(sum, 0.0F, 255.0F));
    }
  }
  return result;
}

}  // namespace

Image resize(const Image& image, Integer height, Integer width, ImageFilter filter) {
  detail::check_pixels("resize", image);
  if (height < 1 || width < 1) {
    detail::fail("resize: cannot make an image of {} by {}", std::int64_t{height},
                 std::int64_t{width});
  }
  return resample_and_transpose(resample_and_transpose(image, width, filter), height, filter);
}

Image resize(const Image& image, Integer shorter, ImageFilter filter) {
  detail::check_pixels("resize", image);
  if (shorter < 1 || shorter > 1 << 16) {
    detail::fail("resize: cannot make a shorter side of {}", std::int64_t{shorter});
  }
  const std::int64_t least = std::min(image.height, image.width);
  return resize(image, shorter * image.height / least, shorter * image.width / least, filter);
}

Image crop(const Image& image, Integer top, Integer left, Integer height, Integer width) {
  detail::check_pixels("crop", image);
  if (top < 0 || left < 0 || height > image.height - top || width > image.width - left) {
    detail::fail("crop: {} by {} from row {} and column {} does not fit in {} by {}",
                 std::int64_t{height}, std::int64_t{width}, std::int64_t{top}, std::int64_t{left},
                 image.height, image.width);
  }
  Image result = blank_image("crop", height, width);
  for (std::int64_t row = 0; row < height; ++row) {
    std::copy_n(image.pixels.data() + 3 * ((top + row) * image.width + left), 3 * width,
                result.pixels.data() + 3 * row * width);
  }
  return result;
}

Image center_crop(const Image& image, Integer height, Integer width) {
  // A half rounds to even, as in torchvision.
  const auto margin = [](std::int64_t whole, std::int64_t part) {
    const std::int64_t spare = whole - std::clamp<std::int64_t>(part, 0, whole);
    return spare / 2 + (spare % 4 == 3 ? 1 : 0);
  };
  detail::check_pixels("center_crop", image);
  return crop(image, margin(image.height, height), margin(image.width, width), height, width);
}

Image flip(const Image& image) {
  detail::check_pixels("flip", image);
  Image result = image;
  for (std::int64_t i = 0; i < image.height * image.width; ++i) {
    const std::int64_t mirrored = i + image.width - 1 - 2 * (i % image.width);
    std::copy_n(image.pixels.data() + 3 * i, 3, result.pixels.data() + 3 * mirrored);
  }
  return result;
}

std::vector<float> normalize(const Image& image, const ChannelStatistics& statistics) {
  detail::check_pixels("normalize", image);
  const std::size_t count = image.pixels.size() / 3;
  std::vector<float> values(3 * count);
  for (std::size_t channel = 0; channel < 3; ++channel) {
    const float mean = statistics.mean[channel], deviation = statistics.deviation[channel];
    for (std::size_t i = 0; i < count; ++i) {
      values[channel * count + i] =
          (static_cast<float>(image.pixels[3 * i + channel]) / 255 - mean) / deviation;
    }
  }
  return values;
}

}  // namespace ebb
