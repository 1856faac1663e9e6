// Named ranges for a build without NVTX's header, where nothing can listen to them.
#include "devices/base/named_range.h"

namespace ebb::detail {

void NamedRange::open(const char* /*name*/) {}
void NamedRange::close() {}

}  // namespace ebb::detail
