// Checking that a user's image has as many pixels as it says.
#pragma once

#include <ebb/image.h>

#include "devices/base/fail.h"

namespace ebb::detail {

inline void check_pixels(const char* action, const Image& image) {
  const std::int64_t count = std::ssize(image.pixels);
  if (image.height < 1 || image.width < 1 || image.height > count / image.width ||
      3 * image.height * image.width != count) {
    fail("{}: an image of {} by {} cannot have {} bytes", action, image.height, image.width, count);
  }
}

}  // namespace ebb::detail
