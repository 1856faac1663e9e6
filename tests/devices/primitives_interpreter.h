// The float64 reference for elementwise programs.
#pragma once

#include "tests/devices/primitives_rig.h"

namespace ebb::test {

/// The number of elements that strides reach.
std::int64_t reach(const Shape& extents, const Strides& strides);

/// Adds the outputs to `inputs`, each element with a bound on what rounding can do to it. The
/// bound is infinite where rounding can flip a comparison or cross a pole.
Case interpret(const Program& program, std::vector<Operand> inputs, std::size_t output_shift);

}  // namespace ebb::test
