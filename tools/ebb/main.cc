// The ebb command: its arguments and its exit status.
#include <CLI/CLI.hpp>
#include <exception>
#include <iostream>

#include "tools/ebb/subcommands.h"

int main(int argc, char** argv) try {
  CLI::App app("Tools of the Ebb deep-learning framework.", "ebb");
  app.set_version_flag("--version", "ebb " EBB_VERSION);
  app.require_subcommand(0, 1);
  app.add_subcommand("devices", "List the CPU and GPUs, and say which one \"auto\" chooses")
      ->callback(ebb::command::print_devices);

  bool passed = true;
  ebb::command::GradcheckOptions check;
  CLI::App* gradcheck =
      app.add_subcommand("gradcheck", "Check the values and gradients of Ebb's ops");
  gradcheck->add_option("pattern", check.pattern,
                        "Part of an op's name, or a family; * and ? are wildcards");
  gradcheck->add_option("--device", check.device, "auto, cpu or gpu:N")->capture_default_str();
  gradcheck->add_flag("--json", check.json, "Print the results as JSON");
  gradcheck->callback([&] { passed = ebb::command::gradcheck(check); });

  CLI11_PARSE(app, argc, argv);
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return 2;
  }
  if (std::cout.flush()) return passed ? 0 : 1;
  std::cerr << "ebb: cannot write the output\n";
  return 1;
} catch (const std::exception& error) {
  std::cerr << "ebb: " << error.what() << '\n';
  return 1;
}
