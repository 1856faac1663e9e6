// Running the steps of a program.
#pragma once

#include "devices/cpu/simd/simd.h"
#include "devices/cpu/tile_program.h"

namespace ebb::detail::EBB_ISA {

/// Each place holds `size` elements.
template <class T>
void run_steps(const TileProgram& program, T* const* places, Index size);

/// Runs a flat program one vector at a time, which has the least overhead when there are few.
template <class T>
void run_by_vectors(const TileProgram& program, void* const* operands);

}  // namespace ebb::detail::EBB_ISA
