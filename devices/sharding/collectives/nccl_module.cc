// The module with NCCL's collectives. They run on a stream of their own, beside the device's work.
#include <cuda_runtime_api.h>
#include <nccl.h>

#include <bit>
#include <chrono>
#include <thread>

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
class NcclTransport final : public Transport {
 public:
  NcclTransport(const Device& device, int rank, std::function<void()> check_others)
      : device_(device), rank_(rank), check_others_(std::move(check_others)) {}
  ~NcclTransport() override {
    try {
      const Backend::Use use(backend());
      // Unlike ncclCommDestroy, this waits for no other rank.
      if (communicator_) ncclCommAbort(communicator_);
      if (stream_) cudaStreamDestroy(stream_);
    } catch (const Error&) {
      return;  // The GPU is broken, which every later call reports.
    }
  }

  void connect(const NcclModule::Id& id, int size, double time_limit) {
    run("ncclCommInitRankConfig", time_limit, [&] {
      check_call(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "cudaStreamCreate");
      ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
      config.blocking = 0;
      return ncclCommInitRankConfig(&communicator_, size, std::bit_cast<ncclUniqueId>(id), rank_,
                                    &config);
    });
  }

  const char* name() const override { return "NCCL"; }

  void reduce_scatter(const Collective& collective, std::optional<double> weight) override {
    const ncclDataType_t type = collective.dtype == DType::f32 ? ncclFloat : ncclDouble;
    ncclRedOp_t sum = ncclSum;
    run("ncclReduceScatter", collective.time_limit, [&] {
      if (weight) sum = weighted_sum(type, *weight);
      const OwnedPart own(collective, rank_);
      if (is_even(collective)) {
        return ncclReduceScatter(collective.data, own.in(collective.data), own.count, type, sum,
                                 communicator_, stream_);
      }
      return for_each_owner(collective, [&](int rank, void* data, const OwnedPart& part) {
        return ncclReduce(data, data, part.count, type, sum, rank, communicator_, stream_);
      });
    });
    if (weight) check_call(ncclRedOpDestroy(sum, communicator_), "ncclRedOpDestroy");
  }

  void all_gather(const Collective& collective) override {
    run("ncclAllGather", collective.time_limit, [&] {
      const OwnedPart own(collective, rank_);
      if (is_even(collective)) {
        return ncclAllGather(own.in(collective.data), collective.data, own.bytes, ncclUint8,
                             communicator_, stream_);
      }
      return for_each_owner(collective, [&](int rank, void* data, const OwnedPart& part) {
        return ncclBroadcast(data, data, part.bytes, ncclUint8, rank, communicator_, stream_);
      });
    });
  }

 private:
  Backend& backend() const { return state_of(device_).backend(); }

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

  ncclRedOp_t weighted_sum(ncclDataType_t type, double weight) {
    auto single = static_cast<float>(weight);
    void* scalar = type == ncclFloat ? static_cast<void*>(&single) : &weight;
    ncclRedOp_t sum = ncclSum;
    check_call(ncclRedOpCreatePreMulSum(&sum, scalar, type, ncclScalarHostImmediate, communicator_),
               "ncclRedOpCreatePreMulSum");
    return sum;
  }

  bool is_done(const char* call) {
    ncclResult_t state = ncclSuccess;
    check_call(ncclCommGetAsyncError(communicator_, &state), "ncclCommGetAsyncError");
    check_call(state, call);
    if (state == ncclInProgress) return false;
    const cudaError_t status = cudaStreamQuery(stream_);
    if (status != cudaErrorNotReady) check_call(status, call);
    return status == cudaSuccess;
  }

  void wait(const char* call, double time_limit) {
    const auto start = std::chrono::steady_clock::now();
    while (!is_done(call)) {
      const std::chrono::duration<double> waited = std::chrono::steady_clock::now() - start;
      if (waited.count() > time_limit) {
        fail(
            "{} passed the time limit: another rank is dead or stuck; if it is only slow, raise "
            "ReplicaOptions::time_limit",
            call);
      }
      if (waited.count() > 0.05) {
        check_others_();
        std::this_thread::sleep_for(std::chrono::microseconds(100));
      }
      std::this_thread::yield();
    }
  }

  /// Starts a call and waits for its end. One that fails is stopped, or it would go on writing.
  template <class Start>
  void run(const char* call, double time_limit, const Start& start) {
    const auto work = [&] {
      try {
        check_call(start(), call);
        wait(call, time_limit);
      } catch (const Error&) {
        if (communicator_) ncclCommAbort(std::exchange(communicator_, nullptr));
        throw;
      }
    };
    backend().run_selected(std::ref(work));
  }

  Device device_;
  int rank_;
  std::function<void()> check_others_;
  cudaStream_t stream_ = nullptr;
  ncclComm_t communicator_ = nullptr;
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

std::unique_ptr<Transport> open_nccl(const Device& device, const NcclModule::Id& id, int rank,
                                     int size, double time_limit,
                                     std::function<void()> check_others) {
  auto transport = std::make_unique<NcclTransport>(device, rank, std::move(check_others));
  transport->connect(id, size, time_limit);
  return transport;
}

}  // namespace

extern "C"
    [[gnu::visibility("default")]] const NcclModule ebb_nccl_module{make_id, card_of, open_nccl};

}  // namespace ebb::detail
