// A back end's one queue of work on its GPU, and its recording as CUDA graphs.
#include "devices/cuda/runtime/stream.h"

#include <ebb/error.h>

#include <algorithm>
#include <optional>

namespace ebb::detail::gpu {
namespace {

using Graph = Owned<cudaGraph_t, cudaGraphDestroy>;
using Executable = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

class GraphReplay final : public Replay {
 public:
  GraphReplay(Stream& stream, Executable graph) : stream_(stream), graph_(std::move(graph)) {}
  ~GraphReplay() override {
    stream_.retire([this] { graph_.reset(); });
  }
  void launch() override { check(cudaGraphLaunch(graph_.get(), stream_.get()), "cudaGraphLaunch"); }

 private:
  Stream& stream_;
  Executable graph_;
};

class EventFence final : public Fence {
 public:
  explicit EventFence(Stream& stream) : stream_(stream) {}
  ~EventFence() override {
    stream_.retire([this] { event_.reset(); });
  }
  void place() override {
    const Stream::Lock lock(stream_);
    event_->record(stream_.get());
  }
  void hold(Backend& other) override {
    const Backend::Use use(other);
    event_->hold(static_cast<cudaStream_t>(other.native_stream()));
  }

 private:
  Stream& stream_;
  std::optional<Event> event_{std::in_place};
};

// CUDA 13 gave these the names of older forms.
#if CUDART_VERSION >= 13000
constexpr auto get_capture_info = cudaStreamGetCaptureInfo;
constexpr auto set_dependencies = cudaStreamUpdateCaptureDependencies;
#else
constexpr auto get_capture_info = cudaStreamGetCaptureInfo_v3;
constexpr auto set_dependencies = cudaStreamUpdateCaptureDependencies_v2;
#endif

int attribute(cudaDeviceAttr which, int device) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, device), "cudaDeviceGetAttribute");
  return value;
}

}  // namespace

Stream::Stream(int device, cudaStream_t host_stream)
    : device_(device),
      host_stream_(host_stream),
      processors_(attribute(cudaDevAttrMultiProcessorCount, device)),
      architecture_(10 * attribute(cudaDevAttrComputeCapabilityMajor, device) +
                    attribute(cudaDevAttrComputeCapabilityMinor, device)),
      shared_bytes_(attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, device)),
      cooperative_(attribute(cudaDevAttrCooperativeLaunch, device) != 0) {
  const ContextScope scope(nullptr);
  // This makes the GPU's primary context, which the whole process shares and the runtime owns.
  check(cudaSetDevice(device), "cudaSetDevice");
  check(driver().get_context(&context_), "cuCtxGetCurrent");
  if (host_stream != nullptr) {
    CUcontext owner = nullptr;
    check(driver().get_stream_context(host_stream, &owner), "cuStreamGetCtx");
    if (owner != context_) throw Error("cuda_stream is not a stream of this GPU's primary context");
    if (host_stream == cudaStreamPerThread) {
      throw Error(
          "cuda_stream cannot be cudaStreamPerThread, which is a different one on each thread");
    }
  }
  check(cudaStreamCreateWithFlags(OutPointer(stream_), cudaStreamNonBlocking),
        "cudaStreamCreateWithFlags");
}

Stream::~Stream() {
  retire([this] { stream_.reset(); });
}

bool Stream::host_is_capturing() const {
  if (host_stream_ == nullptr || capturing_) return false;
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  const cudaError_t result = cudaStreamIsCapturing(host_stream_, &status);
  if (result != cudaSuccess) cudaGetLastError();
  return result == cudaErrorStreamCaptureImplicit || status != cudaStreamCaptureStatusNone;
}

CUcontext Stream::enter() {
  refuse_forked_child();  // It may have inherited the mutex locked.
  std::unique_lock lock(mutex_);
  CUcontext saved = ContextScope::exchange(context_);
  lock.release();  // leave() unlocks the mutex.
  if (!host_is_capturing()) return saved;
  leave(saved);
  throw Error(
      "cuda_stream is being captured into a CUDA graph, which would replay stale inputs and freed "
      "memory; end the capture before using Ebb, which makes CUDA graphs of its own");
}

void Stream::leave(CUcontext saved) noexcept {
  if (saved != context_) ContextScope::restore(saved);
  mutex_.unlock();
}

void Stream::retire(const std::function<void()>& dispose) noexcept {
  try {
    const Lock lock(*this);
    cudaStreamSynchronize(get());
    dispose();
  } catch (const Error&) {
    return;
  }
}

std::unique_ptr<Fence> Stream::make_fence() {
  const Lock lock(*this);
  return std::make_unique<EventFence>(*this);
}

void Stream::synchronize() const {
  check(cudaStreamSynchronize(get()), "cudaStreamSynchronize");
  if (is_spoilt_) throw Error(why_spoilt_);
}

std::unique_ptr<Replay> Stream::capture(const std::function<void()>& work) {
  check(cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeThreadLocal),
        "cudaStreamBeginCapture");
  capturing_ = true;
  part_ends_.clear();
  const auto finish = [this] {
    capturing_ = false;
    cudaGraph_t graph = nullptr;
    if (cudaStreamEndCapture(stream_.get(), &graph) != cudaSuccess) cudaGetLastError();
    return Graph(graph);
  };
  try {
    work();
  } catch (...) {
    finish();
    throw;
  }
  const Graph graph = finish();
  cudaGraphExec_t executable = nullptr;
  if (!graph || cudaGraphInstantiate(&executable, graph.get(), 0) != cudaSuccess) {
    cudaGetLastError();
    return nullptr;
  }
  return std::make_unique<GraphReplay>(*this, Executable(executable));
}

void Stream::record_after(std::span<const std::size_t> parts) {
  cudaStreamCaptureStatus status{};
  const cudaGraphNode_t* ends = nullptr;
  const cudaGraphEdgeData* edges = nullptr;
  std::size_t count = 0;
  check(get_capture_info(get(), &status, nullptr, nullptr, &ends, &edges, &count),
        "cudaStreamGetCaptureInfo");
  if (status != cudaStreamCaptureStatusActive) return;  // capture() will give nothing.
  if (!part_ends_.empty()) part_ends_.back().assign(ends, ends + count);
  std::vector<cudaGraphNode_t> nodes;
  for (const std::size_t part : parts) {
    for (cudaGraphNode_t node : part_ends_.at(part)) {
      if (std::ranges::find(nodes, node) == nodes.end()) nodes.push_back(node);
    }
  }
  check(set_dependencies(get(), nodes.data(), nullptr, nodes.size(),
                         cudaStreamSetCaptureDependencies),
        "cudaStreamUpdateCaptureDependencies");
  part_ends_.emplace_back();
}

}  // namespace ebb::detail::gpu
