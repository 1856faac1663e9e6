// Decompositions on cuSOLVER and triangular solves on cuBLAS. Each is loaded by its first use.
#pragma once

#include <cusolverDn.h>

#include "devices/cuda/runtime/stream.h"

namespace ebb::detail::gpu {

/// Its methods need the stream's lock.
class Solvers {
 public:
  explicit Solvers(Stream& stream) : stream_(stream) {}

  std::unique_ptr<Kernel> prepare(const Elimination& shape);
  std::unique_ptr<Kernel> prepare(const TriangularSolve& shape);
  std::unique_ptr<Kernel> prepare(const Decomposition& shape);

 private:
  template <class T>
  std::unique_ptr<Kernel> eliminate(const Elimination& shape);
  template <class T>
  std::unique_ptr<Kernel> substitute(const TriangularSolve& shape);
  template <class T>
  std::unique_ptr<Kernel> cholesky(const Decomposition& shape);
  std::unique_ptr<Kernel> qr(const Decomposition& shape);
  std::unique_ptr<Kernel> eigh(const Decomposition& shape);
  std::unique_ptr<Kernel> svd(const Decomposition& shape);

  // The handles, which the first call makes, and each call sets to the current stream.
  cublasHandle_t blas(void* workspace);
  cusolverDnHandle_t solver();
  /// Copies `count` runs of `bytes`, each side's being its pitch apart.
  void copy_runs(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch,
                 std::size_t bytes, std::size_t count) const;
  void copy(void* to, const void* from, std::size_t bytes) const;

  static void destroy_blas(cublasHandle_t handle);
  static void destroy_solver(cusolverDnHandle_t handle);
  static void destroy_eigh(syevjInfo_t settings);
  static void destroy_svd(gesvdjInfo_t settings);

  Stream& stream_;
  Owned<cublasHandle_t, destroy_blas> blas_;
  Owned<cusolverDnHandle_t, destroy_solver> solver_;
  Owned<syevjInfo_t, destroy_eigh> eigh_settings_;
  Owned<gesvdjInfo_t, destroy_svd> svd_settings_;
};

}  // namespace ebb::detail::gpu
