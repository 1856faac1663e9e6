// QR, eigh and SVD by Eigen, in f64.
#include <Eigen/Eigenvalues>
#include <Eigen/QR>
#include <Eigen/SVD>

#include "devices/cpu/spectral/module.h"

namespace ebb::detail::EBB_ISA {
namespace {

using Matrix = Eigen::MatrixXd;

/// Decomposes one matrix after another, and keeps Eigen's memory between them.
class Decomposer {
 public:
  Decomposer(const Decomposition& shape, void* const* operands)
      : shape_(shape), operands_(operands) {}

  /// False if the method fails.
  bool run(std::int64_t item) {
    item_ = item;
    a_ = operand(0, shape_.rows, shape_.columns);
    if (shape_.kind == Decomposition::Kind::qr) return run_qr();
    return shape_.kind == Decomposition::Kind::eigh ? run_eigh() : run_svd();
  }

 private:
  Eigen::Map<Matrix> operand(int i, std::int64_t rows, std::int64_t columns) const {
    return {static_cast<double*>(operands_[i]) + item_ * rows * columns, rows, columns};
  }
  void give(int i, const Matrix& factor) const {
    operand(i, factor.rows(), factor.cols()) = factor;
  }

  bool run_qr() {
    qr_.compute(a_);
    // Eigen can skip the zeros of an identity only if that is square.
    qr_.householderQ().applyThisOnTheLeft(a_.setIdentity(), row_, a_.rows() == a_.cols());
    give(1, a_);
    operand(2, a_.cols(), a_.cols()) = qr_.matrixQR().topRows(a_.cols());
    return true;
  }

  bool run_eigh() {
    if (eigh_.compute(a_).info() != Eigen::Success) return false;
    operand(1, a_.cols(), 1) = eigh_.eigenvalues();
    give(2, eigh_.eigenvectors());
    return true;
  }

  /// Eigen 3.4.0's divide and conquer goes wrong on rare matrices. Jacobi's method is sure, but
  /// slow for all but small ones.
  bool run_svd() {
    constexpr unsigned thin = Eigen::ComputeThinU | Eigen::ComputeThinV;
    if (a_.cols() >= 16 && give_svd(divided_.compute(a_, thin)) && is_sound()) return true;
    return give_svd(jacobi_.compute(a_, thin));
  }

  bool give_svd(const auto& svd) const {
    if (svd.info() != Eigen::Success) return false;
    give(1, svd.matrixU());
    operand(2, a_.cols(), 1) = svd.singularValues();
    give(3, svd.matrixV());
    return true;
  }

  /// Tries A V = U S, and that U and V are orthonormal, on one vector with no pattern.
  bool is_sound() const {
    const Matrix &u = divided_.matrixU(), &v = divided_.matrixV();
    const Eigen::VectorXd& s = divided_.singularValues();
    Eigen::VectorXd x(s.size());
    for (Eigen::Index i = 0; i < x.size(); ++i) x[i] = std::sin(static_cast<double>(i * i + 1));
    const Eigen::VectorXd ux = u * x, vx = v * x, sx = s.cwiseProduct(x);
    const Eigen::VectorXd avx = a_ * vx, usx = u * sx;
    const Eigen::VectorXd by_u = u.transpose() * ux, by_v = v.transpose() * vx;
    const double allowed = 1e-14 * static_cast<double>(a_.rows()) * x.norm();
    return (avx - usx).norm() <= allowed * s[0] && (by_u - x).norm() <= allowed &&
           (by_v - x).norm() <= allowed;
  }

  const Decomposition& shape_;
  void* const* operands_;
  std::int64_t item_ = 0;
  Matrix a_;
  Eigen::RowVectorXd row_;
  Eigen::HouseholderQR<Matrix> qr_;
  Eigen::SelfAdjointEigenSolver<Matrix> eigh_;
  Eigen::BDCSVD<Matrix> divided_;
  Eigen::JacobiSVD<Matrix> jacobi_;
};

}  // namespace

void decompose(const Decomposition& shape, void* const* operands, std::int64_t first,
               std::int64_t end) {
  Decomposer decomposer(shape, operands);
  auto* const status = static_cast<std::int32_t*>(operands[1 + shape.factors()]);
  for (std::int64_t item = first; item < end; ++item) status[item] = decomposer.run(item) ? 0 : 1;
}

extern constinit const SpectralRoutines routines{decompose, plan_fourier};

}  // namespace ebb::detail::EBB_ISA
