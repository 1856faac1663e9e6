// Timing a step that is run again and again.
#include "timing.h"

#include <algorithm>
#include <chrono>
#include <ctime>

namespace bench {
namespace {

/// The processor time that this process's other threads have used.
double background_milliseconds() {
  timespec all{}, own{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &own);
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &all);
  return 1e3 * static_cast<double>(all.tv_sec - own.tv_sec) +
         1e-6 * static_cast<double>(all.tv_nsec - own.tv_nsec);
}

}  // namespace

double StepTimer::time(int count) const {
  device_.synchronize();
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < count; ++i) step_();
  device_.synchronize();
  const std::chrono::duration<double, std::milli> spent = std::chrono::steady_clock::now() - start;
  return spent.count() / count;
}

double StepTimer::warm_up(double duration) const {
  const bool on_gpu = device_.is_gpu();
  double last = time(3);
  for (double total = 0; total < 5000;) {
    const double before = background_milliseconds();
    double spent = 0;
    for (int steps = 0; spent < 1.5 * duration || (on_gpu && steps < 40 && spent < 12 * duration);
         steps += 2) {
      last = time(2);
      spent += 2 * last;
    }
    if (!on_gpu || background_milliseconds() - before < spent / 20) break;
    total += spent;
  }
  return last;
}

std::array<double, 5> StepTimer::five_runs(double duration) const {
  const int count = std::max(1, static_cast<int>(duration / warm_up(duration)));
  std::array<double, 5> times{};
  for (double& each : times) each = time(count);
  std::ranges::sort(times);
  return times;
}

}  // namespace bench
