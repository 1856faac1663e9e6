// The special tokens that go around one text or two, which the file calls its post-processor.
#pragma once

#include <ebb/tokenizer.h>

#include "nodes/pretrained/files/settings.h"

namespace ebb::pretrained {

class Frames {
 public:
  explicit Frames(Settings& file);

  /// `texts` has the ids of one text or of two.
  TokenPair around(std::vector<std::vector<int>> texts, const EncodeOptions& options) const;

 private:
  struct Slot {
    int text;  ///< 0 or 1, or -1 for the special token `id`
    int id = 0, type = 0;
  };
  using Frame = std::vector<Slot>;

  static Frame read_template(Settings& part, const std::string& key, int texts);

  std::array<Frame, 2> frames_{Frame{{0}}, Frame{{0}, {1, 0, 1}}};
};

}  // namespace ebb::pretrained
