// `ebb gradcheck`: runs the table of op cases on this machine.
#include <fmt/core.h>
#include <fnmatch.h>

#include <iostream>

#include "framework/files/fields.h"
#include "tools/ebb/subcommands.h"
#include "tools/op_table/table.h"

namespace ebb::command {
namespace {

struct CaseResult {
  std::string family, title;
  std::vector<std::string> faults;
};

bool matches(const std::string& pattern, const test::Family& family, const test::Row& row) {
  return pattern == family.name || fnmatch(('*' + pattern + '*').c_str(), row.name.c_str(), 0) == 0;
}

void print_case(const CaseResult& result) {
  std::cout << (result.faults.empty() ? "ok      " : "FAILED  ") << result.title << '\n';
  for (const std::string& fault : result.faults) std::cout << "        " << fault << '\n';
  std::cout.flush();
}

std::string case_json(const CaseResult& result) {
  return fmt::format(R"({{"family": {}, "case": {}, "passed": {}, "faults": [{}]}})",
                     detail::json_quoted(result.family), detail::json_quoted(result.title),
                     result.faults.empty(), detail::joined(result.faults, detail::json_quoted));
}

}  // namespace

bool gradcheck(const GradcheckOptions& options) {
  const Context context({.device = options.device, .threads = 1, .tf32 = false});
  std::vector<CaseResult> results;
  std::size_t failed = 0;
  for (const test::Family& family : test::op_families()) {
    for (const test::Row& row : family.rows()) {
      if (!matches(options.pattern, family, row)) continue;
      results.push_back({family.name, row.title(), test::check_row(context, row)});
      failed += results.back().faults.empty() ? 0 : 1;
      if (!options.json) print_case(results.back());
    }
  }
  if (results.empty()) {
    const auto name = [](const test::Family& family) { return std::string(family.name); };
    throw Error(
        fmt::format("no op matches \"{}\"; give part of an op's name, or one of the families {}",
                    options.pattern, detail::joined(test::op_families(), name)));
  }
  const std::string& device = context.device().name();
  if (options.json) {
    std::cout << fmt::format(R"({{"device": {}, "passed": {}, "cases": [{}]}})",
                             detail::json_quoted(device), failed == 0,
                             detail::joined(results, case_json))
              << '\n';
  } else {
    std::cout << fmt::format("{}: {} passed, {} failed\n", device, results.size() - failed, failed);
  }
  return failed == 0;
}

}  // namespace ebb::command
