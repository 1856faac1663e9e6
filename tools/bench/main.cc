// ebb-bench: times training steps, and prints one JSON object a line.
#include <ebb/machine.h>
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <iostream>
#include <set>

#include "measure.h"
#include "replicas.h"

namespace {

void describe() {
  const ebb::Machine machine = ebb::survey_machine();
  fmt::print(R"({{"kernels": "{}", "cuda": "{}", "cudnn": "{}"}})"
             "\n",
             machine.cpu.capability, machine.runtime_version, machine.cudnn_version);
  for (const bench::Workload& workload : bench::workloads()) {
    fmt::print(R"({{"workload": "{}", "mode": "{}"}})"
               "\n",
               workload.name, workload.mode);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  ebb::ContextOptions options = ebb::take_options(argc, argv, {.device = "cpu"});
  std::vector<std::string> known, chosen;
  std::set<std::string> known_modes, modes;
  std::vector<bench::Workload> workloads = bench::workloads();
  workloads.push_back(bench::long_llama());
  for (const bench::Workload& workload : workloads) {
    if (known.empty() || known.back() != workload.name) known.push_back(workload.name);
    known_modes.insert(workload.mode);
  }

  CLI::App app("Times training steps, in milliseconds, and prints one JSON object a line.");
  app.add_option("workloads", chosen, "By default all")->check(CLI::IsMember(known));
  app.add_option("--modes", modes, "The variants to run, with commas; by default all")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::IsMember(known_modes));
  app.add_option("--device", options.device, "cpu, auto, gpu or gpu:N")->capture_default_str();
  app.add_option("--threads", options.threads, "CPU threads; by default one for each core");
  app.add_option("--memory-limit", options.memory_limit, "For each device, as in ContextOptions");
  auto* action = bench::measure;
  CLI::Option_group* instead = app.add_option_group("Instead of checking and timing");
  const auto offer = [&](const char* flag, decltype(action) other, const char* help) {
    instead->add_flag_callback(
        flag, [&action, other] { action = other; }, help);
  };
  offer("--check", bench::check, "Only checks against the reference executor");
  offer("--no-check", bench::measure_unchecked, "Only times");
  offer("--first-step", bench::measure_first_step, "Only times the first step");
  offer("--profile", bench::profile, "Prints a table of kernels");
  offer("--plan", bench::print_plan, "Prints the planner's stages");
  offer("--replicas", bench::measure_replicas, "Runs a replica on each listed device or rank");
  offer("--full-shards", bench::measure_full_shards, "The same, with full sharding");
  bool describes = false;
  instead->add_flag("--describe", describes, "Prints the libraries in use, and the variants");
  instead->require_option(0, 1);
  CLI11_PARSE(app, argc, argv);
  if (describes) {
    describe();
    return 0;
  }
  if (options.device == "cuda") options.device = "gpu";  // as PyTorch spells it

  known.pop_back();
  for (const std::string& name : chosen.empty() ? known : chosen) {
    for (const bench::Workload& workload : workloads) {
      if (workload.name != name || !(modes.empty() || modes.contains(workload.mode))) continue;
      if (chosen.empty() && workload.build_small && !ebb::Context(options).device().is_gpu())
        continue;
      action(workload, options);
    }
  }
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
