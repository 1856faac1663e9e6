// The Backend for one NVIDIA GPU, and the module's one exported symbol.
#include <optional>

#include "devices/base/fail.h"
#include "devices/base/forks.h"
#include "devices/cuda/codegen/chains.h"
#include "devices/cuda/codegen/generated_kernels.h"
#include "devices/cuda/codegen/row_source.h"
#include "devices/cuda/cublas/products.h"
#include "devices/cuda/cudnn/attentions.h"
#include "devices/cuda/cudnn/convolutions.h"
#include "devices/cuda/cudnn/poolings.h"
#include "devices/cuda/cufft/transforms.h"
#include "devices/cuda/cusolver/solvers.h"
#include "devices/cuda/kernels/kernels.h"
#include "devices/cuda/kernels/random_generator.h"
#include "devices/cuda/module.h"
#include "devices/cuda/runtime/geometry.h"
#include "devices/cuda/runtime/stopwatch.h"
#include "devices/cuda/runtime/upload_ring.h"
#include "devices/cuda/runtime/virtual_memory.h"

namespace ebb::detail::gpu {
namespace {

class CudaBackend final : public Backend {
 public:
  CudaBackend(int gpu, const BackendOptions& options)
      : stream_(gpu, static_cast<cudaStream_t>(options.stream)),
        deterministic_(options.deterministic),
        tf32_(options.tf32),
        parts_(std::make_unique<Parts>(stream_, options)) {}
  ~CudaBackend() override {
    if (is_forked_child()) abandon(parts_);
    stream_.retire([this] { parts_.reset(); });
  }

  bool is_host() const override { return false; }
  bool can_address(const void* data) override {
    const ContextScope scope(stream_.context());
    cudaPointerAttributes memory{};
    check(cudaPointerGetAttributes(&memory, data), "cudaPointerGetAttributes");
    return memory.devicePointer == data &&
           (memory.type != cudaMemoryTypeDevice || memory.device == stream_.device());
  }

  std::size_t page_size() const override { return parts_->memory.page_size(); }
  void* reserve(std::size_t bytes) override { return parts_->memory.reserve(bytes); }
  bool commit(void* start, std::size_t bytes) override {
    return parts_->memory.commit(start, bytes);
  }
  void release(void* start, std::size_t bytes) noexcept override {
    parts_->memory.release(start, bytes);
  }

  void upload(void* to, const void* from, std::size_t bytes) override {
    const Use use(*this);
    if (!parts_->uploads) parts_->uploads.emplace(stream_);
    parts_->uploads->upload(to, from, bytes);
  }
  void download(void* to, const void* from, std::size_t bytes) override {
    const Use use(*this);
    transfer(to, from, bytes, cudaMemcpyDeviceToHost);
    stream_.synchronize();
  }
  void copy(void* to, const void* from, std::size_t bytes) override {
    const Use use(*this);
    transfer(to, from, bytes, cudaMemcpyDeviceToDevice);
  }
  void copy_narrowed(void* to, DType dtype, const void* from, std::int64_t count) override {
    const Use use(*this);
    gpu::copy_narrowed(stream_, to, dtype, from, count);
  }

  void zero(void* to, std::size_t bytes) override {
    const Use use(*this);
    if (bytes > 0) check(cudaMemsetAsync(to, 0, bytes, stream_.get()), "cudaMemsetAsync");
  }
  void synchronize() override {
    const Use use(*this);
    stream_.synchronize();
  }
  void spoil(const std::string& reason) override { stream_.spoil(reason); }
  std::unique_ptr<Fence> make_fence() override { return stream_.make_fence(); }
  void run_selected(const std::function<void()>& work) override {
    const ContextScope scope(stream_.context());
    work();
    check(cudaStreamSynchronize(cudaStreamLegacy), "cudaStreamSynchronize");
  }
  void retire(const std::function<void()>& dispose) noexcept override { stream_.retire(dispose); }

  bool offers(const Primitive& primitive) override {
    if (const auto* product = std::get_if<CodedProduct>(&primitive))
      return streams_weights(*product);
    if (stream_.architecture() < 80) return false;  // The libraries have no bf16 for these.
    if (const auto* attention = std::get_if<Attention>(&primitive)) {
      if (!is_low_precision(attention->dtype) || (attention->samples > 0 && !attention->is_short))
        return false;
      if (attention->is_short) {
        const Use use(*this);
        return runs_short_attention(stream_, *attention);
      }
      // Its gradient adds with atomics.
      return !deterministic_ && parts_->attentions.has_engines(*attention);
    }
    if (const auto* convolution = std::get_if<Convolution>(&primitive)) {
      return !convolution->is_frozen && parts_->convolutions.has_engine(*convolution);
    }
    if (const auto* product = std::get_if<Product>(&primitive)) {
      // cuBLAS does not say whether its relu keeps NaN. The tests show that it does on these cards.
      if (product->rectified && stream_.architecture() != 90) return false;
      return !product->has_epilogue() || takes_epilogue(*product);
    }
    if (const auto* indexing = std::get_if<Indexing>(&primitive))
      return indexing->kind != Indexing::Kind::scatter_max && !scatters_by_warps(*indexing);
    return std::holds_alternative<Pooling>(primitive) ||
           std::holds_alternative<Segments>(primitive) ||
           std::holds_alternative<RaggedProduct>(primitive);
  }
  bool fuses(const RowShape& shape) override { return fuses_rows(shape, stream_.processors()); }
  std::int64_t granule(const Product& product) override {
    const bool has_tensor_cores =
        is_low_precision(product.dtype) || (tf32_ && product.dtype == DType::f32);
    return has_tensor_cores && stream_.architecture() >= 80 ? tensor_core_granule(product) : 1;
  }
  std::unique_ptr<Kernel> prepare(const Primitive& primitive, const Scratch& scratch) override {
    refuse_forked_child();
    return std::visit([&](const auto& what) { return prepare_one(what, scratch); }, primitive);
  }
  std::unique_ptr<Kernel> prepare_loop(const Loop& loop, const Scratch& scratch) override {
    refuse_forked_child();
    return make_loop_kernel(*this, stream_, parts_->queue, loop, scratch, deterministic_);
  }
  std::size_t chain_length(const Chain& chain) override { return parts_->chains.length_of(chain); }
  std::unique_ptr<Kernel> prepare_chain(const Chain& chain,
                                        const PrepareAlone& prepare_alone) override {
    refuse_forked_child();
    return parts_->chains.prepare(chain, prepare_alone);
  }
  void* native_stream() override { return stream_.get(); }
  bool can_capture() const override { return true; }
  std::unique_ptr<Replay> capture(const std::function<void()>& work) override {
    const Use use(*this);
    return stream_.capture(work);
  }
  void record_after(std::span<const std::size_t> parts) override { stream_.record_after(parts); }
  std::unique_ptr<Stopwatch> make_stopwatch() override {
    return std::make_unique<EventStopwatch>(stream_);
  }

  void update(const Update& update) override {
    const Use use(*this);
    apply_update(stream_, update);
  }
  void sweep(const FlatSweep& sweep) override {
    const Use use(*this);
    apply_sweep(stream_, sweep);
  }
  void fill_random(const RandomFill& fill, void* to) override {
    const Use use(*this);
    if (!parts_->generator) parts_->generator.emplace(stream_);
    parts_->generator->fill(fill, to);
  }

 private:
  /// What must be destroyed with the GPU current and idle.
  struct Parts {
    Parts(Stream& stream, const BackendOptions& options)
        : memory(stream),
          queue(make_compile_queue(stream, options)),
          chains(stream, queue, options.deterministic),
          products(stream, options),
          engines(stream),
          convolutions(stream, engines, options),
          poolings(stream, engines, options),
          attentions(stream, engines),
          solvers(stream),
          transforms(stream) {}
    VirtualMemory memory;
    CompileQueue queue;
    Chains chains;
    Products products;
    CudnnEngines engines;
    Convolutions convolutions;
    Poolings poolings;
    Attentions attentions;
    Solvers solvers;
    Transforms transforms;
    std::optional<UploadRing> uploads;
    std::optional<RandomGenerator> generator;
  };

  std::uint64_t enter() override { return reinterpret_cast<std::uintptr_t>(stream_.enter()); }
  void leave(std::uint64_t saved) noexcept override {
    stream_.leave(reinterpret_cast<CUcontext>(saved));
  }

  void transfer(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
    if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, kind, stream_.get()), "cudaMemcpyAsync");
  }

  template <class What>
  std::unique_ptr<Kernel> prepare_one(const What& what, const Scratch& scratch) {
    if constexpr (std::is_same_v<What, Program>) {
      return make_fused_kernel(stream_, parts_->queue, what);
    } else if constexpr (std::is_same_v<What, Product>) {
      return parts_->products.prepare(what, scratch);
    } else if constexpr (std::is_same_v<What, Convolution>) {
      return parts_->convolutions.prepare(what, scratch);
    } else if constexpr (std::is_same_v<What, Pooling>) {
      return parts_->poolings.prepare(what, scratch);
    } else if constexpr (std::is_same_v<What, Attention>) {
      if (!is_low_precision(what.dtype)) return tiled_attention(*this, what, scratch);
      if (!what.is_short) return parts_->attentions.prepare(what);
      const Use use(*this);
      return make_kernel(stream_, what);
    } else if constexpr (requires { parts_->solvers.prepare(what); }) {
      const Use use(*this);
      return parts_->solvers.prepare(what);
    } else if constexpr (std::is_same_v<What, Fourier>) {
      const Use use(*this);
      return parts_->transforms.prepare(what);
    } else if constexpr (std::is_same_v<What, ByteProduct>) {
      fail("a GPU has no product of bytes");
    } else {
      const Use use(*this);
      return make_kernel(stream_, what);
    }
  }

  Stream stream_;
  bool deterministic_, tf32_;
  std::unique_ptr<Parts> parts_;
};

std::unique_ptr<Backend> open_backend(int gpu, const BackendOptions& options) {
  return std::make_unique<CudaBackend>(gpu, options);
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const CudaModule ebb_cuda_module{survey, open_backend};

}  // namespace ebb::detail::gpu
