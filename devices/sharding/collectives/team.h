// The threads of one process that are replicas, and their collectives by plain copies.
#pragma once

#include <condition_variable>
#include <exception>
#include <mutex>
#include <string>
#include <vector>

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
  void fail_for_all(int rank, const std::string& reason);
  /// The rank that gave that reason, or -1.
  int first_to_fail();
  /// For a thread that waits for the others outside a meeting.
  void throw_if_failed();

 private:
  void arrive(int rank, const void* offer, double time_limit);
  void depart();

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
