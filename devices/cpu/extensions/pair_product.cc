// Products in bf16, on instructions that add the products of two pairs to each lane.
//
// Two terms that are neighbours along k are taken for one float, so this is the product of floats,
// compiled with EBB_PAIRS, of half the depth.
#include "devices/cpu/extensions/bf16_result.h"
#include "devices/cpu/simd/entry_points.h"
#include "devices/cpu/simd/partition.h"

namespace ebb::detail::EBB_ISA {
namespace {

/// A or B as pairs: where it lies if it can be read so, and otherwise as a copy.
class PairedMatrix {
 public:
  /// `breadth` is its size other than k.
  PairedMatrix(const Product& product, const Product::Matrix& matrix, Index breadth,
               bool is_along_k)
      : stored_(matrix),
        k_(product.k),
        is_along_k_(is_along_k),
        lines_(is_along_k ? breadth : divide_up(k_, 2)),
        length_(is_along_k ? divide_up(k_, 2) : breadth),
        count_(matrix.batch_stride == 0 ? 1 : product.batch),
        is_copied_(!is_along_k || !product.aligned ||
                   (k_ | matrix.pitch | matrix.batch_stride) % 2 != 0) {}

  Product::Matrix pairs() const {
    if (is_copied_) return {stored_.transposed, length_, count_ == 1 ? 0 : lines_ * length_};
    return {stored_.transposed, stored_.pitch / 2, stored_.batch_stride / 2};
  }
  /// In floats.
  Index copy_size() const { return is_copied_ ? whole_lines<float>(count_ * lines_ * length_) : 0; }

  /// Returns where the pairs are.
  void* read(void* operand, float* copy, ThreadPool& pool) const {
    if (!is_copied_) return operand;
    parallel_for(pool, count_ * lines_, 1, 0.5 * copy_size(), [&](Span own) {
      for (Index line = own.begin; line < own.end; ++line) {
        copy_line(static_cast<const std::uint16_t*>(operand) + line / lines_ * stored_.batch_stride,
                  line % lines_, reinterpret_cast<std::uint32_t*>(copy) + line * length_);
      }
    });
    return copy;
  }

 private:
  void copy_line(const std::uint16_t* matrix, Index line, std::uint32_t* to) const {
    if (is_along_k_) {
      to[length_ - 1] = 0;
      std::memcpy(to, matrix + line * stored_.pitch, 2 * k_);
      return;
    }
    const std::uint16_t* const first = matrix + 2 * line * stored_.pitch;
    const bool has_second = 2 * line + 1 < k_;
    for_each_vector<float>(length_, [&](Index i, auto count) {
      Vector<std::uint32_t> both = load_halves(first + i, count);
      if (has_second) both |= load_halves(first + stored_.pitch + i, count) << 16;
      store(to + i, both, count);
    });
  }

  Product::Matrix stored_;
  Index k_;
  bool is_along_k_;
  Index lines_, length_, count_;  ///< of the copy, which has `count_` matrices
  bool is_copied_;
};

class PairProduct {
 public:
  explicit PairProduct(const Product& p)
      : own_(p),
        a_(p, p.a, p.m, !p.a.transposed),
        b_(p, p.b, p.n, p.b.transposed),
        paired_{DType::f32,
                p.batch,
                p.m,
                p.n,
                divide_up(p.k, 2),
                a_.pairs(),
                b_.pairs(),
                p.wide ? p.c : Product::Matrix{false, p.n, p.m * p.n},
                p.wide && p.accumulate},
        sums_size_(p.wide ? 0 : whole_lines<float>(p.batch * p.m * p.n)) {}

  std::size_t workspace_bytes(int threads) const {
    return (a_.copy_size() + b_.copy_size() + sums_size_) * sizeof(float) +
           product_workspace<float>(paired_, threads);
  }

  void run(const Call& call) const {
    float* const a = static_cast<float*>(call.workspace);
    float *const b = a + a_.copy_size(), *const sums = b + b_.copy_size();
    void* const operands[] = {a_.read(call.operands[0], a, call.pool),
                              b_.read(call.operands[1], b, call.pool),
                              own_.wide ? call.operands[2] : sums};
    run_product<float>(paired_, {operands, sums + sums_size_, call.pool});
    if (own_.wide) return;
    parallel_for(call.pool, own_.batch * own_.m, 1, 1.0 * sums_size_, [&](Span rows) {
      for (Index row = rows.begin; row < rows.end; ++row) {
        Bf16Result(own_, call.operands + 2, row / own_.m)
            .finish(sums + row * own_.n, row % own_.m, 0, own_.n);
      }
    });
  }

 private:
  const Product& own_;
  PairedMatrix a_, b_;
  Product paired_;
  Index sums_size_;
};

}  // namespace

extern constinit const Routine<Product> routines{
    [](const Product& product, const Call& call) { PairProduct(product).run(call); },
    [](const Product& product, int threads) {
      return PairProduct(product).workspace_bytes(threads);
    }};

}  // namespace ebb::detail::EBB_ISA
