// The version that the library was compiled as.
#include <ebb/version.h>

#define EBB_QUOTED(number) #number
#define EBB_DOTTED(a, b, c) EBB_QUOTED(a) "." EBB_QUOTED(b) "." EBB_QUOTED(c)

namespace ebb {

const char* version() {
  return EBB_DOTTED(EBB_VERSION_MAJOR, EBB_VERSION_MINOR, EBB_VERSION_PATCH);
}

}  // namespace ebb
