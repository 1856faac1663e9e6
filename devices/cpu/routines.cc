// Finds the routine for a primitive.
#include "devices/cpu/routines.h"

#include "devices/base/fail.h"

namespace ebb::detail {

const TypedRoutines& Routines::of(DType dtype) const {
  if (dtype == DType::f32) return f32;
  if (dtype == DType::f64) return f64;
  fail("cpu: cannot compute in {}; convert to f32 or f64 first", dtype);
}

Routine<TileProgram> Routines::find(const Program& primitive) const {
  return primitive.compute == DType::i64 ? integer_elementwise : of(primitive.compute).elementwise;
}
Routine<Reduction> Routines::find(const Reduction& primitive) const {
  return of(primitive.dtype).reduction;
}
Routine<Product> Routines::find(const Product& primitive) const {
  return of(primitive.dtype).product;
}
Routine<Softmax> Routines::find(const Softmax& primitive) const {
  return of(primitive.dtype).softmax;
}
Routine<Indexing> Routines::find(const Indexing& primitive) const {
  return of(primitive.dtype).indexing;
}
Routine<Convolution> Routines::find(const Convolution& primitive) const {
  return of(primitive.dtype).convolution;
}
Routine<Pooling> Routines::find(const Pooling& primitive) const {
  return of(primitive.dtype).pooling;
}
Routine<Elimination> Routines::find(const Elimination& primitive) const {
  return of(primitive.dtype).elimination;
}

Routine<Statistics> Routines::find(const Statistics& /*primitive*/) {
  fail("cpu: has no kernel for statistics; use reductions");
}

Routine<Attention> Routines::find(const Attention& /*primitive*/) {
  fail("cpu: has no kernel for attention; use products and softmax");
}

}  // namespace ebb::detail
