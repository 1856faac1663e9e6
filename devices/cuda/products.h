// Matrix products on cuBLASLt.
#pragma once

#include <cublasLt.h>

#include "devices/cuda/tuning.h"

namespace ebb::detail::gpu {

class Products {
 public:
  Products(Stream& stream, bool tf32) : stream_(stream), tf32_(tf32), tuner_(stream) {}
  std::unique_ptr<Kernel> prepare(const Product& product, const Scratch& scratch);

 private:
  Contest propose(const Product& product);

  Stream& stream_;
  bool tf32_;
  Owned<cublasLtHandle_t, cublasLtDestroy> handle_;  ///< made on first use
  Tuner tuner_;
};

}  // namespace ebb::detail::gpu
