// What a forked child can do with the objects that it inherits, whatever their threads were doing.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <latch>
#include <thread>

#include "tests/framework/embedding/process.h"
#include "tests/framework/embedding/small_task.h"
#include "tests/framework/expectations.h"

namespace ebb::test {
namespace {

/// As fork(), but a child that hangs is ended.
pid_t fork_with_alarm() {
  // A sanitizer's locks would stay taken in the child, and a thread takes them as it starts.
  while (heap_bytes() == 0 && has_other_running_thread()) std::this_thread::yield();
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) alarm(120);
  return child;
}

bool ends_well(pid_t child) {
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

bool holds_in_child(const std::function<bool()>& claim) {
  const pid_t child = fork_with_alarm();
  if (child != 0) return ends_well(child);
  try {
    _exit(claim() ? 0 : 1);
  } catch (...) {
    _exit(2);
  }
}

bool is_refused_for_forking(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return std::string_view(error.what()).find("forked") != std::string_view::npos;
  }
  return false;
}

/// Large enough for threads to share.
bool multiplies_rightly(const Context& context) {
  Graph graph(context);
  const Expr ones = graph.input({128, 128}, std::vector<float>(128 * 128, 1));
  return sum(matmul(ones, ones)).item() == 128 * 128 * 128;
}

/// Each batch is its one sample's number.
Loader::Maker numbered_batches(const Context& context) {
  return [device = context.device()](std::span<const std::size_t> samples, std::uint64_t) {
    return Loader::Batch{Tensor(device, {}, {static_cast<float>(samples[0])})};
  };
}

Numbers rest_of_epoch(Loader& loader) {
  Numbers samples;
  while (const auto batch = loader.next()) samples.push_back(batch->at(0).item());
  return samples;
}

TEST_CASE("a child and a grandchild compute on threads of their own, or only destroy the context" *
          doctest::skip(is_emulated())) {
  std::optional<Context> context(ContextOptions{.device = "cpu", .threads = 3});
  const auto computes = [&] {
    return multiplies_rightly(*context) && entries_of("/proc/self/task").size() > 1;
  };
  const auto destroys = [&] {
    context.reset();
    return true;
  };
  REQUIRE(computes());
  CHECK(holds_in_child(destroys));
  CHECK(holds_in_child([&] {
    return computes() && holds_in_child([&] { return computes() && destroys(); }) && destroys();
  }));
  CHECK(computes());
}

TEST_CASE("a child computes though other threads were allocating and computing when it was forked" *
          doctest::skip(is_emulated())) {
  const Context context({.device = "cpu", .threads = 2});
  const ShardedVector<float> shared(context.devices(), std::vector<float>{1, 2, 3});
  const auto allocates = [&] {
    return Tensor(context.device(), {}, {7}).item() == 7 && shared.to_vector()[2] == 3;
  };
  const auto repeat = [](const std::function<bool()>& work) {
    return std::jthread([work](const std::stop_token& stop) {
      while (!stop.stop_requested()) work();
    });
  };
  // A sanitizer's own allocator may be locked in the child.
  const bool is_plain = heap_bytes() > 0;
  std::vector<std::jthread> others;
  if (is_plain) {
    others.push_back(repeat(allocates));
    others.push_back(repeat(allocates));
    others.push_back(repeat([&] { return multiplies_rightly(context); }));
  }
  for (int i = 0; i < 30; ++i) {
    REQUIRE(holds_in_child([&] { return allocates() && multiplies_rightly(context); }));
  }
}

TEST_CASE("a child's loader goes on where its parent's was, and makes the batches in hand again" *
          doctest::skip(is_emulated())) {
  const Context context({.device = "cpu", .threads = 1});
  const pid_t parent = getpid();
  std::latch stalled(2), resume(1);
  const Loader::Maker make = numbered_batches(context);
  const auto stall_and_make = [&](std::span<const std::size_t> samples, std::uint64_t seed) {
    if (getpid() == parent && (samples[0] == 2 || samples[0] == 3) && !resume.try_wait()) {
      stalled.count_down();
      resume.wait();
    }
    return make(samples, seed);
  };
  std::optional<Loader> loader(std::in_place, 6, stall_and_make,
                               LoaderOptions{.shuffle = false, .threads = 2});
  CHECK(loader->next());
  stalled.wait();
  const auto destroys = [&] {
    loader.reset();
    return true;
  };
  const auto goes_on = [&] {
    return rest_of_epoch(*loader) == Numbers{1, 2, 3, 4, 5} &&
           rest_of_epoch(*loader) == Numbers{0, 1, 2, 3, 4, 5} && destroys();
  };
  CHECK(holds_in_child(destroys));
  CHECK(holds_in_child(goes_on));
  CHECK(holds_in_child([&] {
    Loader own(3, make, {.shuffle = false, .threads = 2});
    return rest_of_epoch(own) == Numbers{0, 1, 2};
  }));
  resume.count_down();
  CHECK(goes_on());
}

TEST_CASE("a replica's child cannot speak for it, and leaves without waiting for the others") {
  for (const int forker : {0, 1}) {
    pid_t child = -1;
    replicate({.device = "cpu:0..1", .threads = 1}, [&](const Replica& replica) {
      const Model model(replica.context());
      const Parameter p = model.add("p", {}, init::constant(0));
      SGD optimizer(model, {.learning_rate = 1});
      replica.shard(optimizer);
      Graph graph(replica.context());
      const auto step = [&] {
        optimizer.minimize(graph.parameter(p));
        graph.clear();
      };
      step();
      if (replica.rank() == forker && (child = fork_with_alarm()) == 0) {
        if (!is_refused_for_forking(step) || !is_refused_for_forking([&] { replica.sum(1); }))
          _exit(1);
        std::atexit([] { _exit(0); });  // A leak checker would miss the parent's threads.
        return;
      }
      replica.sum(1);  // The other waits here, outside a sanitizer's allocator.
      step();
      if (p.value().item() != -2) throw Error("a step was lost");
    });
    if (child == 0) _exit(0);
    CHECK(ends_well(child));
  }
}

TEST_CASE("a child is refused its parent's GPU, computes on the CPU and exits [gpu]" *
          doctest::skip(!has_gpu())) {
  pid_t child = 0;
  bool as_expected = true;
  {
    const Context context({.device = "gpu"});
    const Model model(context);
    const Linear layer(model, 64, 64);
    Adam optimizer(model);
    Graph graph(context);
    Loader loader(9, numbered_batches(context), {.threads = 2});
    const auto step = [&] {
      graph.clear();
      const Expr loss = mean(tanh(layer(graph.input({64, 64}, waves(64 * 64)))));
      optimizer.minimize(loss);
      loss.item();
    };
    for (int i = 0; i < 50; ++i) step();
    loader.next();
    if ((child = fork_with_alarm()) == 0) {
      as_expected = is_refused_for_forking(step) &&
                    is_refused_for_forking([&] { loader.next(); }) &&
                    is_refused_for_forking([&] { context.device().synchronize(); }) &&
                    is_refused_for_forking([] { Context({.device = "gpu"}); }) &&
                    multiplies_rightly(Context());
    } else {
      CHECK(ends_well(child));
      CHECK_NOTHROW(step());
    }
  }
  if (child == 0) std::exit(as_expected ? 0 : 1);
}

}  // namespace
}  // namespace ebb::test
