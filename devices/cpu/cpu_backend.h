// The back end that computes on the host's processor.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "devices/primitives/backend.h"

namespace ebb::detail {

/// The instruction sets that this build and this processor both have, best first.
std::vector<std::string> cpu_instruction_sets();

/// `instruction_set` is one of the above, or empty for the best.
std::unique_ptr<Backend> make_cpu_backend(const BackendOptions& options,
                                          std::string_view instruction_set = {});

}  // namespace ebb::detail
