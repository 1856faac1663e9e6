// A Communicator over MPI. This header needs MPI's, so <ebb/ebb.h> leaves it out.
#pragma once

#include <ebb/communicator.h>
#include <ebb/error.h>
#include <mpi.h>

#include <chrono>
#include <climits>
#include <string>
#include <thread>
#include <vector>

namespace ebb {

/// Talks over a duplicate of a communicator, so its messages never meet the host program's.
class MpiCommunicator : public Communicator {
 public:
  /// Every rank of `communicator` must call this, after MPI_Init.
  explicit MpiCommunicator(MPI_Comm communicator, double time_limit = 600) {
    int ready = 0, level = 0;
    if (MPI_Initialized(&ready) != MPI_SUCCESS || ready == 0)
      throw Error("MpiCommunicator: call MPI_Init first");
    check(MPI_Query_thread(&level), "MPI_Query_thread");
    other_threads_ = level >= MPI_THREAD_SERIALIZED;
    complete(MPI_Comm_idup(communicator, &own_, &request_), "MPI_Comm_idup", time_limit);
    check(MPI_Comm_set_errhandler(own_, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
    check(MPI_Comm_rank(own_, &rank_), "MPI_Comm_rank");
    check(MPI_Comm_size(own_, &size_), "MPI_Comm_size");
  }
  MpiCommunicator(const MpiCommunicator&) = delete;
  MpiCommunicator& operator=(const MpiCommunicator&) = delete;
  ~MpiCommunicator() override {
    int finalized = 0;
    MPI_Finalized(&finalized);
    if (finalized == 0 && !broken()) MPI_Comm_free(&own_);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  bool allows_other_threads() const override { return other_threads_; }
  /// Whether a call has been given up. MPI cannot cancel one, so the process should then call
  /// nothing of MPI but MPI_Abort, and exit.
  bool broken() const { return request_ != MPI_REQUEST_NULL; }

  /// Each element crosses the network once, and the sums run in the order of the ranks. MPI's own
  /// non-blocking reduce-scatter promises neither.
  void reduce_scatter(const Collective& collective) override {
    MPI_Datatype type = describe(collective);
    const int owned = counts_[rank_];
    received_counts_.assign(size_, owned);
    received_counts_[rank_] = counts_[rank_] = 0;
    received_starts_.clear();
    std::size_t total = 0;
    for (const int count : received_counts_) {
      received_starts_.push_back(narrow(total));
      total += count;
    }
    const std::size_t bytes = total * size_of(collective.dtype) + 1;
    if (received_.size() < bytes) received_.resize(bytes);
    complete(
        MPI_Ialltoallv(collective.data, counts_.data(), starts_.data(), type, received_.data(),
                       received_counts_.data(), received_starts_.data(), type, own_, &request_),
        "MPI_Ialltoallv", collective.time_limit);
    if (collective.dtype == DType::f32) return add_received<float>(collective.data, owned);
    add_received<double>(collective.data, owned);
  }

  void all_gather(const Collective& collective) override {
    MPI_Datatype type = describe(collective);
    complete(MPI_Iallgatherv(MPI_IN_PLACE, 0, type, collective.data, counts_.data(), starts_.data(),
                             type, own_, &request_),
             "MPI_Iallgatherv", collective.time_limit);
  }

 private:
  static void check(int status, const char* call) {
    if (status == MPI_SUCCESS) return;
    std::string text(MPI_MAX_ERROR_STRING, ' ');
    int length = 0;
    MPI_Error_string(status, text.data(), &length);
    throw Error(call + (" failed: " + text.substr(0, length)));
  }

  static int narrow(std::size_t count) {
    if (count <= INT_MAX) return static_cast<int>(count);
    throw Error("MPI cannot send " + std::to_string(count) + " elements; split that parameter");
  }

  MPI_Datatype describe(const Collective& collective) {
    if (broken()) throw Error("MpiCommunicator: an earlier call was given up");
    starts_.clear();
    counts_.clear();
    for (int rank = 0; rank < size_; ++rank) {
      starts_.push_back(narrow(collective.offsets[rank]));
      counts_.push_back(narrow(collective.offsets[rank + 1]) - starts_.back());
    }
    if (collective.dtype == DType::u8) return MPI_BYTE;
    return collective.dtype == DType::f32 ? MPI_FLOAT : MPI_DOUBLE;
  }

  /// MPI moves data only while it is asked, so this sleeps only once the wait looks long.
  void complete(int status, const char* call, double time_limit) {
    check(status, call);
    const auto start = std::chrono::steady_clock::now();
    while (true) {
      int done = 0;
      check(MPI_Test(&request_, &done, MPI_STATUS_IGNORE), call);
      if (done != 0) return;
      const std::chrono::duration<double> waited = std::chrono::steady_clock::now() - start;
      if (waited.count() > time_limit) {
        throw Error(call + std::string(" passed the time limit: another rank is dead or stuck; "
                                       "if it is only slow, raise ReplicaOptions::time_limit"));
      }
      if (waited.count() > 0.05) std::this_thread::sleep_for(std::chrono::microseconds(100));
      std::this_thread::yield();
    }
  }

  template <class T>
  void add_received(void* data, int count) const {
    T* sums = static_cast<T*>(data) + starts_[rank_];
    const T* terms = reinterpret_cast<const T*>(received_.data());
    for (int other = 1; other < size_; ++other, terms += count) {
      for (int i = 0; i < count; ++i) sums[i] += terms[i];
    }
  }

  MPI_Comm own_ = MPI_COMM_NULL;
  MPI_Request request_ = MPI_REQUEST_NULL;
  int rank_ = 0, size_ = 1;
  bool other_threads_ = false;
  std::vector<int> counts_, starts_, received_counts_, received_starts_;
  std::vector<std::byte> received_;
};

}  // namespace ebb
