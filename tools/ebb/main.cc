// The ebb command: its arguments and its exit status.
#include <CLI/CLI.hpp>
#include <exception>
#include <iostream>

#include "tools/ebb/subcommands.h"

namespace {

void add_file_commands(CLI::App& app) {
  struct Arguments {
    std::string from, to;
    std::vector<std::string> only;
    bool as_json = false;
  };
  const auto given = std::make_shared<Arguments>();
  CLI::App* inspect = app.add_subcommand("inspect", "List a file's tensors, or a table's columns");
  inspect
      ->add_option("FILE", given->from,
                   "safetensors, .pt, .npy, .npz, DyNet text, .onnx, .csv or .tsv")
      ->required();
  inspect->add_flag("--json", given->as_json, "Print JSON");
  inspect->callback([given] { ebb::command::inspect(given->from, given->as_json); });

  CLI::App* convert = app.add_subcommand("convert", "Write a file's tensors in another format");
  convert->add_option("IN", given->from, "safetensors, .pt, .npy, .npz, .onnx or DyNet text")
      ->required();
  convert->add_option("OUT", given->to, "A name that ends in .safetensors, .npz or .npy")
      ->required();
  convert->add_option("--only", given->only, "Write only this tensor; may be repeated")
      ->allow_extra_args(false);
  convert->callback([given] { ebb::command::convert(given->from, given->to, given->only); });
}

void add_run_command(CLI::App& app) {
  const auto given = std::make_shared<ebb::command::RunOptions>();
  CLI::App* run = app.add_subcommand("run", "Run an ONNX model");
  run->add_option("MODEL", given->model, "An .onnx file")->required();
  run->add_option("--input", given->inputs,
                  "NAME=FILE, with a .npy or ONNX .pb file, for each input");
  run->add_option("--output-dir", given->folder, "Gets output_0.npy and so on")->required();
  run->add_option("--device", given->device, "auto, cpu or gpu:N")->capture_default_str();
  run->callback([given] { ebb::command::run(*given); });
}

void add_generate_command(CLI::App& app) {
  const auto given = std::make_shared<ebb::command::GenerateArguments>();
  CLI::App* generate = app.add_subcommand("generate", "Continue a text with a language model");
  generate->option_defaults()->always_capture_default();
  generate
      ->add_option("FOLDER", given->folder, "A Hugging Face model, or its name in the hub's cache")
      ->required();
  generate->add_option("--prompt", given->prompt, "The text to continue")->required();
  generate->add_option("--tokens", given->tokens, "The most tokens to add")
      ->check(CLI::PositiveNumber);
  generate->add_option("--temperature", given->temperature, "0 takes the likeliest token");
  generate->add_option("--top-k", given->top_k, "Draw among so many tokens; 0 is all");
  generate->add_option("--top-p", given->top_p, "Draw among the likeliest with this probability");
  generate->add_option("--seed", given->seed, "Seeds the draws");
  generate->add_option("--bits", given->bits, "Of each weight; 16 is bf16")
      ->check(CLI::IsMember({32, 16, 8, 4}));
  generate->add_option("--adapter", given->adapter, "A folder of LoRA adapters");
  generate->add_option("--device", given->device, "auto, cpu or gpu:N");
  generate->add_option("--threads", given->threads, "CPU threads; 0 takes all cores");
  generate->callback([given] { ebb::command::generate(*given); });
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app("Tools of the Ebb deep-learning framework.", "ebb");
  app.set_version_flag("--version", "ebb " EBB_VERSION);
  app.require_subcommand(0, 1);
  app.add_subcommand("devices", "List the CPU and GPUs, and say which one \"auto\" chooses")
      ->callback(ebb::command::print_devices);
  add_file_commands(app);
  add_run_command(app);
  add_generate_command(app);

  bool passed = true;
  ebb::command::GradcheckOptions check;
  CLI::App* gradcheck =
      app.add_subcommand("gradcheck", "Check the values and gradients of Ebb's ops");
  gradcheck->add_option("pattern", check.pattern,
                        "Part of an op's name, or a family; * and ? are wildcards");
  gradcheck->add_option("--device", check.device, "auto, cpu or gpu:N")->capture_default_str();
  gradcheck->add_flag("--json", check.json, "Print the results as JSON");
  gradcheck->callback([&] { passed = ebb::command::gradcheck(check); });

  ebb::command::SelftestOptions test;
  CLI::App* selftest = app.add_subcommand("selftest", "Check training on several devices or hosts");
  selftest->add_option("--devices", test.devices, "Such as gpus:4; under mpirun, a host's")
      ->required();
  selftest->add_option("--time-limit", test.time_limit, "Seconds to wait for a replica")
      ->capture_default_str();
  selftest->add_flag("!--no-nccl", test.nccl, "Do without NCCL");
  selftest->callback([&] { passed = ebb::command::selftest(test); });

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
