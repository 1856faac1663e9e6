// The module that starts MPI for a program that mpirun has launched.
#include <ebb/mpi.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>

#include "devices/sharding/collectives/modules.h"

namespace ebb::detail {
namespace {

/// MPI can start only once in a process, so it stays until the exit, and this must be global too.
std::atomic<int>& unfinished_worlds() {
  static std::atomic<int> count = 0;
  return count;
}

/// MPI_Finalize waits for all ranks. A process that fails leaves without it, so mpirun ends the
/// job. So does a forked child, which is no rank.
void finalize_at_exit(int status, void* rank_process) {
  if (*static_cast<const pid_t*>(rank_process) != getpid()) return;
  int finalized = 0;
  MPI_Finalized(&finalized);
  if (status == 0 && finalized == 0 && unfinished_worlds() == 0) MPI_Finalize();
}

struct World final : MpiCommunicator {
  explicit World(double time_limit) : MpiCommunicator(MPI_COMM_WORLD, time_limit) {}
  ~World() override {
    if (!broken()) --unfinished_worlds();
  }
};

std::unique_ptr<Communicator> open_world(double time_limit) {
  int started = 0, finalized = 0, level = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&finalized);
  if (finalized != 0) throw Error("replicate: the program has already called MPI_Finalize");
  if (unfinished_worlds() != 0)
    throw Error("replicate: an earlier call is running or has timed out");
  if (started == 0) {
    if (MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level) != MPI_SUCCESS)
      throw Error("replicate: MPI_Init_thread failed");
    static pid_t rank_process = getpid();
    if (on_exit(finalize_at_exit, &rank_process) != 0) throw Error("replicate: on_exit failed");
  }
  ++unfinished_worlds();
  return std::make_unique<World>(time_limit);
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const MpiModule ebb_mpi_module{open_world};

}  // namespace ebb::detail
