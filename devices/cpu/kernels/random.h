// Many numbers of a Philox stream at once.
#pragma once

#include "devices/base/philox.h"
#include "devices/cpu/simd/simd.h"

namespace ebb::detail::EBB_ISA {

/// to[i] = uniform_at(stream, first + i * stride), for i below `count`.
template <class T>
void draw_uniform(const RandomStream& stream, Index first, Index stride, T* to, Index count);

}  // namespace ebb::detail::EBB_ISA
