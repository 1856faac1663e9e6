// The version of these headers, and of the library that is loaded.
#pragma once

#define EBB_VERSION_MAJOR 0
#define EBB_VERSION_MINOR 2
#define EBB_VERSION_PATCH 0

namespace ebb {

/// The library's version, as in "0.2.0". Its first two numbers are always those of the headers.
const char* version();

}  // namespace ebb
