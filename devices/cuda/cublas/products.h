// Matrix products on cuBLASLt.
#pragma once

#include <cublasLt.h>

#include "devices/cuda/tuning/tuning.h"

namespace ebb::detail::gpu {

/// Whether cuBLASLt's fast kernels can run its epilogue as they store.
bool takes_epilogue(const Product& product);

class Products {
 public:
  Products(Stream& stream, const BackendOptions& options);
  std::unique_ptr<Kernel> prepare(const Product& product, const Scratch& scratch);

 private:
  Contest propose(const Product& product);
  /// Chooses cheaply, with no timing, for a size that may not come again. Needs the stream's lock.
  std::unique_ptr<Kernel> prepare_untimed(const Product& product, std::int64_t rows);
  cublasLtHandle_t handle();

  Stream& stream_;
  bool tf32_, deterministic_;
  Owned<cublasLtHandle_t, cublasLtDestroy> handle_;  ///< made on first use
  Tuner tuner_;
  /// Products that differ only in their rows are a family. Only the first size seen, kept here, is
  /// timed. The others share untimed choices, one for each bucket_of() their rows.
  RecentCache<Tuner::Key, std::int64_t> families_{1024};
  RecentCache<Tuner::Key, cublasLtMatmulAlgo_t> buckets_{1024};
};

}  // namespace ebb::detail::gpu
