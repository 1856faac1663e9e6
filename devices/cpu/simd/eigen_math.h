// The functions that come from Eigen, kept in one file since it is slow to compile.
#pragma once

#include "devices/cpu/simd/simd.h"

namespace ebb::detail::EBB_ISA {

template <class V>
V log(V x);
template <class V>
V sin(V x);
template <class V>
V cos(V x);

}  // namespace ebb::detail::EBB_ISA
