// Runs a plan in stages, so that an observer can act on the results of each while the next runs.
#include <algorithm>

#include "framework/runtime/executor.h"

namespace ebb::detail {

bool Executor::run_stages(std::span<const Device> devices, RunObserver& observer, bool may_replay) {
  const std::span<const std::size_t> ends = observer.stages(plan_, bases_);
  if (!std::ranges::equal(ends, stage_ends_)) {
    stage_replays_.clear();
    stage_ends_.assign(ends.begin(), ends.end());
  } else if (may_replay && capturable_ && stage_replays_.empty()) {
    try_capture_stages(devices);
  }
  for (std::size_t stage = 0, first = 0; stage < ends.size(); first = ends[stage++]) {
    if (stage_replays_.empty()) {
      launch_range(devices, first, ends[stage]);
    } else if (stage_replays_[stage]) {
      const Backend::Use use(state_of(devices[plan_.launches[0].device]).backend());
      stage_replays_[stage]->launch();
    }
    observer.stage_done(stage);
  }
  return !stage_replays_.empty();
}

void Executor::try_capture_stages(std::span<const Device> devices) {
  Backend& backend = state_of(devices[plan_.launches[0].device]).backend();
  capturable_ = backend.can_capture();
  if (!capturable_) return;
  const Backend::Use use(backend);
  if (!is_settled()) return;
  List<std::unique_ptr<Replay>> replays(stage_ends_.size());
  for (std::size_t stage = 0, first = 0; stage < replays.size(); first = stage_ends_[stage++]) {
    if (first == stage_ends_[stage]) continue;
    replays[stage] = record(devices, first, stage_ends_[stage]);
    capturable_ = replays[stage] != nullptr;
    if (!capturable_) return;
  }
  stage_replays_ = std::move(replays);
}

}  // namespace ebb::detail
