// The threads of one process that are replicas, and their collectives by plain copies.
#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <string>
#include <vector>

#include "devices/base/fail.h"
#include "devices/sharding/collectives/transport.h"

namespace ebb::detail {

class Team {
 public:
  explicit Team(int size) : offers_(size) {}

  /// Waits until every rank has come, calls work(offers) with all their offers by rank, and waits
  /// until every rank is done with them. So none reads memory that a failed one has freed.
  template <class Work>
  void meet(int rank, const void* offer, double time_limit, const Work& work) {
    arrive(rank, offer, time_limit);
    try {
      work(std::span<const void* const>(offers_));
    } catch (const std::exception& error) {
      fail_for_all(rank, error.what());
      depart();
      throw;
    }
    depart();
  }

  /// Makes every meeting that is not yet complete throw. The first reason stays.
  void fail_for_all(int rank, const std::string& reason) {
    const std::lock_guard lock(mutex_);
    if (!failure_.empty()) return;
    failure_ = fmt::format("replica {} failed: {}", rank, reason);
    first_to_fail_ = rank;
    changed_.notify_all();
  }

  /// The rank that gave that reason, or -1.
  int first_to_fail() {
    const std::lock_guard lock(mutex_);
    return first_to_fail_;
  }

  /// For a thread that waits for the others outside a meeting.
  void throw_if_failed() {
    const std::lock_guard lock(mutex_);
    if (!failure_.empty()) throw Error(failure_);
  }

 private:
  void arrive(int rank, const void* offer, double time_limit) {
    std::unique_lock lock(mutex_);
    if (!failure_.empty()) throw Error(failure_);
    offers_[rank] = offer;
    if (++arrived_ == offers_.size()) return changed_.notify_all();
    constexpr double years = 1e8;  // any longer could overflow the clock
    changed_.wait_for(lock, std::chrono::duration<double>(std::min(time_limit, years)),
                      [&] { return arrived_ == offers_.size() || !failure_.empty(); });
    if (arrived_ == offers_.size()) return;
    if (failure_.empty()) {
      failure_ = fmt::format(
          "replica {} has waited for replica {} past the time limit of {} s; if that one is only "
          "slow, raise ReplicaOptions::time_limit",
          rank, std::ranges::find(offers_, nullptr) - offers_.begin(), time_limit);
      first_to_fail_ = rank;
      changed_.notify_all();
    }
    throw Error(failure_);
  }

  /// Waits for all ranks to finish. It needs no time limit, since all have arrived and only copy.
  void depart() {
    std::unique_lock lock(mutex_);
    if (++departed_ < offers_.size()) {
      return changed_.wait(lock, [this, meeting = meetings_] { return meetings_ != meeting; });
    }
    std::ranges::fill(offers_, nullptr);
    arrived_ = departed_ = 0;
    ++meetings_;
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<const void*> offers_;  ///< null for a rank that has not come
  std::size_t arrived_ = 0, departed_ = 0;
  std::uint64_t meetings_ = 0;
  std::string failure_;
  int first_to_fail_ = -1;
};

std::unique_ptr<Transport> make_team_transport(Team& team, int rank, const Device& device);

}  // namespace ebb::detail
