// The module's one exported symbol.
#include "devices/cpu/spectral/module.h"

namespace ebb::detail {

namespace spectral_plain {
extern const SpectralRoutines routines;
}
namespace spectral_avx2 {
[[gnu::weak]] extern const SpectralRoutines routines;
}

extern "C" [[gnu::visibility("default")]] const SpectralModule ebb_spectral_module{
    &spectral_plain::routines, &spectral_avx2::routines};

}  // namespace ebb::detail
