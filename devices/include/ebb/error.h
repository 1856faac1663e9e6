// The one exception that Ebb throws.
#pragma once

#include <stdexcept>

namespace ebb {

/// Every failure. The message says what was asked, what was wrong and, where it helps, what to do.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace ebb
