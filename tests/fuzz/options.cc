// The fuzz target for the text of options. Each line of the input is one argument.
#include <ebb/context.h>

#include "devices/base/text.h"
#include "devices/context/device_choice.h"
#include "devices/memory/pool_sizes.h"
#include "framework/files/input_file.h"
#include "tests/fuzz/targets.h"

namespace ebb::fuzz {
namespace {

void unless_refused(const std::function<void()>& parse) {
  try {
    parse();
  } catch (const Error& error) {
    require(*error.what() != '\0');
  }
}

void choose_by_text(std::string_view text) {
  const detail::DeviceRequest request = detail::parse_device_request(text);
  Machine machine;
  machine.gpus.resize(2);
  const std::vector<int> ids = detail::choose_devices(request, machine).ids;
  require(!ids.empty());
  for (std::size_t place = 0; place < ids.size(); ++place) {
    require(ids[place] >= detail::cpu_id && ids[place] < 2);
    require(!request.name(place, ids[place]).empty());
  }
}

}  // namespace

void fuzz_options(const std::string& path) {
  const detail::InputFile file(path);
  std::string text(file.size().value_or(0), ' ');
  file.read_at(0, std::as_writable_bytes(std::span(text)));
  std::vector<std::string> arguments{"program"};
  for (const std::string_view line : detail::split_and_trim(text, '\n')) {
    arguments.emplace_back(line);
    unless_refused([&] { choose_by_text(line); });
    unless_refused([&] { detail::format_bytes(detail::parse_pool_sizes(line)[0]); });
    unless_refused([&] { detail::parse_pool_limits(line); });
  }
  std::vector<char*> argv(arguments.size() + 1);
  for (std::size_t i = 0; i < arguments.size(); ++i) argv[i] = arguments[i].data();
  int argc = static_cast<int>(arguments.size());
  take_options(argc, argv.data());
  require(argc >= 1 && argc <= std::ssize(arguments) && argv[argc] == nullptr);
}

}  // namespace ebb::fuzz
