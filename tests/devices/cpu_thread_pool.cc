// The pool that shares a kernel's work among threads, and the floating-point mode they work in.
#include <doctest/doctest.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <latch>
#include <limits>
#include <thread>
#include <vector>

#include "devices/cpu/cpu_backend.h"
#include "devices/cpu/thread_pool.h"

namespace ebb::detail {
namespace {

/// Runs jobs of many sizes, and counts those in which some part did not run exactly once.
int count_faulty_jobs(ThreadPool& pool, int jobs) {
  int faulty = 0;
  for (int job = 0; job < jobs; ++job) {
    std::vector<int> runs(job % 9);
    pool.run(job % 9, [&](int part) { ++runs[part]; });
    faulty += std::count(runs.begin(), runs.end(), 1) == job % 9 ? 0 : 1;
  }
  return faulty;
}

bool flushes_denormals() {
  const volatile float least = std::numeric_limits<float>::min();
  const volatile float half = least / 2;
  return half == 0;
}

#if defined(__SSE2__) || defined(__aarch64__)
constexpr bool can_flush = true;
#else
constexpr bool can_flush = false;
#endif

}  // namespace

TEST_CASE("a pool runs each part exactly once") {
  for (const int threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    CHECK(count_faulty_jobs(pool, 2000) == 0);
  }
}

TEST_CASE("a pool of one thread works on the caller's") {
  ThreadPool pool(1);
  std::vector<std::thread::id> ids(4);
  pool.run(4, [&](int part) { ids[part] = std::this_thread::get_id(); });
  CHECK(std::count(ids.begin(), ids.end(), std::this_thread::get_id()) == 4);
}

TEST_CASE("parts run at the same time, also after the workers have slept") {
  ThreadPool pool(3);
  for (int round = 0; round < 3; ++round) {
    std::latch all_started(3);
    std::atomic<int> finished = 0;
    pool.run(3, [&](int /*part*/) {
      all_started.arrive_and_wait();
      ++finished;
    });
    CHECK(finished == 3);
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

TEST_CASE("several callers share one pool") {
  ThreadPool pool(3);
  std::atomic<int> faulty = 0;
  std::vector<std::thread> callers(4);
  for (auto& caller : callers)
    caller = std::thread([&] { faulty += count_faulty_jobs(pool, 1000); });
  for (auto& caller : callers) caller.join();
  CHECK(faulty == 0);
}

TEST_CASE("a part may start a job of its own") {
  ThreadPool pool(2);
  std::atomic<int> runs = 0;
  pool.run(3, [&](int /*part*/) { pool.run(4, [&](int /*part*/) { ++runs; }); });
  CHECK(runs == 12);
}

TEST_CASE("workers flush denormals" * doctest::skip(!can_flush)) {
  ThreadPool pool(3);
  std::latch all_started(3);
  std::atomic<int> flushing = 0;
  pool.run(3, [&](int /*part*/) {
    all_started.arrive_and_wait();
    flushing += flushes_denormals() ? 1 : 0;
  });
  CHECK(flushing == 2);
}

TEST_CASE("using the CPU flushes denormals, then restores the caller's mode" *
          doctest::skip(!can_flush)) {
  const auto backend = make_cpu_backend({});
  REQUIRE(std::fesetround(FE_TOWARDZERO) == 0);
  {
    const Backend::Use outer(*backend);
    { const Backend::Use inner(*backend); }
    CHECK(flushes_denormals());
  }
  CHECK_FALSE(flushes_denormals());
  CHECK(std::fegetround() == FE_TOWARDZERO);
  std::fesetround(FE_TONEAREST);
}

}  // namespace ebb::detail
