// Decompositions on cuSOLVER, and triangular solves on cuBLAS. Both store matrices by columns, so
// to them a row-major one is its transpose. Most of cuSOLVER may wait for the GPU, and is not
// replayed.
#include "devices/cuda/cusolver/solvers.h"

#include <algorithm>
#include <climits>

#include "devices/base/rounding.h"
#include "devices/cuda/kernels/kernels.h"
#include "devices/cuda/runtime/late_library.h"

namespace ebb::detail::gpu {
namespace {

struct Cublas : LateLibrary {
  Cublas() : LateLibrary("cublas", CUBLAS_VER_MAJOR) {}
  EBB_LATE_FUNCTION(create, cublasCreate_v2);
  EBB_LATE_FUNCTION(destroy, cublasDestroy_v2);
  EBB_LATE_FUNCTION(set_stream, cublasSetStream_v2);
  EBB_LATE_FUNCTION(set_workspace, cublasSetWorkspace_v2);
  EBB_LATE_FUNCTION(sgeam, cublasSgeam);
  EBB_LATE_FUNCTION(dgeam, cublasDgeam);
  EBB_LATE_FUNCTION(strsv, cublasStrsv_v2);
  EBB_LATE_FUNCTION(dtrsv, cublasDtrsv_v2);
  EBB_LATE_FUNCTION(strsm, cublasStrsm_v2);
  EBB_LATE_FUNCTION(dtrsm, cublasDtrsm_v2);
  EBB_LATE_FUNCTION(strsm_batched, cublasStrsmBatched);
  EBB_LATE_FUNCTION(dtrsm_batched, cublasDtrsmBatched);
};

struct Cusolver : LateLibrary {
  Cusolver() : LateLibrary("cusolver", CUSOLVER_VER_MAJOR) {}
  EBB_LATE_FUNCTION(create, cusolverDnCreate);
  EBB_LATE_FUNCTION(destroy, cusolverDnDestroy);
  EBB_LATE_FUNCTION(set_stream, cusolverDnSetStream);
  EBB_LATE_FUNCTION(sgetrf_room, cusolverDnSgetrf_bufferSize);
  EBB_LATE_FUNCTION(dgetrf_room, cusolverDnDgetrf_bufferSize);
  EBB_LATE_FUNCTION(sgetrf, cusolverDnSgetrf);
  EBB_LATE_FUNCTION(dgetrf, cusolverDnDgetrf);
  EBB_LATE_FUNCTION(spotrf_room, cusolverDnSpotrf_bufferSize);
  EBB_LATE_FUNCTION(dpotrf_room, cusolverDnDpotrf_bufferSize);
  EBB_LATE_FUNCTION(spotrf, cusolverDnSpotrf);
  EBB_LATE_FUNCTION(dpotrf, cusolverDnDpotrf);
  EBB_LATE_FUNCTION(spotrf_batched, cusolverDnSpotrfBatched);
  EBB_LATE_FUNCTION(dpotrf_batched, cusolverDnDpotrfBatched);
  EBB_LATE_FUNCTION(geqrf_room, cusolverDnDgeqrf_bufferSize);
  EBB_LATE_FUNCTION(geqrf, cusolverDnDgeqrf);
  EBB_LATE_FUNCTION(orgqr_room, cusolverDnDorgqr_bufferSize);
  EBB_LATE_FUNCTION(orgqr, cusolverDnDorgqr);
  EBB_LATE_FUNCTION(syevd_room, cusolverDnDsyevd_bufferSize);
  EBB_LATE_FUNCTION(syevd, cusolverDnDsyevd);
  EBB_LATE_FUNCTION(create_syevj, cusolverDnCreateSyevjInfo);
  EBB_LATE_FUNCTION(destroy_syevj, cusolverDnDestroySyevjInfo);
  EBB_LATE_FUNCTION(syevj_batched_room, cusolverDnDsyevjBatched_bufferSize);
  EBB_LATE_FUNCTION(syevj_batched, cusolverDnDsyevjBatched);
  EBB_LATE_FUNCTION(create_gesvdj, cusolverDnCreateGesvdjInfo);
  EBB_LATE_FUNCTION(destroy_gesvdj, cusolverDnDestroyGesvdjInfo);
  EBB_LATE_FUNCTION(gesvdj_room, cusolverDnDgesvdj_bufferSize);
  EBB_LATE_FUNCTION(gesvdj, cusolverDnDgesvdj);
  EBB_LATE_FUNCTION(gesvdj_batched_room, cusolverDnDgesvdjBatched_bufferSize);
  EBB_LATE_FUNCTION(gesvdj_batched, cusolverDnDgesvdjBatched);
};

template <class Library>
const Library& loaded() {
  static const Library functions;
  return functions;
}

template <class T>
const auto& of_type(const auto& for_float, const auto& for_double) {
  if constexpr (std::is_same_v<T, float>) {
    return for_float;
  } else {
    return for_double;
  }
}

constexpr auto by_lower = CUBLAS_FILL_MODE_LOWER;
constexpr auto with_vectors = CUSOLVER_EIG_MODE_VECTOR;
constexpr std::size_t blas_workspace = 4 << 20;
/// The largest matrices that Jacobi's methods take as a batch.
constexpr int most_batched_rows = 32;

/// These libraries count in int.
void check_counts(std::int64_t batch, std::int64_t rows, std::int64_t columns) {
  if (batch <= INT_MAX && rows * columns <= INT_MAX) return;
  fail("gpu: {} matrices of {} by {} are too large for cuSOLVER", batch, rows, columns);
}

/// Whether one call for all matrices is quicker than one for each.
bool suits_batch(std::int64_t batch, std::int64_t size) {
  return size <= (batch > 1 ? 256 * batch : 64);
}

/// Matrix `item` of an operand, each of which has `count` elements.
template <class T>
T* nth(void* operand, std::int64_t item, std::int64_t count = 1) {
  return static_cast<T*>(operand) + item * count;
}

/// Deals out the parts of a workspace.
struct Carving {
  template <class T>
  auto add(std::int64_t count) {
    const std::size_t offset = std::exchange(bytes, bytes + round_up(count * sizeof(T), 256));
    return [offset](void* workspace) {
      return reinterpret_cast<T*>(static_cast<std::byte*>(workspace) + offset);
    };
  }
  std::size_t bytes = 0;
};

}  // namespace

void Solvers::destroy_blas(cublasHandle_t handle) { loaded<Cublas>().destroy.address(handle); }
void Solvers::destroy_solver(cusolverDnHandle_t handle) {
  loaded<Cusolver>().destroy.address(handle);
}
void Solvers::destroy_eigh(syevjInfo_t settings) {
  loaded<Cusolver>().destroy_syevj.address(settings);
}
void Solvers::destroy_svd(gesvdjInfo_t settings) {
  loaded<Cusolver>().destroy_gesvdj.address(settings);
}

cublasHandle_t Solvers::blas(void* workspace) {
  const auto& library = loaded<Cublas>();
  if (!blas_) library.create(static_cast<cublasHandle_t*>(OutPointer(blas_)));
  library.set_stream(blas_.get(), stream_.get());
  // The branches of a replay run at once, so they cannot share the handle's own.
  if (workspace != nullptr) library.set_workspace(blas_.get(), workspace, blas_workspace);
  return blas_.get();
}

cusolverDnHandle_t Solvers::solver() {
  const auto& library = loaded<Cusolver>();
  if (!solver_) {
    library.create_syevj(static_cast<syevjInfo_t*>(OutPointer(eigh_settings_)));
    library.create_gesvdj(static_cast<gesvdjInfo_t*>(OutPointer(svd_settings_)));
    library.create(static_cast<cusolverDnHandle_t*>(OutPointer(solver_)));
  }
  library.set_stream(solver_.get(), stream_.get());
  return solver_.get();
}

void Solvers::copy_runs(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch,
                        std::size_t bytes, std::size_t count) const {
  check(cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, bytes, count, cudaMemcpyDeviceToDevice,
                          stream_.get()),
        "cudaMemcpy2DAsync");
}

void Solvers::copy(void* to, const void* from, std::size_t bytes) const {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream_.get()),
        "cudaMemcpyAsync");
}

/// Each matrix is turned on its way to cuSOLVER and back, so that it is rows that are swapped.
template <class T>
std::unique_ptr<Kernel> Solvers::eliminate(const Elimination& shape) {
  const auto& library = loaded<Cusolver>();
  const auto& geam = of_type<T>(loaded<Cublas>().sgeam, loaded<Cublas>().dgeam);
  const int n = static_cast<int>(shape.size);
  const std::int64_t count = shape.size * n;
  int room = 0;
  of_type<T>(library.sgetrf_room, library.dgetrf_room)(solver(), n, n, nullptr, n, &room);
  Carving parts{blas_workspace};
  const auto work = parts.add<T>(room), turned = parts.add<T>(count);
  const auto swaps = parts.add<int>(n + 1);
  const auto run = [=, this, &library](void* const* operands, void* workspace) {
    const auto turn = [&](const T* from, T* to) {
      const T one = 1, zero = 0;
      geam(blas(workspace), CUBLAS_OP_T, CUBLAS_OP_N, n, n, &one, from, n, &zero, to, n, to, n);
    };
    for (std::int64_t item = 0; item < shape.batch; ++item) {
      turn(nth<T>(operands[0], item, count), turned(workspace));
      of_type<T>(library.sgetrf, library.dgetrf)(solver(), n, n, turned(workspace), n,
                                                 work(workspace), swaps(workspace),
                                                 swaps(workspace) + n);
      turn(turned(workspace), nth<T>(operands[1], item, count));
      order_from_swaps(stream_, shape, swaps(workspace), nth<std::int64_t>(operands[2], item, n),
                       nth<T>(operands[3], item));
    }
  };
  return kernel_from(parts.bytes, run, {.replays = false});
}

template <class T>
std::unique_ptr<Kernel> Solvers::substitute(const TriangularSolve& shape) {
  const auto& library = loaded<Cublas>();
  blas(nullptr);
  const int n = static_cast<int>(shape.size), k = static_cast<int>(shape.columns);
  const auto half = shape.upper == shape.transposed ? CUBLAS_FILL_MODE_UPPER : by_lower;
  const auto turn = shape.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
  const auto diagonal = shape.unit ? CUBLAS_DIAG_UNIT : CUBLAS_DIAG_NON_UNIT;
  Carving parts{blas_workspace};
  const auto as = parts.add<T*>(shape.batch), xs = parts.add<T*>(shape.batch);
  return kernel_from(parts.bytes, [=, this, &library](void* const* operands, void* workspace) {
    const std::int64_t of_a = shape.size * n, of_x = shape.size * k;
    const T one = 1;
    copy(operands[2], operands[1], shape.batch * of_x * sizeof(T));
    if (shape.batch > 1 && suits_batch(shape.batch, n)) {
      list_arrays(stream_, operands[0], of_a * sizeof(T), shape.batch, as(workspace));
      list_arrays(stream_, operands[2], of_x * sizeof(T), shape.batch, xs(workspace));
      return of_type<T>(library.strsm_batched, library.dtrsm_batched)(
          blas(workspace), CUBLAS_SIDE_RIGHT, half, turn, diagonal, k, n, &one, as(workspace), n,
          xs(workspace), k, static_cast<int>(shape.batch));
    }
    for (std::int64_t item = 0; item < shape.batch; ++item) {
      if (k == 1) {
        of_type<T>(library.strsv, library.dtrsv)(
            blas(workspace), half, shape.transposed ? CUBLAS_OP_N : CUBLAS_OP_T, diagonal, n,
            nth<T>(operands[0], item, of_a), n, nth<T>(operands[2], item, of_x), 1);
        continue;
      }
      of_type<T>(library.strsm, library.dtrsm)(
          blas(workspace), CUBLAS_SIDE_RIGHT, half, turn, diagonal, k, n, &one,
          nth<T>(operands[0], item, of_a), n, nth<T>(operands[2], item, of_x), k);
    }
  });
}

template <class T>
std::unique_ptr<Kernel> Solvers::cholesky(const Decomposition& shape) {
  const auto& library = loaded<Cusolver>();
  const int n = static_cast<int>(shape.rows);
  const bool as_batch = suits_batch(shape.batch, n);
  int room = 0;
  of_type<T>(library.spotrf_room, library.dpotrf_room)(solver(), by_lower, n, nullptr, n, &room);
  Carving parts;
  const auto work = parts.add<T>(room);
  const auto list = parts.add<T*>(shape.batch);
  const auto run = [=, this, &library](void* const* operands, void* workspace) {
    const std::int64_t count = shape.rows * n;
    copy(operands[1], operands[0], shape.batch * count * sizeof(T));
    if (as_batch) {
      list_arrays(stream_, operands[1], count * sizeof(T), shape.batch, list(workspace));
      return of_type<T>(library.spotrf_batched, library.dpotrf_batched)(
          solver(), by_lower, n, list(workspace), n, nth<int>(operands[2], 0),
          static_cast<int>(shape.batch));
    }
    for (std::int64_t item = 0; item < shape.batch; ++item) {
      of_type<T>(library.spotrf, library.dpotrf)(
          solver(), by_lower, n, nth<T>(operands[1], item, count), n, work(workspace), room,
          nth<int>(operands[2], item));
    }
  };
  return kernel_from(parts.bytes, run, {.replays = as_batch});
}

std::unique_ptr<Kernel> Solvers::qr(const Decomposition& shape) {
  const auto& library = loaded<Cusolver>();
  const int m = static_cast<int>(shape.rows), n = static_cast<int>(shape.columns);
  int to_factor = 0, to_expand = 0;
  library.geqrf_room(solver(), m, n, nullptr, m, &to_factor);
  library.orgqr_room(solver(), m, n, n, nullptr, m, nullptr, &to_expand);
  const int room = std::max(to_factor, to_expand);
  Carving parts;
  const auto work = parts.add<double>(room), scales = parts.add<double>(n);
  const auto run = [=, this, &library](void* const* operands, void* workspace) {
    const std::size_t long_column = m * sizeof(double), short_column = n * sizeof(double);
    copy(operands[1], operands[0], shape.batch * n * long_column);
    for (std::int64_t item = 0; item < shape.batch; ++item) {
      auto* const q = nth<double>(operands[1], item, shape.rows * n);
      int* const status = nth<int>(operands[3], item);
      library.geqrf(solver(), m, n, q, m, scales(workspace), work(workspace), room, status);
      copy_runs(nth<double>(operands[2], item, shape.columns * n), short_column, q, long_column,
                short_column, n);
      library.orgqr(solver(), m, n, n, q, m, scales(workspace), work(workspace), room, status);
    }
  };
  return kernel_from(parts.bytes, run, {.replays = false});
}

std::unique_ptr<Kernel> Solvers::eigh(const Decomposition& shape) {
  const auto& library = loaded<Cusolver>();
  const int n = static_cast<int>(shape.rows), batch = static_cast<int>(shape.batch);
  const bool as_batch = batch > 1 && n <= most_batched_rows;
  int room = 0;
  if (cusolverDnHandle_t handle = solver(); as_batch) {
    library.syevj_batched_room(handle, with_vectors, by_lower, n, nullptr, n, nullptr, &room,
                               eigh_settings_.get(), batch);
  } else {
    library.syevd_room(handle, with_vectors, by_lower, n, nullptr, n, nullptr, &room);
  }
  const auto run = [=, this, &library](void* const* operands, void* workspace) {
    copy(operands[2], operands[0], shape.batch * n * n * sizeof(double));
    for (std::int64_t item = 0; item < (as_batch ? 1 : batch); ++item) {
      auto *const values = nth<double>(operands[1], item, n),
                  *const vectors = nth<double>(operands[2], item, shape.rows * n),
                  *const work = static_cast<double*>(workspace);
      int* const status = nth<int>(operands[3], item);
      if (as_batch) {
        library.syevj_batched(solver(), with_vectors, by_lower, n, vectors, n, values, work, room,
                              status, eigh_settings_.get(), batch);
      } else {
        library.syevd(solver(), with_vectors, by_lower, n, vectors, n, values, work, room, status);
      }
    }
  };
  return kernel_from(room * sizeof(double), run, {.replays = false});
}

std::unique_ptr<Kernel> Solvers::svd(const Decomposition& shape) {
  const auto& library = loaded<Cusolver>();
  const int m = static_cast<int>(shape.rows), n = static_cast<int>(shape.columns),
            batch = static_cast<int>(shape.batch);
  const bool as_batch = batch > 1 && m <= most_batched_rows;
  constexpr int thin = 1;
  int room = 0;
  if (cusolverDnHandle_t handle = solver(); as_batch) {
    library.gesvdj_batched_room(handle, with_vectors, m, n, nullptr, m, nullptr, nullptr, m,
                                nullptr, n, &room, svd_settings_.get(), batch);
  } else {
    library.gesvdj_room(handle, with_vectors, thin, m, n, nullptr, m, nullptr, nullptr, m, nullptr,
                        n, &room, svd_settings_.get());
  }
  const std::int64_t count = shape.rows * n;
  Carving parts;
  // Both methods overwrite A, and that for a batch gives a square U.
  const auto work = parts.add<double>(room), copies = parts.add<double>(batch * count),
             squares = parts.add<double>(as_batch ? shape.batch * m * m : 0);
  const auto run = [=, this, &library](void* const* operands, void* workspace) {
    const std::size_t bytes = count * sizeof(double);
    copy(copies(workspace), operands[0], batch * bytes);
    for (std::int64_t item = 0; item < (as_batch ? 1 : batch); ++item) {
      auto *const a = copies(workspace) + item * count,
                  *const u = nth<double>(operands[1], item, count),
                  *const s = nth<double>(operands[2], item, n),
                  *const v = nth<double>(operands[3], item, shape.columns * n);
      int* const status = nth<int>(operands[4], item);
      if (as_batch) {
        library.gesvdj_batched(solver(), with_vectors, m, n, a, m, s, squares(workspace), m, v, n,
                               work(workspace), room, status, svd_settings_.get(), batch);
        copy_runs(u, bytes, squares(workspace), shape.rows * m * sizeof(double), bytes, batch);
      } else {
        library.gesvdj(solver(), with_vectors, thin, m, n, a, m, s, u, m, v, n, work(workspace),
                       room, status, svd_settings_.get());
      }
    }
  };
  return kernel_from(parts.bytes, run, {.replays = false});
}

std::unique_ptr<Kernel> Solvers::prepare(const Elimination& shape) {
  // Ebb's kernel gives each matrix one processor, and cuSOLVER takes one matrix at a time.
  const std::int64_t at_once = std::min<std::int64_t>(shape.batch, stream_.processors());
  if (shape.size * shape.size <= 20'000 * at_once) return make_kernel(stream_, shape);
  check_counts(shape.batch, shape.size, shape.size);
  return shape.dtype == DType::f64 ? eliminate<double>(shape) : eliminate<float>(shape);
}

std::unique_ptr<Kernel> Solvers::prepare(const TriangularSolve& shape) {
  check_counts(shape.batch, shape.size, std::max(shape.size, shape.columns));
  return shape.dtype == DType::f64 ? substitute<double>(shape) : substitute<float>(shape);
}

std::unique_ptr<Kernel> Solvers::prepare(const Decomposition& shape) {
  check_counts(shape.batch, shape.rows, shape.columns);
  if (shape.kind == Decomposition::Kind::qr) return qr(shape);
  if (shape.kind == Decomposition::Kind::eigh) return eigh(shape);
  if (shape.kind == Decomposition::Kind::svd) return svd(shape);
  return shape.dtype == DType::f64 ? cholesky<double>(shape) : cholesky<float>(shape);
}

}  // namespace ebb::detail::gpu
