// Named ranges as NVTX ranges.
#include <nvtx3/nvToolsExt.h>

#include "devices/base/named_range.h"

namespace ebb::detail {

// The results are depths of nesting, and negative whenever no tool listens.
void NamedRange::open(const char* name) { nvtxRangePushA(name); }
void NamedRange::close() { nvtxRangePop(); }

}  // namespace ebb::detail
