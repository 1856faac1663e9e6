// A span of a thread's time, named for an outside profiler such as Nsight Systems.
#pragma once

#include <string>

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#endif

namespace ebb::detail {

/// An NVTX range. In a build without NVTX's header it does nothing.
struct NamedRange {
#ifdef NVTX_VERSION
  explicit NamedRange(const std::string& name) { nvtxRangePushA(name.c_str()); }
  ~NamedRange() { nvtxRangePop(); }
#else
  explicit NamedRange(const std::string& /*name*/) {}
#endif
  NamedRange(const NamedRange&) = delete;
  NamedRange& operator=(const NamedRange&) = delete;
};

}  // namespace ebb::detail
