// Telling the host program's log callback.
#pragma once

#include <ebb/context.h>
#include <fmt/core.h>

namespace ebb::detail {

/// Formats nothing unless there is a callback. A message is never worth a failure, so whatever is
/// thrown meanwhile is dropped.
template <class... Arguments>
void tell(const Log& log, LogLevel level, fmt::format_string<const Arguments&...> format,
          const Arguments&... arguments) noexcept {
  if (!log) return;
  try {
    log(level, fmt::vformat(format, fmt::make_format_args(arguments...)));
  } catch (...) {
    return;
  }
}

}  // namespace ebb::detail
