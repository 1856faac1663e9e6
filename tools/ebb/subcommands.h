// What the ebb command can do. Each subcommand has a file of its own.
#pragma once

#include <string>

namespace ebb::command {

/// `ebb devices`
void print_devices();

struct GradcheckOptions {
  std::string pattern, device = "auto";
  bool json = false;
};
/// `ebb gradcheck`. False if a check fails; a pattern that matches nothing is an error.
bool gradcheck(const GradcheckOptions& options);

}  // namespace ebb::command
