// How a text file is decoded.
#pragma once

#include <string>

namespace ebb {

struct TextOptions {
  /// As iconv names it, such as "CP1252". A byte order mark overrides it.
  std::string encoding = "UTF-8";
};

}  // namespace ebb
