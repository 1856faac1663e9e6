// In place of image_files.cc, in a build without libpng and libjpeg.
#include <ebb/image.h>

#include "devices/base/fail.h"

namespace ebb {

bool can_read_images() { return false; }

Image read_image(const std::string& path) {
  detail::fail("cannot read '{}': this Ebb reads no images; build it with -Dimages=enabled", path);
}

void write_png(const std::string& path, const Image& /*image*/) {
  detail::fail("cannot write '{}': this Ebb has no libpng; build it with -Dimages=enabled", path);
}

}  // namespace ebb
