// What `ebb generate` says in a build without the library of pretrained models.
#include "devices/base/fail.h"
#include "tools/ebb/subcommands.h"

namespace ebb::command {

void generate(const GenerateArguments& /*given*/) {
  detail::fail(
      "Ebb was built without pretrained models; install libpcre2-dev and libutf8proc-dev, and "
      "configure with -Dpretrained=enabled");
}

}  // namespace ebb::command
