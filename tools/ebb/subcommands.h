// What the ebb command can do. Each subcommand has a file of its own.
#pragma once

namespace ebb::command {

/// `ebb devices`
void print_devices();

}  // namespace ebb::command
