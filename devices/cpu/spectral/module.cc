// The module's one exported symbol.
#include "devices/cpu/spectral_module.h"

// The build defines EBB_SETS as SET(name) for each of its instruction sets.

namespace ebb::detail {

#define SET(name)                           \
  namespace spectral_##name {               \
    extern const SpectralRoutines routines; \
  }
EBB_SETS
#undef SET

namespace {

const SpectralRoutines* routines_for(std::string_view instruction_set) {
#define SET(name) \
  if (instruction_set == #name) return &spectral_##name::routines;
  EBB_SETS
#undef SET
  return nullptr;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const SpectralModule ebb_spectral_module{routines_for};

}  // namespace ebb::detail
