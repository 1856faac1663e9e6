// Regular expressions on valid UTF-8, through PCRE2.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "nodes/pretrained/files/settings.h"

struct pcre2_real_code_8;

namespace ebb::pretrained {

class Pattern {
 public:
  /// In the syntax that tokenizers' files use, which is Oniguruma's.
  explicit Pattern(std::string_view expression);
  static Pattern literal(std::string_view text);
  /// The "pattern" of a part, which is a "String" or a "Regex".
  static Pattern of(Settings& part);

  /// Calls `take` with each match, and with each text around them that is not empty, in order.
  void cut(std::string_view text,
           const std::function<void(std::string_view piece, bool is_match)>& take) const;
  std::string replace(std::string_view text, std::string_view with) const;

 private:
  Pattern(const std::string& source, std::uint32_t options);

  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace ebb::pretrained
