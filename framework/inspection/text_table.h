// Tables and quantities as text for people.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ebb::detail {

using TextRow = std::vector<std::string>;

/// `alignment` has a '<' or a '>' for each column. Rows may be short.
std::string text_table(const std::vector<TextRow>& rows, std::string_view alignment);

/// With three digits and a decimal prefix: "1.25 MB", "310 us".
std::string with_prefix(double value, std::string_view unit);

}  // namespace ebb::detail
