// Matrix products on cuBLASLt. It is column-major, so it is asked for C' = B' A'.
#include "devices/cuda/cublas/products.h"

#include <array>
#include <limits>
#include <numeric>

#include "devices/base/fail.h"
#include "devices/cuda/kernels/kernels.h"
#include "devices/cuda/runtime/geometry.h"

namespace ebb::detail::gpu {
namespace {

constexpr std::uint64_t workspace_limit = 32 << 20;
/// From this many multiply-adds, the best few guesses are timed.
constexpr double tuning_threshold = 1 << 27;

void check_cublas(cublasStatus_t status, const char* call) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("{} failed: {}", call, cublasLtGetStatusString(status));
}

cudaDataType_t type_of(const Product& product) {
  if (product.dtype == DType::bf16) return CUDA_R_16BF;
  if (product.dtype == DType::f16) return CUDA_R_16F;
  return product.dtype == DType::f32 ? CUDA_R_32F : CUDA_R_64F;
}

/// A matrix as it lies in memory.
struct Stored {
  Stored(const Product::Matrix& matrix, std::int64_t rows, std::int64_t columns, std::int64_t batch)
      : lines(matrix.transposed ? columns : rows),
        length(matrix.transposed ? rows : columns),
        pitch(matrix.pitch),
        batch_stride(batch > 1 ? matrix.batch_stride : 0),
        count((batch - 1) * batch_stride + (lines - 1) * pitch + length) {}
  std::int64_t lines, length, pitch, batch_stride, count;
};

/// In cuBLASLt's order: B, A, C.
std::array<Stored, 3> matrices_of(const Product& product) {
  return {Stored(product.b, product.k, product.n, product.batch),
          Stored(product.a, product.m, product.k, product.batch),
          Stored(product.c, product.m, product.n, product.batch)};
}

using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

Layout make_layout(const Product& product, const Stored& matrix, bool is_wide = false) {
  Layout layout;
  check_cublas(
      cublasLtMatrixLayoutCreate(OutPointer(layout), is_wide ? CUDA_R_32F : type_of(product),
                                 matrix.length, matrix.lines, matrix.pitch),
      "cublasLtMatrixLayoutCreate");
  const auto set = [raw = layout.get()](cublasLtMatrixLayoutAttribute_t name, auto value) {
    check_cublas(cublasLtMatrixLayoutSetAttribute(raw, name, &value, sizeof value),
                 "cublasLtMatrixLayoutSetAttribute");
  };
  set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(product.batch));
  set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  return layout;
}

/// A Product in cuBLASLt's terms.
struct Problem {
  Problem(const Product& source, bool tf32) : product(source) {
    if (tf32 && product.dtype == DType::f32 && multiply_adds(product) >= tf32_threshold) {
      compute = CUBLAS_COMPUTE_32F_FAST_TF32;
    }
    if (product.dtype == DType::f64) compute = CUBLAS_COMPUTE_64F;
    const cudaDataType_t scale = product.dtype == DType::f64 ? CUDA_R_64F : CUDA_R_32F;
    check_cublas(cublasLtMatmulDescCreate(OutPointer(operation), compute, scale),
                 "cublasLtMatmulDescCreate");
    const auto order = [](const Product::Matrix& matrix) -> std::int32_t {
      return matrix.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    };
    set(CUBLASLT_MATMUL_DESC_TRANSA, order(product.b));
    set(CUBLASLT_MATMUL_DESC_TRANSB, order(product.a));
    if (product.biased || product.rectified) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE,
          std::uint32_t{!product.rectified ? CUBLASLT_EPILOGUE_BIAS
                        : product.biased   ? CUBLASLT_EPILOGUE_RELU_BIAS
                                           : CUBLASLT_EPILOGUE_RELU});
    }
    const auto matrices = matrices_of(product);
    b = make_layout(product, matrices[0]);
    a = make_layout(product, matrices[1]);
    c = make_layout(product, matrices[2], product.wide);
  }

  void set(cublasLtMatmulDescAttributes_t name, auto value) const {
    check_cublas(cublasLtMatmulDescSetAttribute(operation.get(), name, &value, sizeof value),
                 "cublasLtMatmulDescSetAttribute");
  }

  /// The arguments after `stream` are those of Kernel::run. T is the type of the sums.
  template <class T>
  void multiply(cublasLtHandle_t handle, const cublasLtMatmulHeuristicResult_t& choice,
                cudaStream_t stream, void* const* operands, void* workspace) const {
    const T alpha = 1;
    const T beta = product.accumulate || product.has_residual ? 1 : 0;
    void* const added = operands[product.biased ? 3 : 2];
    void* const result = operands[2 + product.biased + product.has_residual];
    // Kernels share the problem, but the stream's lock lets only one run at a time.
    if (product.biased) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands[2]);
    check_cublas(cublasLtMatmul(handle, operation.get(), &alpha, operands[1], b.get(), operands[0],
                                a.get(), &beta, added, c.get(), result, c.get(), &choice.algo,
                                workspace, choice.workspaceSize, stream),
                 "cublasLtMatmul");
  }

  Product product;
  cublasComputeType_t compute = CUBLAS_COMPUTE_32F;
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation;
  Layout a, b, c;
};

using Preference = Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy>;

Preference make_preference(const Product& product) {
  Preference preference;
  check_cublas(cublasLtMatmulPreferenceCreate(OutPointer(preference)),
               "cublasLtMatmulPreferenceCreate");
  const auto set = [raw = preference.get()](cublasLtMatmulPreferenceAttributes_t name, auto value) {
    check_cublas(cublasLtMatmulPreferenceSetAttribute(raw, name, &value, sizeof value),
                 "cublasLtMatmulPreferenceSetAttribute");
  };
  const auto alignment = [&](const Stored& matrix) -> std::uint32_t {
    const std::int64_t size = size_of(product.dtype);
    return product.aligned ? std::gcd(16, std::gcd(matrix.pitch, matrix.batch_stride) * size)
                           : size;
  };
  const auto matrices = matrices_of(product);
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_limit);
  if (is_low_precision(product.dtype)) {  // The other schemes keep partial sums in 16 bits.
    set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
        std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  }
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment(matrices[0]));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment(matrices[1]));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment(matrices[2]));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment(matrices[2]));
  return preference;
}

std::unique_ptr<Kernel> make_cublas_kernel(Stream& stream, cublasLtHandle_t handle,
                                           const std::shared_ptr<const Problem>& problem,
                                           const cublasLtMatmulHeuristicResult_t& choice) {
  return kernel_from(choice.workspaceSize, [=, &stream](void* const* operands, void* workspace) {
    if (problem->product.dtype == DType::f64) {
      return problem->multiply<double>(handle, choice, stream.get(), operands, workspace);
    }
    problem->multiply<float>(handle, choice, stream.get(), operands, workspace);
  });
}

/// The size that follows the number of samples: k in a weight's gradient, and otherwise m.
std::int64_t Product::*rows_of(const Product& product) {
  if (product.batch > 1) return &Product::batch;
  return product.a.transposed && !product.b.transposed ? &Product::k : &Product::m;
}

/// The key of a product, with `rows` in place of the size that rows_of() names.
Tuner::Key key_of(Product product, std::int64_t rows) {
  const bool batched = product.batch > 1;
  product.*rows_of(product) = rows;
  const auto& [dtype, batch, m, n, k, a, b, c, accumulate, aligned, biased, wide, residual,
               rectified] = product;
  Tuner::Key key{static_cast<int>(dtype),
                 batch,
                 m,
                 n,
                 k,
                 accumulate,
                 aligned,
                 biased,
                 wide,
                 residual,
                 rectified};
  key.reserve(21);
  for (const Product::Matrix& matrix : {a, b, c}) {
    key.insert(key.end(), {matrix.transposed, matrix.pitch, batched ? matrix.batch_stride : 0});
  }
  return key;
}

/// cuBLASLt's best guesses, at least one and at most `count`.
std::vector<cublasLtMatmulHeuristicResult_t> guess(cublasLtHandle_t handle, const Problem& problem,
                                                   int count) {
  const Product& product = problem.product;
  std::vector<cublasLtMatmulHeuristicResult_t> guesses(count);
  int found = 0;
  if (product.batch <= std::numeric_limits<std::int32_t>::max()) {
    check_cublas(cublasLtMatmulAlgoGetHeuristic(handle, problem.operation.get(), problem.b.get(),
                                                problem.a.get(), problem.c.get(), problem.c.get(),
                                                make_preference(product).get(), count,
                                                guesses.data(), &found),
                 "cublasLtMatmulAlgoGetHeuristic");
  }
  if (found == 0) {
    fail("cuBLASLt cannot multiply {} matrices of [{}, {}] by [{}, {}]; split the product",
         product.batch, product.m, product.k, product.k, product.n);
  }
  guesses.resize(found);
  return guesses;
}

}  // namespace

Products::Products(Stream& stream, const BackendOptions& options)
    : stream_(stream),
      tf32_(options.tf32),
      deterministic_(options.deterministic),
      tuner_(stream, fmt::format("cuBLASLt {}, TF32 {}", cublasLtGetVersion(), tf32_)) {}

bool takes_epilogue(const Product& product) {
  return is_low_precision(product.dtype) && product.batch == 1 && product.aligned &&
         !product.a.transposed && multiply_adds(product) >= tuning_threshold &&
         std::gcd(std::gcd(product.n, product.k), std::gcd(product.a.pitch, product.b.pitch)) % 8 ==
             0;
}

std::unique_ptr<Kernel> Products::prepare(const Product& product, const Scratch& scratch) {
  const std::int64_t rows = product.*rows_of(product);
  {
    const Stream::Lock lock(stream_);
    if (deterministic_ || is_small(product, stream_.processors(), 1))
      return prepare_untimed(product, rows);
    const Tuner::Key family = key_of(product, 0);
    const std::int64_t* first = families_.find(family);
    if (first != nullptr && *first != rows) return prepare_untimed(product, rows);
    families_.insert(family, rows);
    families_.evict();
  }
  return tuner_.choose(key_of(product, rows), scratch,
                       [&](std::size_t /*needed*/) { return propose(product); });
}

std::unique_ptr<Kernel> Products::prepare_untimed(const Product& product, std::int64_t rows) {
  if (is_small(product, stream_.processors())) return make_kernel(stream_, product);
  const auto problem = std::make_shared<const Problem>(product, tf32_);
  // A bucket keeps the choice for whichever size came first.
  Tuner::Key bucket = key_of(product, deterministic_ ? rows : bucket_of(rows));
  bucket.push_back(problem->compute);
  cublasLtMatmulHeuristicResult_t choice{};
  const cublasLtMatmulAlgo_t* known = buckets_.find(bucket);
  if (known != nullptr &&
      cublasLtMatmulAlgoCheck(handle(), problem->operation.get(), problem->b.get(),
                              problem->a.get(), problem->c.get(), problem->c.get(), known,
                              &choice) == CUBLAS_STATUS_SUCCESS) {
    choice.algo = *known;
  } else {
    choice = guess(handle(), *problem, 1).front();
    buckets_.insert(bucket, choice.algo);
    buckets_.evict();
  }
  return make_cublas_kernel(stream_, handle(), problem, choice);
}

Contest Products::propose(const Product& product) {
  const auto problem = std::make_shared<const Problem>(product, tf32_);
  const auto [b, a, c] = matrices_of(product);
  Contest contest{{}, product.dtype, {a.count, b.count, c.count * (product.wide ? 2 : 1)}};
  if (product.biased) contest.operand_counts.insert(contest.operand_counts.end() - 1, product.n);
  if (product.has_residual) contest.operand_counts.push_back(c.count);
  const int count = multiply_adds(product) >= tuning_threshold ? 8 : 1;
  for (const cublasLtMatmulHeuristicResult_t& choice : guess(handle(), *problem, count)) {
    contest.candidates.push_back({[this, problem, choice] {
      return make_cublas_kernel(stream_, handle_.get(), problem, choice);
    }});
  }
  return contest;
}

cublasLtHandle_t Products::handle() {
  if (!handle_) check_cublas(cublasLtCreate(OutPointer(handle_)), "cublasLtCreate");
  return handle_.get();
}

}  // namespace ebb::detail::gpu
