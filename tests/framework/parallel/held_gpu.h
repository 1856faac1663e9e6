// Showing that a replica's host does not wait for its GPU in a step.
#pragma once

#include <dlfcn.h>

#include <future>

#include "devices/memory/device_state.h"
#include "tests/framework/parallel/lesson.h"

namespace ebb::test {

/// Takes two warm steps while the GPU's queue is held up, which it would leave after 20 s.
inline void check_steps_do_not_wait(const Replica& replica, bool full) {
  const Model model(replica.context());
  const Linear first(model.scope("first"), 64, 64), second(model.scope("second"), 64, 64);
  const BatchNorm norm(model.scope("norm"), 64);
  Adam optimizer(model);
  replica.shard(optimizer, {.full = full});
  Graph graph(replica.context());
  const auto train = [&](int steps) {
    for (int step = 0; step < steps; ++step, graph.clear()) {
      optimizer.minimize(mean(square(second(norm(first(randn(graph, {8, 64})))))),
                         {.samples = 1 + replica.rank()});
    }
  };
  train(100);
  const Device& device = replica.context().device();
  device.synchronize();
  replica.sum(0);

  struct Gate {
    std::promise<void> opened;
    bool was_opened = false;
  } gate;
  using Callback = void (*)(void*);
  const Callback wait = [](void* address) {
    auto& own = *static_cast<Gate*>(address);
    own.was_opened =
        own.opened.get_future().wait_for(std::chrono::seconds(20)) == std::future_status::ready;
  };
  const auto launch = reinterpret_cast<int (*)(void*, Callback, void*)>(
      dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchHostFunc"));
  {
    detail::Backend& backend = detail::state_of(device).backend();
    const detail::Backend::Use use(backend);
    REQUIRE(launch(backend.native_stream(), wait, &gate) == 0);
  }
  train(2);
  gate.opened.set_value();
  device.synchronize();
  CHECK(gate.was_opened);
}

}  // namespace ebb::test
