// Finds the routine for a primitive.
#include "devices/cpu/routines.h"

#include "devices/base/fail.h"

namespace ebb::detail {

const TypedRoutines& Routines::of(DType dtype) const {
  if (dtype == DType::f32) return f32;
  if (dtype == DType::f64) return f64;
  fail("cpu: cannot compute in {}; convert to f32 or f64 first", dtype);
}

Routine<TileProgram> Routines::find(const Program& program) const {
  if (program.compute == DType::i64) return integer_program;
  return std::get<Routine<TileProgram>>(of(program.compute).by_primitive);
}

Routine<Statistics> Routines::find(const Statistics& /*primitive*/) {
  fail("cpu: has no kernel for statistics; use reductions");
}

Routine<Attention> Routines::find(const Attention& /*primitive*/) {
  fail("cpu: has no kernel for attention; use products and softmax");
}

}  // namespace ebb::detail
