// Choosing among implementations of a primitive by timing them, and remembering the choice.
#include "devices/cuda/tuning/tuning.h"

#include <ebb/error.h>
#include <ebb/version.h>
#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "devices/cuda/kernels/kernels.h"

namespace ebb::detail::gpu {
namespace {

constexpr double never = std::numeric_limits<double>::infinity();
/// How much faster a candidate must be to win if it is not preferred.
constexpr double handicap = 1.25;

/// The largest workspace that any kernel wants and the pool can give.
std::span<std::byte> borrow_workspace(const std::vector<std::unique_ptr<Kernel>>& kernels,
                                      const Scratch& scratch) {
  std::vector<std::size_t> sizes;
  sizes.reserve(kernels.size());
  for (const auto& kernel : kernels) sizes.push_back(kernel->workspace_bytes());
  std::sort(sizes.rbegin(), sizes.rend());
  for (const std::size_t bytes : sizes) {
    void* start = bytes > 0 ? scratch(bytes) : nullptr;
    if (start != nullptr) return {static_cast<std::byte*>(start), bytes};
  }
  return {};
}

/// Seconds for one run inside a CUDA graph, where the host's share of a launch does not count.
/// Infinite if the kernel cannot run or be recorded. Needs the stream's lock.
double time_kernel(Stream& stream, Kernel& kernel, void* const* operands, void* workspace) {
  constexpr int runs = 4;
  std::unique_ptr<Replay> replay;
  try {
    kernel.run(operands, workspace);
    replay = stream.capture([&] {
      for (int run = 0; run < runs; ++run) kernel.run(operands, workspace);
    });
  } catch (const Error&) {
    stream.synchronize();  // This throws if the fault is the GPU's, not just this kernel's.
  }
  if (!replay) return never;

  Event start(cudaEventDefault), stop(cudaEventDefault);
  replay->launch();  // It keeps the GPU busy while the timed launch is queued.
  start.record(stream.get());
  replay->launch();
  stop.record(stream.get());
  return stop.seconds_since(start) / runs;
}

}  // namespace

std::string Tuner::name_on_disk(const Key& key) const {
  std::string name =
      fmt::format("Ebb {}.{}, {} on sm_{} with {} processors:", EBB_VERSION_MAJOR,
                  EBB_VERSION_MINOR, subject_, stream_.architecture(), stream_.processors());
  for (const std::int64_t field : key) name += fmt::format(" {}", field);
  return name;
}

std::unique_ptr<Kernel> Tuner::choose(const Key& key, const Scratch& scratch,
                                      const Proposer& propose) {
  Contest contest;
  std::optional<std::size_t> place;
  {
    const Stream::Lock lock(stream_);
    if (const Candidate* known = winners_.find(key)) return known->make();
    if (const auto saved = disk_.find(name_on_disk(key)); saved && saved->size() == 1) {
      place = static_cast<unsigned char>(saved->front());
    }
    contest = propose(place ? *place + 1 : std::numeric_limits<std::size_t>::max());
  }
  if (!place || *place >= contest.candidates.size()) {
    place = judge(contest, scratch);
    if (place) disk_.store(name_on_disk(key), std::string(1, static_cast<char>(*place)));
  }
  const Candidate& winner = contest.candidates[place.value_or(0)];
  const Stream::Lock lock(stream_);
  winners_.insert(key, winner);
  winners_.evict();
  return winner.make();
}

std::optional<std::size_t> Tuner::judge(const Contest& contest, const Scratch& scratch) {
  if (contest.candidates.size() == 1 || !scratch) return {};
  std::vector<void*> operands;
  for (const std::int64_t count : contest.operand_counts) {
    operands.push_back(scratch(count * size_of(contest.dtype)));
    if (operands.back() == nullptr) return {};
  }
  std::vector<std::unique_ptr<Kernel>> kernels;
  kernels.reserve(contest.candidates.size());
  for (const Candidate& candidate : contest.candidates) kernels.push_back(candidate.make());
  const std::span workspace = borrow_workspace(kernels, scratch);

  const Stream::Lock lock(stream_);
  for (std::size_t index = 0; index < operands.size(); ++index) {
    fill_noise(stream_, contest.dtype, contest.operand_counts[index], operands[index]);
  }
  std::optional<std::size_t> winner;
  double best = never;
  for (std::size_t index = 0; index < kernels.size(); ++index) {
    if (kernels[index]->workspace_bytes() > workspace.size()) continue;
    const double score = time_kernel(stream_, *kernels[index], operands.data(), workspace.data()) *
                         (contest.candidates[index].preferred ? 1 : handicap);
    if (score < best) {
      best = score;
      winner = index;
    }
  }
  return winner;
}

}  // namespace ebb::detail::gpu
