// Turns exceptions into status codes and messages.
#pragma once

#include <ebb/ebb_c.h>
#include <ebb/error.h>
#include <fmt/core.h>

namespace ebb::c_api {

/// An error with a status of its own. Any other is EBB_FAILED.
struct Refusal : Error {
  Refusal(ebb_status code, const std::string& message) : Error(message), status(code) {}
  ebb_status status;
};

template <class... Arguments>
[[noreturn, gnu::noinline]] void refuse(ebb_status status,
                                        fmt::format_string<const Arguments&...> format,
                                        const Arguments&... arguments) {
  throw Refusal(status, fmt::vformat(format, fmt::make_format_args(arguments...)));
}

/// Inside a handler, keeps the exception's message for ebb_last_error() and gives its status.
ebb_status report_failure(const char* function) noexcept;

}  // namespace ebb::c_api
