// Making gzip files for tests, with zlib's own writer.
#pragma once

#include <zlib.h>

#include <string>

#include "tests/framework/files/scratch_folder.h"

namespace ebb::testing {

/// One gzip member.
inline std::string gzip(const std::string& contents, int level = 1) {
  const ScratchFolder folder;
  gzFile file = gzopen(folder.path("member").c_str(), ("wb" + std::to_string(level)).c_str());
  REQUIRE(file != nullptr);
  REQUIRE(gzfwrite(contents.data(), 1, contents.size(), file) == contents.size());
  REQUIRE(gzclose(file) == Z_OK);
  return contents_of(folder.path("member"));
}

}  // namespace ebb::testing
