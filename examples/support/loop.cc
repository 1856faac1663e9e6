// The training loop of the examples.
#include "loop.h"

#include <ebb/error.h>
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <numeric>
#include <random>

#include "interruption.h"
#include "progress.h"

namespace example {

Loop::Loop(const Setup& setup)
    : Checkpoint(setup.model), setup_(setup), seed_(setup.flags.context.seed) {
  add("step", step_);
  add("epoch_steps", epoch_steps_);
  add("seed", seed_);
}

bool Loop::anywhere(bool holds) const {
  return setup_.replica ? setup_.replica->sum(holds ? 1 : 0) > 0 : holds;
}

void Loop::resume() {
  const std::string& path = setup_.flags.checkpoint;
  if (!anywhere(std::filesystem::exists(path))) return;
  const std::size_t epoch_steps = epoch_steps_;
  ebb::load(path, *this);
  if (seed_ != setup_.flags.context.seed) {
    throw ebb::Error(fmt::format("{} is of a run with --seed {}; give that again", path, seed_));
  }
  if (epoch_steps_ != epoch_steps) {
    throw ebb::Error(fmt::format("{} is of a run with {} steps in an epoch, not {}", path,
                                 epoch_steps_, epoch_steps));
  }
  if (setup_.is_first()) fmt::print(stderr, "resuming from {} after step {}\n", path, step_);
}

void Loop::run_steps(std::size_t steps, const std::function<void(std::size_t)>& step) {
  const std::string& path = setup_.flags.checkpoint;
  if (path.empty()) {
    while (step_ < steps) step(step_++);
    return;
  }
  resume();
  const InterruptionWatch watch;
  using Clock = std::chrono::steady_clock;
  for (Clock::time_point saved = Clock::now(); step_ < steps;) {
    step(step_++);
    const bool due = step_ == steps || Clock::now() - saved > std::chrono::minutes(1);
    if (!anywhere(due || InterruptionWatch::is_requested())) continue;
    ebb::save(path, *this);
    saved = Clock::now();
    if (!anywhere(InterruptionWatch::is_requested())) continue;
    throw Interrupted(fmt::format("saved {} after step {} of {}; the same command resumes it", path,
                                  step_, steps));
  }
}

void Loop::run_epochs(const Epochs& epochs, const std::function<double(Samples)>& step) {
  epoch_steps_ = (epochs.samples + epochs.batch_size - 1) / epochs.batch_size;
  std::vector<std::size_t> order(epochs.samples);
  std::iota(order.begin(), order.end(), 0);
  std::mt19937_64 random(seed_);
  const int count = setup_.flags.epochs;
  int shuffles = 0;
  std::optional<Progress> progress;
  run_steps(static_cast<std::size_t>(count) * epoch_steps_, [&](std::size_t number) {
    const auto epoch = static_cast<int>(number / epoch_steps_);
    const std::size_t first = number % epoch_steps_ * epochs.batch_size;
    if (shuffles <= epoch && epochs.shows_progress && setup_.is_first())
      progress.emplace(fmt::format("epoch {}/{}", epoch + 1, count), order.size(), first);
    // A resumed run catches up with the shuffles that it has missed.
    for (; shuffles <= epoch; ++shuffles) std::shuffle(order.begin(), order.end(), random);
    done_ = (epoch + static_cast<double>(first) / static_cast<double>(order.size())) / count;
    const Samples batch(&order[first], std::min(epochs.batch_size, order.size() - first));
    const double loss = step(batch);
    if (progress) progress->advance(batch.size(), loss);
    if (first + batch.size() == order.size() && epochs.after_each) epochs.after_each(epoch + 1);
  });
}

void Best::offer(double score) {
  if (std::isnan(score) || score <= score_) return;
  score_ = score;
  for (const ebb::Parameter& parameter : model_.parameters())
    values_[parameter.name()] = parameter.value();
}

void Best::restore() const {
  for (const auto& [name, value] : values_) model_.parameter(name).set(value);
}

void Best::add_to(ebb::Checkpoint& checkpoint, const std::string& name) {
  checkpoint.add(name, values_);
  checkpoint.add(name + ".score", score_);
}

}  // namespace example
