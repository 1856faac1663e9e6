// Turning a photo upright, by the orientation that the camera noted in its file.
#pragma once

#include <ebb/image.h>

#include <string>
#include <string_view>

namespace ebb::detail {

/// The parts of a file that may hold the orientation. The first of each kind counts.
struct PhotoNotes {
  std::string exif, xmp;

  /// An APP1 segment of a JPEG file.
  void add_segment(std::string_view segment);
  /// A text chunk of a PNG file.
  void add_text(std::string_view key, std::string_view text);
};

/// EXIF comes before XMP. Notes that are damaged or lack the orientation leave the image as it is.
Image upright(Image image, const PhotoNotes& notes);

}  // namespace ebb::detail
