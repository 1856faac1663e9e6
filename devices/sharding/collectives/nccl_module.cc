// The module with NCCL's collectives. They run on a stream of their own, beside the device's work.
#include <cuda_runtime_api.h>
#include <nccl.h>

#include <bit>

#include "devices/base/fail.h"
#include "devices/memory/device_state.h"
#include "devices/sharding/collectives/modules.h"

namespace ebb::detail {
namespace {

void check_call(cudaError_t status, const char* call) {
  if (status != cudaSuccess) fail("{} failed: {}", call, cudaGetErrorString(status));
}

void check_call(ncclResult_t status, const char* call) {
  if (status == ncclSuccess || status == ncclInProgress) return;
  fail("{} failed: {}: {} (NCCL_DEBUG=WARN says more)", call, ncclGetErrorString(status),
       ncclGetLastError(nullptr));
}

/// NCCL is told never to block, so that every wait has a time limit.
class NcclQueue final : public CollectiveQueue {
 public:
  NcclQueue(const Device& device, const NcclModule::Id& id, int rank, int size)
      : device_(device), id_(std::bit_cast<ncclUniqueId>(id)), rank_(rank), size_(size) {}
  ~NcclQueue() override {
    abort();  // Unlike ncclCommDestroy, this waits for no other rank.
    backend().retire([this] {
      for (cudaStream_t stream : {stream_, counting_}) {
        if (stream && cudaStreamSynchronize(stream) == cudaSuccess) cudaStreamDestroy(stream);
      }
      for (cudaEvent_t event : events_) {
        if (event) cudaEventDestroy(event);
      }
    });
  }

  void connect() override {
    const Backend::Use use(backend());
    for (cudaEvent_t& event : events_)
      check_call(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreate");
    int lowest = 0, highest = 0;
    check_call(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "cudaDeviceGetStreamPriority");
    for (cudaStream_t* stream : {&stream_, &counting_}) {
      check_call(cudaStreamCreateWithPriority(stream, cudaStreamNonBlocking, highest),
                 "cudaStreamCreate");
    }
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    check_call(ncclCommInitRankConfig(&communicator_, size_, id_, rank_, &config),
               "ncclCommInitRankConfig");
  }

  void follow_device() override {
    const Backend::Use use(backend());
    check_call(cudaEventRecord(events_.back(), device_stream()), "cudaEventRecord");
    check_call(cudaStreamWaitEvent(stream_, events_.back()), "cudaStreamWaitEvent");
  }

  void reduce_scatter(const Collective& collective, std::optional<double> weight) override {
    const Backend::Use use(backend());
    const ncclDataType_t type = collective.dtype == DType::f32 ? ncclFloat : ncclDouble;
    const ncclRedOp_t sum = choose_sum(type, weight);
    const OwnedPart own(collective, rank_);
    const auto reduce = [&](int rank, void* data, const OwnedPart& part) {
      return ncclReduce(data, data, part.count, type, sum, rank, communicator_, stream_);
    };
    check_call(is_even(collective) ? ncclReduceScatter(collective.data, own.in(collective.data),
                                                       own.count, type, sum, communicator_, stream_)
                                   : for_each_owner(collective, reduce),
               "ncclReduceScatter");
  }

  void all_gather(const Collective& collective) override {
    const Backend::Use use(backend());
    const OwnedPart own(collective, rank_);
    const auto broadcast = [&](int rank, void* data, const OwnedPart& part) {
      return ncclBroadcast(data, data, part.bytes, ncclUint8, rank, communicator_, stream_);
    };
    check_call(is_even(collective) ? ncclAllGather(own.in(collective.data), collective.data,
                                                   own.bytes, ncclUint8, communicator_, stream_)
                                   : for_each_owner(collective, broadcast),
               "ncclAllGather");
  }

  bool is_launched() override {
    ncclResult_t state = ncclSuccess;
    check_call(ncclCommGetAsyncError(communicator_, &state), "ncclCommGetAsyncError");
    check_call(state, "a collective of NCCL's");
    return state == ncclSuccess;
  }

  /// On a stream of its own, or the next collective would wait for the host's function.
  void count(std::atomic<std::uint64_t>& finished) override {
    const Backend::Use use(backend());
    cudaEvent_t end = events_[counted_++ % remembered];
    check_call(cudaEventRecord(end, stream_), "cudaEventRecord");
    check_call(cudaStreamWaitEvent(counting_, end), "cudaStreamWaitEvent");
    const auto add = [](void* total) { ++*static_cast<std::atomic<std::uint64_t>*>(total); };
    check_call(cudaLaunchHostFunc(counting_, add, &finished), "cudaLaunchHostFunc");
  }

  /// The event of a collective that is no longer remembered is a later one's, which serves too.
  void join(std::size_t latest) override {
    if (latest >= counted_) return;
    const Backend::Use use(backend());
    check_call(cudaStreamWaitEvent(device_stream(), events_[(counted_ - latest - 1) % remembered]),
               "cudaStreamWaitEvent");
  }

  /// It selects the GPU itself, and the back end's lock may be held by a thread that waits for it.
  void abort() noexcept override {
    if (communicator_) ncclCommAbort(std::exchange(communicator_, nullptr));
  }

 private:
  static constexpr std::size_t remembered = 64;

  Backend& backend() const { return state_of(device_).backend(); }
  cudaStream_t device_stream() const {
    return static_cast<cudaStream_t>(backend().native_stream());
  }

  static bool is_even(const Collective& collective) {
    for (std::size_t rank = 0; rank < collective.offsets.size(); ++rank) {
      if (collective.offsets[rank] != rank * collective.offsets[1]) return false;
    }
    return true;
  }

  template <class Call>
  static ncclResult_t for_each_owner(const Collective& collective, const Call& call) {
    check_call(ncclGroupStart(), "ncclGroupStart");
    ncclResult_t status = ncclSuccess;
    for (int rank = 0; rank + 1 < std::ssize(collective.offsets) && status == ncclSuccess; ++rank) {
      const OwnedPart part(collective, rank);
      if (part.count > 0) status = call(rank, part.in(collective.data), part);
    }
    const ncclResult_t ended = ncclGroupEnd();
    return status == ncclSuccess ? ended : status;
  }

  /// NCCL copies the weight as it launches, so the last sum can go when the next is needed.
  ncclRedOp_t choose_sum(ncclDataType_t type, std::optional<double> weight) {
    if (!weight) return ncclSum;
    if (weighted_ != ncclSum)
      check_call(ncclRedOpDestroy(std::exchange(weighted_, ncclSum), communicator_),
                 "ncclRedOpDestroy");
    auto single = static_cast<float>(*weight);
    void* scalar = type == ncclFloat ? static_cast<void*>(&single) : &*weight;
    check_call(
        ncclRedOpCreatePreMulSum(&weighted_, scalar, type, ncclScalarHostImmediate, communicator_),
        "ncclRedOpCreatePreMulSum");
    return weighted_;
  }

  Device device_;
  ncclUniqueId id_;
  int rank_, size_;
  cudaStream_t stream_ = nullptr, counting_ = nullptr;
  /// The ends of the latest collectives, and then the point that they follow.
  std::array<cudaEvent_t, remembered + 1> events_{};
  std::size_t counted_ = 0;
  ncclComm_t communicator_ = nullptr;
  ncclRedOp_t weighted_ = ncclSum;
};

NcclModule::Id make_id(const Device& device) {
  const Backend::Use use(state_of(device).backend());
  ncclUniqueId id{};
  check_call(ncclGetUniqueId(&id), "ncclGetUniqueId");
  return std::bit_cast<NcclModule::Id>(id);
}

std::string card_of(const Device& device) {
  const Backend::Use use(state_of(device).backend());
  int gpu = 0;
  std::array<char, 32> bus{};
  check_call(cudaGetDevice(&gpu), "cudaGetDevice");
  check_call(cudaDeviceGetPCIBusId(bus.data(), bus.size(), gpu), "cudaDeviceGetPCIBusId");
  return bus.data();
}

int nccl_version() {
  int version = 0;
  check_call(ncclGetVersion(&version), "ncclGetVersion");
  return version;
}

std::unique_ptr<CollectiveQueue> open_nccl(const Device& device, const NcclModule::Id& id, int rank,
                                           int size) {
  return std::make_unique<NcclQueue>(device, id, rank, size);
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const NcclModule ebb_nccl_module{make_id, card_of,
                                                                           nccl_version, open_nccl};

}  // namespace ebb::detail
