// What the ebb command can do. Each subcommand has a file of its own.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace ebb::command {

/// `ebb devices`
void print_devices();

struct GradcheckOptions {
  std::string pattern, device = "auto";
  bool json = false;
};
/// `ebb gradcheck`. False if a check fails; a pattern that matches nothing is an error.
bool gradcheck(const GradcheckOptions& options);

struct SelftestOptions {
  std::string devices;
  double time_limit = 60;
  bool nccl = true;
};
/// `ebb selftest`. False if a check fails.
bool selftest(const SelftestOptions& options);

/// `ebb inspect`
void inspect(const std::string& path, bool as_json);

/// `ebb convert`. If `only` has names, just those tensors are written.
void convert(const std::string& from, const std::string& to, const std::vector<std::string>& only);

struct RunOptions {
  std::string model, folder, device = "auto";
  std::vector<std::string> inputs = {};  ///< each NAME=FILE
};
/// `ebb run`
void run(const RunOptions& options);

struct GenerateArguments {
  std::string folder, prompt, adapter, device = "auto";
  int tokens = 128, bits = 32, threads = 0, top_k = 0;
  double temperature = 0, top_p = 1;
  std::uint64_t seed = 0;
};
/// `ebb generate`. The build chooses generate.cc or no_generate.cc.
void generate(const GenerateArguments& given);

}  // namespace ebb::command
