// The command line that all training examples share.
#pragma once

#include <ebb/context.h>

#include <functional>
#include <string>

namespace example {

struct Flags {
  std::string data;
  int epochs = 1;
  std::string save = {}, load = {};
  ebb::ContextOptions context = {};
};

/// Parses the command line over `defaults`, calls `program` and reports what it throws.
/// Returns the exit status.
int run(int argc, char** argv, const std::string& description, Flags defaults,
        const std::function<void(const Flags&)>& program);

}  // namespace example
