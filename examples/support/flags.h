// The command line that all training examples share.
#pragma once

#include <ebb/context.h>

#include <functional>
#include <string>
#include <variant>
#include <vector>

namespace example {

/// A flag of one example alone. It takes no negative number.
struct ExtraFlag {
  std::string name, help;
  std::variant<int*, double*> value;
};

struct Flags {
  std::string data;
  int epochs = 1;
  std::string save = {}, load = {};
  ebb::ContextOptions context = {};
  std::vector<ExtraFlag> extra = {};
};

/// Parses the command line over `defaults`, calls `program` and reports what it throws.
/// Returns the exit status.
int run(int argc, char** argv, const std::string& description, Flags defaults,
        const std::function<void(const Flags&)>& program);

}  // namespace example
