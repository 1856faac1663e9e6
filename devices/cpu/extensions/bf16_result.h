// The C of a product in bf16, which takes sums in f32.
#pragma once

#include "devices/cpu/simd/bf16_vectors.h"
#include "devices/primitives/primitives.h"

namespace ebb::detail::EBB_ISA {

/// For one matrix of a batch, in a product that is not `wide`.
class Bf16Result {
 public:
  /// `rest` are the operands after B.
  Bf16Result(const Product& product, void* const* rest, Index item)
      : pitch_(product.c.pitch), accumulate_(product.accumulate), rectified_(product.rectified) {
    const auto next = [&rest] { return static_cast<std::uint16_t*>(*rest++); };
    if (product.biased) bias_ = next();
    if (product.has_residual) residual_ = next() + item * product.c.batch_stride;
    c_ = next() + item * product.c.batch_stride;
  }

  const std::uint16_t* data() const { return c_; }

  /// Adds the epilogue to `count` sums of one row, and rounds them.
  EBB_INLINE void finish(const float* sums, Index row, Index column, Index count) const {
    const Index start = row * pitch_ + column;
    for_each_vector<float>(count, [=, *this](Index i, auto size) EBB_INLINE_LAMBDA {
      Vector<float> x = load(sums + i, size);
      if (bias_) x += load_bf16(bias_ + column + i, size);
      if (residual_) x += load_bf16(residual_ + start + i, size);
      if (accumulate_) x += load_bf16(c_ + start + i, size);
      store_bf16(c_ + start + i, rectified_ ? maximum(x, Vector<float>{}) : x, size);
    });
  }

 private:
  const std::uint16_t *bias_ = nullptr, *residual_ = nullptr;
  std::uint16_t* c_;
  Index pitch_;
  bool accumulate_, rectified_;
};

}  // namespace ebb::detail::EBB_ISA
