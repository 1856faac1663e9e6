// Turning a photo upright, by the orientation that the camera noted in its file.
#pragma once

#include <ebb/image.h>

#include <string>
#include <string_view>

namespace ebb::detail {

/// The pixels as a file stores them, and the parts of it that may hold their orientation.
struct Photo {
  Image image;
  std::string exif, xmp;  ///< the first of each in the file

  /// An APP1 segment of a JPEG file.
  void add_segment(std::string_view segment);
  /// A text chunk of a PNG file.
  void add_text(std::string_view key, std::string_view text);
};

/// EXIF comes before XMP. If both are damaged or lack the orientation, the image stays as it is.
Image upright(Photo photo);

}  // namespace ebb::detail
