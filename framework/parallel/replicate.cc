// Starting replicas as threads or as ranks, and the Replica that each is handed.
#include <ebb/machine.h>

#include <algorithm>
#include <numeric>
#include <thread>

#include "devices/base/blocked_signals.h"
#include "devices/base/fail.h"
#include "devices/base/forks.h"
#include "devices/base/modules.h"
#include "devices/context/device_choice.h"
#include "devices/context/host.h"
#include "devices/memory/device_state.h"
#include "devices/sharding/collectives/modules.h"
#include "framework/replicas/replica_state.h"

namespace ebb {
namespace detail {
namespace {

using ReplicaBody = std::function<void(const Replica&)>;

/// With `in_turn`, the list is one from which each process of a host takes the next device.
std::vector<std::string> replica_devices(const std::string& text, bool in_turn) {
  DeviceRequest request = parse_device_request(text);
  const Machine machine = request.is_cpu_only() ? Machine{} : survey_machine();
  std::vector<int> ids = choose_devices(request, machine).ids;
  if (in_turn && request.kind != DeviceRequest::Kind::listed && ids[0] != cpu_id) {
    // Processes that start at different moments would not agree on which GPUs are freest.
    ids.clear();
    for (int id = 0; id < std::ssize(machine.gpus); ++id) {
      if (machine.gpus[id].problem.empty()) ids.push_back(id);
    }
    if (request.count > 1) ids.resize(request.count);
  }
  std::vector<std::string> names;
  names.reserve(ids.size());
  for (const int id : ids) names.push_back(request.name(names.size(), id));
  return names;
}

Context replica_context(ContextOptions options, const std::string& device, int rank, int cores) {
  options.device = device;
  if (options.threads == 0) options.threads = std::max(cores, 1);
  const Context context(options);
  // A GPU's context has the CPU beside it, as its second device.
  const int ordinals = context.device().is_gpu() ? 2 : 1;
  state_of(context.device("cpu")).set_ordinal(ordinals * (rank + 1) - 1);
  state_of(context.device()).set_ordinal(static_cast<std::uint64_t>(ordinals) * rank);
  context.device("cpu").reseed(options.seed);
  context.device().reseed(options.seed);
  return context;
}

void run_replica(const std::shared_ptr<ReplicaState>& state, const ReplicaBody& body) {
  try {
    state_of(state->device()).is_replica = state->size() > 1;
    state->try_nccl();
    body(detail::PrivateAccess::make<Replica>(state));
    state->leave();
  } catch (const std::exception& error) {
    state->leave(error.what());
    throw;
  } catch (...) {
    state->leave("it threw something that is not a std::exception");
    throw;
  }
}

void replicate_on_threads(const ContextOptions& devices, const ReplicaOptions& options,
                          const ReplicaBody& body) {
  const std::vector<std::string> names = replica_devices(devices.device, false);
  const auto size = static_cast<int>(names.size());
  std::vector<Context> contexts;
  std::vector<Device> all;
  for (int rank = 0; rank < size; ++rank) {
    contexts.push_back(replica_context(devices, names[rank], rank, usable_cores() / size));
    all.push_back(contexts.back().device());
  }
  Team team(size);
  std::vector<std::exception_ptr> errors(size);
  const Origin origin;
  const auto run = [&](int rank) {
    try {
      run_replica(std::make_shared<ReplicaState>(contexts[rank], options, team, rank, all), body);
    } catch (...) {
      errors[rank] = std::current_exception();
      if (!origin.is_inherited()) team.fail_for_all(rank, "it could not start");
    }
    // A child that was forked on another thread than the caller's has nowhere to return to.
    if (rank > 0 && origin.is_inherited())
      std::exit(errors[rank] ? 1 : 0);  // NOLINT(concurrency-mt-unsafe)
  };
  {
    std::vector<std::jthread> threads;
    try {
      const BlockedSignals blocked;
      for (int rank = 1; rank < size; ++rank) threads.emplace_back(run, rank);
    } catch (const std::exception& error) {
      team.fail_for_all(0, fmt::format("cannot start {} threads: {}", size, error.what()));
    }
    run(0);
    if (origin.is_inherited()) {
      abandon(threads);
      std::construct_at(&team, 0);
      if (errors[0]) std::rethrow_exception(errors[0]);
    }
  }
  if (const int first = team.first_to_fail(); first >= 0) std::rethrow_exception(errors[first]);
}

void replicate_as_rank(const ContextOptions& devices, const ReplicaOptions& options,
                       Communicator& communicator, const ReplicaBody& body) {
  if (communicator.rank() < 0 || communicator.rank() >= communicator.size()) {
    fail("replicate: the communicator has rank {} of {}", communicator.rank(), communicator.size());
  }
  const auto [place, cores] = place_on_host(communicator, options.time_limit);
  const std::vector<std::string> names = replica_devices(devices.device, true);
  const Context context =
      replica_context(devices, names[place % names.size()], communicator.rank(), cores);
  run_replica(std::make_shared<ReplicaState>(context, options, communicator), body);
}

}  // namespace
}  // namespace detail

void replicate(const ContextOptions& devices, const ReplicaOptions& options,
               const std::function<void(const Replica&)>& body) {
  using namespace detail;
  if (!(options.time_limit > 0)) {
    fail("replicate: time_limit must be more than 0 seconds, not {}", options.time_limit);
  }
  if (options.communicator) return replicate_as_rank(devices, options, *options.communicator, body);
  if (!secure_getenv("OMPI_COMM_WORLD_SIZE")) return replicate_on_threads(devices, options, body);
  std::string problem;
  const auto* mpi = static_cast<const MpiModule*>(load_module(mpi_module_file, problem));
  if (!mpi) fail("replicate: mpirun started this program, but {}", problem);
  replicate_as_rank(devices, options, *mpi->open_world(options.time_limit), body);
}

void replicate(const ContextOptions& devices, const std::function<void(const Replica&)>& body) {
  replicate(devices, {}, body);
}

int Replica::rank() const { return state_->rank(); }
int Replica::size() const { return state_->size(); }
const Context& Replica::context() const { return state_->context(); }
std::string Replica::transport() const { return state_->transport_name(); }
ReplicaTraffic Replica::traffic() const { return state_->traffic; }

Sampler Replica::sampler(Integer samples, const SamplerOptions& options) const {
  return Sampler(samples, options, rank(), size());
}

double Replica::sum(double value) const {
  const auto all =
      state_->exchange({.kind = detail::Announcement::Kind::sum, .number = value}, [] {});
  return std::accumulate(all.begin(), all.end(), 0.0);
}

}  // namespace ebb
