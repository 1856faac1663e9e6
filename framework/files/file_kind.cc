// The first bytes of files that are often handed to a reader by mistake.
#include "framework/files/file_kind.h"

#include <array>

namespace ebb::detail {

std::string_view hint_at_file_kind(std::string_view start) {
  struct Kind {
    std::string_view signature, hint;
  };
  constexpr std::string_view web_page = "; it looks like a web page, so download it again";
  static constexpr std::array kinds{
      Kind{"PK\x03\x04", "; it looks like a zip archive, as PyTorch's .pt and NumPy's .npz are"},
      Kind{"\x1f\x8b\x08", "; it looks compressed, so unpack it with gunzip"},
      Kind{"\x93NUM", "; it looks like a NumPy .npy file"},
      Kind{"vers", "; it looks like a Git LFS pointer, so fetch the file with git lfs pull"},
      Kind{"<!DO", web_page},
      Kind{"<!do", web_page},
      Kind{"<htm", web_page},
  };
  for (const Kind& kind : kinds) {
    if (start.starts_with(kind.signature)) return kind.hint;
  }
  return {};
}

}  // namespace ebb::detail
