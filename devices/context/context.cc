// Surveying the machine and opening a context's devices.
#include <ebb/context.h>
#include <ebb/machine.h>

#include <algorithm>

#include "devices/base/blocked_signals.h"
#include "devices/base/fail.h"
#include "devices/base/log.h"
#include "devices/base/text.h"
#include "devices/context/device_choice.h"
#include "devices/context/host.h"
#include "devices/cpu/cpu_backend.h"
#include "devices/cuda/module.h"
#include "devices/cuda/runtime/requirements.h"
#include "devices/memory/device_state.h"

namespace ebb {
namespace {

using namespace detail;

constexpr int max_threads = 8192;

/// Fills in everything but the CPU. Null if there is no driver or no CUDA back end.
const CudaModule* survey_gpus(Machine& machine) {
  const BlockedSignals blocked;  // The driver starts threads.
  if (!gpu::start_driver(machine)) return nullptr;
  const CudaModule* module = load_cuda_module(machine.gpu_problem);
  if (module != nullptr) module->survey(machine);
  return module;
}

}  // namespace

Machine survey_machine() {
  Machine machine;
  survey_gpus(machine);
  machine.cpu = survey_cpu();
  return machine;
}

Context::Context(const ContextOptions& options) try {
  const DeviceRequest request = parse_device_request(options.device);
  const PoolSizes start = parse_pool_sizes(options.memory);
  const PoolLimits limits = parse_pool_limits(options.memory_limit);
  if (options.threads < 0 || options.threads > max_threads) {
    fail("threads = {}: give a number from 1 to {}, or 0 for one on each core", options.threads,
         max_threads);
  }
  const int cpus = std::max(1, static_cast<int>(std::ranges::count(request.ids, cpu_id)));
  const BackendOptions backend_options{
      .threads = options.threads > 0 ? options.threads : std::max(1, usable_cores() / cpus),
      .tf32 = options.tf32,
      .deterministic = options.deterministic,
      .may_start_threads = options.threads != 1,
      .stream = options.cuda_stream,
      .log = options.log};
  for (const Allocator* allocator : {&options.cpu_allocator, &options.gpu_allocator}) {
    if (!allocator->allocate == !allocator->deallocate) continue;
    fail("{}_allocator: give both allocate and deallocate, or neither",
         allocator == &options.cpu_allocator ? "cpu" : "gpu");
  }

  Machine machine;
  const CudaModule* cuda = request.is_cpu_only() ? nullptr : survey_gpus(machine);
  OpenedDevices opened = open_devices(request, machine, [&](int gpu) {
    const BlockedSignals blocked;
    return cuda->open(gpu, backend_options);
  });
  reason_ = std::move(opened.choice.reason);
  tell(options.log, LogLevel::info, "{}", reason_);

  const auto make = [&](int id, std::unique_ptr<Backend> backend, const PoolSizes& sizes) {
    if (id == cpu_id) backend = make_cpu_backend(backend_options);
    return detail::PrivateAccess::make<Device>(std::make_shared<DeviceState>(
        request.name(devices_.size(), id), std::move(backend), options.seed, sizes, limits,
        devices_.size(), id == cpu_id ? options.cpu_allocator : options.gpu_allocator,
        options.log));
  };
  bool has_cpu = false;
  for (std::size_t i = 0; i < opened.backends.size(); ++i) {
    has_cpu |= opened.choice.ids[i] == cpu_id;
    devices_.push_back(make(opened.choice.ids[i], std::move(opened.backends[i]), start));
  }
  if (!has_cpu) host_.push_back(make(cpu_id, nullptr, {}));
} catch (const std::bad_alloc&) {
  throw OutOfMemory("Context");
}

const Device& Context::device(std::string_view name) const {
  std::string wanted = lower_case(name), names;
  std::erase_if(wanted, [](char letter) { return letter == ' '; });
  for (const std::vector<Device>* group : {&devices_, &host_}) {
    for (const Device& device : *group) {
      if (device.name() == wanted || wanted == (device.is_gpu() ? "gpu" : "cpu")) return device;
      names += (names.empty() ? "" : ", ") + device.name();
    }
  }
  fail("the context has no device \"{}\", only {}; choose devices with ContextOptions::device",
       name, names);
}

}  // namespace ebb
