// A warm step on one CPU thread takes no lock, allocates nothing and makes no system call. This is
// a program of its own because it stands between every library and glibc's locks and heap.
#include <dlfcn.h>
#include <doctest/doctest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "tests/framework/embedding/process.h"
#include "tests/framework/embedding/small_task.h"

namespace {

struct Offences {
  long locks = 0, heap_calls = 0;
  long system_call = -1;  ///< the number of the first, which ends the run
  bool is_finished = false;
};

Offences* watched = nullptr;

}  // namespace

// NOLINTBEGIN: these names and signatures are the C library's.
#define COUNT_LOCK(name, Lock)                                                           \
  extern "C" int name(Lock* lock) noexcept {                                             \
    if (watched) ++watched->locks;                                                       \
    static auto* const real = reinterpret_cast<int (*)(Lock*)>(dlsym(RTLD_NEXT, #name)); \
    return real(lock);                                                                   \
  }
COUNT_LOCK(pthread_mutex_lock, pthread_mutex_t)
COUNT_LOCK(pthread_mutex_trylock, pthread_mutex_t)
COUNT_LOCK(pthread_rwlock_rdlock, pthread_rwlock_t)
COUNT_LOCK(pthread_rwlock_wrlock, pthread_rwlock_t)
COUNT_LOCK(pthread_spin_lock, pthread_spinlock_t)

extern "C" {
void* __libc_malloc(std::size_t);
void* __libc_calloc(std::size_t, std::size_t);
void* __libc_realloc(void*, std::size_t);
void* __libc_memalign(std::size_t, std::size_t);
void __libc_free(void*);

static void* counted(void* memory) {
  if (watched && memory) ++watched->heap_calls;
  return memory;
}
void* malloc(std::size_t bytes) noexcept { return counted(__libc_malloc(bytes)); }
void* calloc(std::size_t n, std::size_t bytes) noexcept { return counted(__libc_calloc(n, bytes)); }
void* realloc(void* old, std::size_t bytes) noexcept { return counted(__libc_realloc(old, bytes)); }
void* aligned_alloc(std::size_t to, std::size_t bytes) noexcept {
  return counted(__libc_memalign(to, bytes));
}
int posix_memalign(void** memory, std::size_t to, std::size_t bytes) noexcept {
  return (*memory = aligned_alloc(to, bytes)) ? 0 : ENOMEM;
}
void free(void* memory) noexcept { __libc_free(counted(memory)); }
}
// NOLINTEND

namespace ebb::test {
namespace {

/// From now on, any system call but an exit is noted and ends the process.
bool forbid_system_calls() {
  struct sigaction action {};
  action.sa_flags = SA_SIGINFO;
  action.sa_sigaction = [](int, siginfo_t* call, void*) {
    watched->system_call = call->si_syscall;
    _exit(0);
  };
  std::array<sock_filter, 4> rules{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
  }};
  const sock_fprog filter{rules.size(), rules.data()};
  return sigaction(SIGSYS, &action, nullptr) == 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
}

/// Warms up with three steps, and watches twenty more in a child process.
Offences watch(const std::function<void(int step)>& step) {
  for (int i = 0; i < 3; ++i) step(i);
  void* page =
      mmap(nullptr, sizeof(Offences), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  REQUIRE(page != MAP_FAILED);
  auto* shared = new (page) Offences;
  const pid_t child = fork();
  if (child == 0) {
    watched = shared;
    if (!is_emulated() && !forbid_system_calls()) _exit(1);
    for (int i = 3; i < 23; ++i) step(i);
    shared->is_finished = true;
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  const Offences offences = *shared;
  munmap(page, sizeof(Offences));
  REQUIRE(status == 0);
  return offences;
}

void check_real_time(const std::function<void(int step)>& step) {
  const Offences offences = watch(step);
  CHECK(offences.locks == 0);
  CHECK(offences.heap_calls == 0);
  CHECK(offences.system_call == -1);
  CHECK(offences.is_finished);
}

/// For training, and then for serving while new weights are published.
void check_network(const Context& context, const Model& model,
                   const std::function<Expr(Graph&, int step)>& network) {
  AdamW optimizer(model);
  Graph graph(context);
  const auto train = [&](int step) {
    const Expr loss = mean(square(network(graph, step)));
    optimizer.set_learning_rate(1e-3 / (1 + step));
    optimizer.minimize(loss, {.refuse_non_finite = true, .clip_norm = 1});
    if (!std::isfinite(loss.item())) _exit(2);
    graph.clear();
  };
  SUBCASE("training") { check_real_time(train); }
  SUBCASE("serving") {
    const Publisher publisher(model);
    Graph server(context);
    server.follow(publisher);
    server.set_training(false);
    std::vector<float> output(network(server, 0).shape().size());
    std::vector<double> converted(output.size());
    for (int i = 0; i < 2; ++i) publisher.publish();  // The third copy is new to the server.
    server.clear();
    check_real_time([&](int step) {
      network(server, step).evaluate_into(output);
      if (step > 2) publisher.publish();
      if (step > 2 && step % 2 == 0) publisher.publish();
      server.clear();
      network(server, step).evaluate_into(converted);
      server.clear();
    });
  }
}

const ContextOptions one_thread{.device = "cpu", .threads = 1};

}  // namespace

TEST_CASE("the watch notices a lock, an allocation and a system call inside the library" *
          doctest::skip(is_emulated())) {
  const Context context(one_thread);
  const Tensor first = Tensor::zeros(context.device(), {1});
  const Offences tensors = watch([&](int) { Tensor::zeros(context.device(), {1}); });
  CHECK(tensors.locks >= 20);
  CHECK(tensors.heap_calls >= 20);
  CHECK(watch([](int) { getppid(); }).system_call == SYS_getppid);
}

TEST_CASE("a perceptron on wrapped memory is real-time, with the host's allocator and log too") {
  ContextOptions options = one_thread;
  SUBCASE("own memory") {}
  SUBCASE("the host's") {
    options.cpu_allocator = {[](std::size_t bytes) { return std::aligned_alloc(256, bytes); },
                             [](void* data, std::size_t) { std::free(data); }};
    options.log = [](LogLevel, std::string_view) { getppid(); };
    options.memory_limit = "100";
  }
  const Context context(options);
  const Model model(context);
  const Linear hidden(model.scope("hidden"), 300, 256), output(model.scope("output"), 256, 10);
  const std::vector<float> rows = waves(std::size_t{40} * 300);
  check_network(context, model, [&](Graph& graph, int step) {
    const auto batch = std::span(rows).subspan(std::size_t{300} * step, std::size_t{8} * 300);
    return softmax(output(gelu(hidden(graph.wrap({8, 300}, batch)))));
  });
}

TEST_CASE("a convolutional network with batch norm and dropout is real-time") {
  const Context context(one_thread);
  const Model model(context);
  const Conv2d first(model.scope("first"), 1, 16, 3), second(model.scope("second"), 16, 16, 3);
  const BatchNorm norm(model.scope("norm"), 16);
  const std::vector<float> images = waves(std::size_t{4} * 14 * 14);
  check_network(context, model, [&](Graph& graph, int) {
    const Expr x = graph.input({4, 1, 14, 14}, images);
    return dropout(flatten(second(max_pool2d(relu(norm(first(x))))), 1), 0.2);
  });
}

TEST_CASE("a recurrence of cells over embeddings is real-time") {
  const Context context(one_thread);
  const Model model(context);
  const Embedding words(model.scope("words"), 50, 32);
  const Linear layer(model.scope("layer"), 32, 32);
  const auto advance = cell([&](const Expr& h, const Expr& x) { return tanh(layer(h) + x); });
  std::vector<Expr> ends(4);
  check_network(context, model, [&](Graph& graph, int step) {
    for (int sample = 0; sample < 4; ++sample) {
      Expr h = graph.zeros({32});
      for (int t = 0; t < 5 + sample; ++t) h = advance(h, words(graph, (7 * step + t) % 50));
      ends[sample] = h;
    }
    return stack(ends);
  });
}

TEST_CASE("a transformer block is real-time") {
  const Context context(one_thread);
  const Model model(context);
  const TransformerBlock block(model.scope("block"), 32, 4, {.causal = true});
  const std::vector<float> x = waves(std::size_t{2} * 8 * 32);
  check_network(context, model, [&](Graph& graph, int) {
    return block(graph.wrap({2, 8, 32}, x));
  });
}

TEST_CASE("an LSTM is real-time") {
  const Context context(one_thread);
  const Model model(context);
  const LSTM layer(model, 8, 16, {.layers = 2});
  const std::vector<float> x = waves(8);
  check_network(context, model, [&](Graph& graph, int) {
    RecurrentState state;
    for (int t = 0; t < 5; ++t) state = layer.step(graph.wrap({8}, x), state);
    return state.output();
  });
}

}  // namespace ebb::test
