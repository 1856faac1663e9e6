// Hogwild: forked processes that train one shared model with no lock.
#include <ebb/parallel.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <system_error>
#include <thread>

#include "devices/base/fail.h"
#include "framework/model/model_state.h"

namespace ebb {
namespace detail {
namespace {

/// What a worker leaves in shared memory. Its exit status would be lost if the program ignored
/// SIGCHLD, and would look well if the worker called exit(0) early.
struct WorkerReport {
  bool finished;
  std::array<char, 1023> failure;
};

[[noreturn]] void be_worker(const std::function<void()>& work, pid_t parent, WorkerReport& report) {
  const auto note = [&](std::string_view what) {
    what.copy(report.failure.data(), report.failure.size() - 1);
  };
  try {
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) fail("it lost its parent");
    work();
    report.finished = true;
  } catch (const std::exception& error) {
    note(error.what());
  } catch (...) {
    note("it threw something that is not a std::exception");
  }
  std::fflush(nullptr);
  // The rest of the program, with its destructors, is the parent's.
  _exit(report.finished ? 0 : 1);
}

/// The child processes. Its destructor stops those that still run.
class Workers {
 public:
  explicit Workers(std::size_t count) : memory_(Block::shared(count * sizeof(WorkerReport))) {
    running_.reserve(count);
  }
  ~Workers() {
    for (const pid_t id : running_) {
      if (id == 0) continue;
      kill(id, SIGKILL);
      while (waitpid(id, nullptr, 0) < 0 && errno == EINTR) {
      }
    }
  }

  void start(const std::function<void()>& work) {
    // Otherwise each child would write the buffered output again.
    std::fflush(nullptr);
    const pid_t parent = getpid(), id = fork();
    if (id < 0) fail("fork_workers: fork failed: {}", std::generic_category().message(errno));
    if (id == 0) be_worker(work, parent, report(running_.size()));
    running_.push_back(id);
  }

  /// Polls each in turn, since waiting for any child would take the host program's too.
  void wait() {
    for (std::size_t left = running_.size(); left > 0;) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
      for (std::size_t worker = 0; worker < running_.size(); ++worker) {
        int status = 0;
        if (running_[worker] == 0 || waitpid(running_[worker], &status, WNOHANG) == 0) continue;
        running_[worker] = 0;
        --left;
        check(worker, status);
      }
    }
  }

 private:
  WorkerReport& report(std::size_t worker) const {
    return reinterpret_cast<WorkerReport*>(memory_.data())[worker];
  }

  void check(std::size_t worker, int status) const {
    if (report(worker).finished) return;
    if (WIFSIGNALED(status))
      fail("fork_workers: worker {} was killed by signal {}", worker, WTERMSIG(status));
    const char* failure = report(worker).failure.data();
    fail("fork_workers: worker {} failed: {}", worker, *failure ? failure : "it exited early");
  }

  Block memory_;
  std::vector<pid_t> running_;  ///< 0 once ended
};

}  // namespace
}  // namespace detail

void fork_workers(const Model& model, Integer workers, const std::function<void(int)>& body) {
  using namespace detail;
  constexpr int most = 4096;
  if (workers < 1 || workers > most) {
    fail("fork_workers: give from 1 to {} workers, not {}", most, std::int64_t{workers});
  }
  ModelState& state = state_of(model);
  if (state.parameters().empty() || !state.parameters()[0].shared) {
    fail("fork_workers: create the model with {{.shared = true}}, and add its parameters first");
  }
  std::vector<Device> devices = state.context().devices();
  for (const Device& device : devices) {
    if (!device.is_gpu()) continue;
    fail("fork_workers: a forked process cannot use {}; give the context device = \"cpu\"",
         device.name());
  }
  state.begin_update();
  for (ParameterState& parameter : state.parameters()) state.updated(parameter);

  Workers processes(workers);
  for (int worker = 0; worker < workers; ++worker) {
    const RandomStream stream = state_of(devices[0]).next_random_stream();
    processes.start([&] {
      for (const Device& device : devices) {
        state_of(device).backend().work_alone();
        device.reseed(stream.seed + (stream.sequence + 1) * 0xD1B54A32D192ED03);
      }
      body(worker);
    });
  }
  processes.wait();
}

}  // namespace ebb
