// Taking Ebb's flags out of a command line.
#include <ebb/context.h>

#include <algorithm>
#include <limits>

#include "devices/base/fail.h"
#include "devices/base/option_text.h"
#include "devices/context/device_choice.h"
#include "devices/memory/pool_sizes.h"

namespace ebb {
namespace {

using namespace detail;

constexpr std::array<std::string_view, 4> flags{"--ebb-device", "--ebb-memory", "--ebb-seed",
                                                "--ebb-threads"};

template <class T>
T number(std::string_view flag, std::string_view value) {
  if (const std::optional<T> parsed = whole_number<T>(trimmed(value))) return *parsed;
  fail("{}: \"{}\" is not a number from 0 to {}", flag, value, std::numeric_limits<T>::max());
}

void apply(std::string_view flag, std::string_view value, ContextOptions& options) {
  if (flag == "--ebb-device") {
    parse_device_request(value);
    options.device = value;
  } else if (flag == "--ebb-memory") {
    parse_pool_sizes(value);
    options.memory = value;
  } else if (flag == "--ebb-seed") {
    options.seed = number<std::uint64_t>(flag, value);
  } else {
    options.threads = number<int>(flag, value);
  }
}

}  // namespace

ContextOptions take_options(int& argc, char** argv, ContextOptions defaults) {
  std::vector<char*> kept;
  bool ended = false;
  for (int i = 0; i < argc; ++i) {
    const std::string_view argument = argv[i];
    ended |= argument == "--";
    if (i == 0 || ended || !argument.starts_with("--ebb-")) {
      kept.push_back(argv[i]);
      continue;
    }
    const std::string_view flag = argument.substr(0, argument.find('='));
    if (std::find(flags.begin(), flags.end(), flag) == flags.end()) {
      fail("{} is not one of Ebb's flags, which are {}, {}, {} and {}", flag, flags[0], flags[1],
           flags[2], flags[3]);
    }
    const bool joined = flag.size() < argument.size();
    if (!joined && (i + 1 == argc || std::string_view(argv[i + 1]).starts_with("--"))) {
      fail("{} needs a value", flag);
    }
    apply(flag, joined ? argument.substr(flag.size() + 1) : argv[++i], defaults);
  }
  if (std::ssize(kept) < argc) {
    *std::copy(kept.begin(), kept.end(), argv) = nullptr;
    argc = static_cast<int>(kept.size());
  }
  return defaults;
}

}  // namespace ebb
