// Taking Ebb's flags out of a command line.
#include <ebb/context.h>

#include <algorithm>
#include <limits>

#include "devices/base/fail.h"
#include "devices/base/text.h"
#include "devices/context/device_choice.h"
#include "devices/memory/pool_sizes.h"

namespace ebb {
namespace {

using namespace detail;

template <class T>
T number(std::string_view flag, std::string_view value) {
  if (const std::optional<T> parsed = parse_count<T>(trim(value))) return *parsed;
  fail("{}: \"{}\" is not a number from 0 to {}", flag, value, std::numeric_limits<T>::max());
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
    const auto take_value = [&]() -> std::string_view {
      if (flag.size() < argument.size()) return argument.substr(flag.size() + 1);
      if (i + 1 < argc && !std::string_view(argv[i + 1]).starts_with("--")) return argv[++i];
      fail("{} needs a value", flag);
    };
    if (flag == "--ebb-device") {
      defaults.device = take_value();
      parse_device_request(defaults.device);
    } else if (flag == "--ebb-memory") {
      defaults.memory = take_value();
      parse_pool_sizes(defaults.memory);
    } else if (flag == "--ebb-seed") {
      defaults.seed = number<std::uint64_t>(flag, take_value());
    } else if (flag == "--ebb-threads") {
      defaults.threads = number<int>(flag, take_value());
    } else {
      fail(
          "{} is not one of Ebb's flags, which are --ebb-device, --ebb-memory, --ebb-seed and "
          "--ebb-threads",
          flag);
    }
  }
  if (std::ssize(kept) < argc) {
    *std::copy(kept.begin(), kept.end(), argv) = nullptr;
    argc = static_cast<int>(kept.size());
  }
  return defaults;
}

}  // namespace ebb
