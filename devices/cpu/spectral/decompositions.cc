// QR, eigh and SVD, by the methods that LAPACK uses, on Ebb's matrix products.
#include "devices/cpu/spectral/band_forms.h"
#include "devices/cpu/spectral/divide_and_conquer.h"

namespace ebb::detail::EBB_ISA {
namespace {

// Each method takes its memory as it is made, and then factors one matrix after another.

template <class T>
class Qr {
 public:
  Qr(Carver& memory, Index rows, Index columns)
      : rows_(rows), columns_(columns), reflections_(memory, rows, columns) {}

  bool run(const Multiplier& products, View<T> a, const View<T>* factors) {
    reflections_.set_matrix(a);
    reflections_.factor(products, factors[1]);
    set_identity(factors[0], rows_, columns_);
    reflections_.apply(products, factors[0], true);
    return true;
  }

 private:
  Index rows_, columns_;
  Reflections<T> reflections_;
};

template <class T>
class Eigh {
 public:
  Eigh(Carver& memory, Index size, Index /*columns*/)
      : reflections_(memory, size, size, 1),
        reducer_(memory, size, size),
        band_(memory, size, false) {}

  bool run(const Multiplier& products, View<T> a, const View<T>* factors) {
    reflections_.set_matrix(a);
    reducer_.make_tridiagonal(products, reflections_, band_.diagonal, band_.beside);
    if (!band_.run(products, factors[0].data, factors[1])) return false;
    reflections_.apply(products, factors[1]);
    return true;
  }

 private:
  Reflections<T> reflections_;
  BandReducer<T> reducer_;
  DivideAndConquer<T> band_;
};

/// A tall matrix is first made square by QR, which takes no products with single vectors.
template <class T>
class Svd {
 public:
  Svd(Carver& memory, Index rows, Index columns)
      : rows_(rows),
        columns_(columns),
        is_tall_(Reflections<T>::is_tall(rows, columns)),
        qr_(memory, is_tall_ ? rows : 0, is_tall_ ? columns : 0),
        left_(memory, is_tall_ ? columns : rows, columns),
        right_(memory, columns, columns, 1),
        reducer_(memory, is_tall_ ? columns : rows, columns),
        band_(memory, columns, true) {}

  bool run(const Multiplier& products, View<T> a, const View<T>* factors) {
    const View<T> u = factors[0], v = factors[2];
    if (is_tall_) {
      qr_.set_matrix(a);
      qr_.factor(products, a = v);
    }
    left_.set_matrix(a);
    reducer_.make_bidiagonal(products, left_, right_, band_.diagonal, band_.beside);
    if (!band_.run(products, factors[1].data, v, u)) return false;
    for (Index j = 0; j < columns_; ++j) fill(u.at(columns_, j), rows_ - columns_, T{});
    left_.apply(products, u);
    right_.apply(products, v);
    if (is_tall_) qr_.apply(products, u);
    return true;
  }

 private:
  Index rows_, columns_;
  bool is_tall_;
  Reflections<T> qr_, left_, right_;
  BandReducer<T> reducer_;
  DivideAndConquer<T> band_;
};

/// Calls use(method, heights, T{}). The factors have so many rows, or are vectors where that is 1.
template <class Use>
void with_method(const Decomposition& shape, Carver& memory, const Use& use) {
  const Index m = shape.rows, n = shape.columns;
  const auto in_type = [&]<class T>(T number) {
    using Heights = std::array<Index, 3>;
    if (shape.kind == Decomposition::Kind::qr)
      return use(Qr<T>(memory, m, n), Heights{m, n}, number);
    if (shape.kind == Decomposition::Kind::eigh)
      return use(Eigh<T>(memory, m, n), Heights{1, n}, number);
    use(Svd<T>(memory, m, n), Heights{m, 1, n}, number);
  };
  shape.dtype == DType::f64 ? in_type(double{}) : in_type(float{});
}

void decompose(const Decomposition& shape, void* const* operands, Index first, Index end,
               const Multiplier& products, void* workspace) {
  auto* const status = static_cast<std::int32_t*>(operands[1 + shape.factors()]);
  Carver memory(workspace);
  with_method(shape, memory, [&]<class T>(auto method, const auto& heights, T) {
    for (Index item = first; item < end; ++item) {
      const auto matrix = [&](int operand, Index rows) {
        return View<T>{static_cast<T*>(operands[operand]) + item * rows * shape.columns, 1, rows};
      };
      View<T> factors[3]{};
      for (int k = 0; k < shape.factors(); ++k) factors[k] = matrix(1 + k, heights[k]);
      status[item] = method.run(products, matrix(0, shape.rows), factors) ? 0 : 1;
    }
  });
}

std::size_t decomposition_bytes(const Decomposition& shape) {
  Carver memory(nullptr);
  with_method(shape, memory, [](const auto&...) {});
  return memory.bytes();
}

}  // namespace

extern constinit const SpectralRoutines routines{decompose, decomposition_bytes, plan_fourier};

}  // namespace ebb::detail::EBB_ISA
