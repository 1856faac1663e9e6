// Parsing size descriptors and printing byte counts.
#include "devices/memory/pool_sizes.h"

#include <cstdint>

#include "devices/base/fail.h"
#include "devices/base/text.h"

namespace ebb::detail {
namespace {

PoolLimits parse(std::string_view option, std::string_view text) {
  if (trim(text).empty()) return {};
  const auto reject = [&](const std::string& why) {
    fail(
        "{} = \"{}\": {}; give a total in MB, such as \"512\", or the sizes of the values, "
        "gradients, parameters and scratch pools, such as \"256,128,64,64\"",
        option, text, why);
  };
  const std::vector<std::string_view> fields = split_and_trim(text, ',');
  if (fields.size() != 1 && fields.size() != 4)
    reject(fmt::format("it has {} parts", fields.size()));
  PoolSizes sizes{};
  for (std::size_t i = 0; i < fields.size(); ++i) {
    const auto megabytes = parse_count<std::uint32_t>(fields[i]);
    if (!megabytes)
      reject(fmt::format("\"{}\" is not a number from 0 to {}", fields[i], UINT32_MAX));
    sizes[i] = std::size_t{*megabytes} << 20;
  }
  return fields.size() == 1 ? PoolLimits{.total = sizes[0]} : PoolLimits{.each = sizes};
}

}  // namespace

PoolSizes parse_pool_sizes(std::string_view text) {
  const PoolLimits sizes = parse("memory", text);
  const std::size_t share = sizes.total.value_or(0) / 4;
  return sizes.each.value_or(PoolSizes{share, share, share, share});
}

PoolLimits parse_pool_limits(std::string_view text) { return parse("memory_limit", text); }

std::string format_bytes(std::size_t bytes) {
  if (bytes < 1024) return fmt::format("{} byte{}", bytes, bytes == 1 ? "" : "s");
  constexpr std::array units{"KB", "MB", "GB", "TB", "PB", "EB"};
  double amount = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; amount >= 1024; ++unit) amount /= 1024;
  std::string number = fmt::format("{:.1f}", amount);
  if (number.ends_with(".0")) number.resize(number.size() - 2);
  return number + ' ' + units.at(unit);
}

}  // namespace ebb::detail
