// Each thread's latest error, and the other function that cannot fail.
#include "c_api/status.h"

#include <ebb/version.h>

#include <cstdio>
#include <new>

namespace ebb::c_api {
namespace {

/// Not a string, so that reporting needs no memory and a thread needs no destructor.
thread_local char last_error[4096];

}  // namespace

ebb_status report_failure(const char* function) noexcept {
  const auto report = [&](ebb_status status, const char* message) {
    std::snprintf(last_error, sizeof last_error, "%s: %s", function, message);
    return status;
  };
  try {
    throw;
  } catch (const Refusal& error) {
    return report(error.status, error.what());
  } catch (const detail::OutOfMemory& error) {
    return report(EBB_OUT_OF_MEMORY, error.what());
  } catch (const std::bad_alloc&) {
    return report(EBB_OUT_OF_MEMORY, "the host is out of memory; free some and try again");
  } catch (const std::exception& error) {
    return report(EBB_FAILED, error.what());
  } catch (...) {
    return report(EBB_FAILED, "an exception of an unknown type");
  }
}

}  // namespace ebb::c_api

const char* ebb_last_error() { return ebb::c_api::last_error; }
const char* ebb_version() { return ebb::version(); }
