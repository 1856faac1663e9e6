// Times two recordings in turn, and keeps the faster.
#include "framework/runtime/faster_replay.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace ebb::detail {
namespace {

class FasterReplay final : public Replay {
 public:
  FasterReplay(std::array<std::unique_ptr<Replay>, 2> both, std::unique_ptr<Stopwatch> stopwatch,
               std::size_t kernels)
      : replays_(std::move(both)),
        stopwatch_(std::move(stopwatch)),
        margin_(std::min(0.1, static_cast<double>(kernels) / 2000)) {}

  void launch() override {
    if (launches_ == trials && stopwatch_) choose();
    if (!stopwatch_) return replays_[0]->launch();
    stopwatch_->stamp();
    replays_.at(launches_++ / turn % 2)->launch();
    stopwatch_->stamp();
  }

 private:
  /// A turn is several launches, since some costs show only when a recording follows itself.
  static constexpr std::size_t turn = 4, trials = 4 * turn;

  void choose() {
    const std::vector<double> ages = std::exchange(stopwatch_, nullptr)->take_ages();
    std::array<double, 2> best{HUGE_VAL, HUGE_VAL};
    for (std::size_t i = 0; 2 * i + 1 < ages.size(); ++i) {
      double& own = best.at(i / turn % 2);
      if (i % turn >= turn / 2) own = std::min(own, ages[2 * i] - ages[2 * i + 1]);
    }
    if (best[0] > (1 - margin_) * best[1]) std::swap(replays_[0], replays_[1]);
    replays_[1].reset();
  }

  std::array<std::unique_ptr<Replay>, 2> replays_;  ///< at first the branched and the straight
  std::unique_ptr<Stopwatch> stopwatch_;            ///< null once the choice is made
  /// The share by which the branched recording must win. A long one is up to a tenth slower when
  /// the device has much work queued, which the trials may not show.
  double margin_;
  std::size_t launches_ = 0;
};

}  // namespace

std::unique_ptr<Replay> faster_of(std::array<std::unique_ptr<Replay>, 2> both,
                                  std::unique_ptr<Stopwatch> stopwatch, std::size_t kernels) {
  return std::make_unique<FasterReplay>(std::move(both), std::move(stopwatch), kernels);
}

}  // namespace ebb::detail
