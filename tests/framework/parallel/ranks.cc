// Replicas that are processes. ranks.sh starts this program under mpirun, once for each suite.
#include <ebb/mpi.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <numeric>
#include <thread>

#include "devices/context/host.h"
#include "framework/replicas/replica_state.h"
#include "tests/framework/parallel/held_gpu.h"
#include "tests/framework/parallel/resuming.h"

namespace ebb::test {
namespace {

ContextOptions rank_devices() {
  const char* device = std::getenv("EBB_RANK_DEVICE");
  return {.device = device ? device : "cpu", .threads = 1, .tf32 = false, .deterministic = true};
}

void check_against_one_device(const Replica& replica, const OptimizerCase& rule, DType dtype) {
  INFO(rule.name);
  const StepOptions options{.clip_norm = 2};
  for (const bool full : {false, true}) {
    replica.context().device().reseed(0);
    check_close(replica_values(replica, rule, 50, options, dtype, full),
                lone_values("cpu", rule, 50, options, dtype), dtype == DType::f64 ? 1e-9 : 2e-5);
  }
}

/// The second rank calls `mishap` between two steps.
void train_with(const std::function<void()>& mishap, double time_limit) {
  replicate(rank_devices(), {.time_limit = time_limit}, [&](const Replica& replica) {
    Lesson lesson(replica.context());
    Adam optimizer(lesson.model);
    replica.shard(optimizer);
    lesson.train(optimizer, 0, 3, replica.rank(), replica.size());
    if (replica.rank() == 1) mishap();
    lesson.train(optimizer, 3, 6, replica.rank(), replica.size());
  });
}

}  // namespace

TEST_CASE("ranks equal one device after 50 steps" * doctest::test_suite("world")) {
  replicate(rank_devices(), {.bucket_bytes = 1000}, [](const Replica& replica) {
    REQUIRE(replica.size() > 1);
    if (std::getenv("NCCL_HOSTID")) CHECK(replica.transport() == "NCCL");
    check_against_one_device(replica, every_optimizer()[3], DType::f64);
    check_against_one_device(replica, every_optimizer()[1], DType::f32);
  });
}

TEST_CASE("unbound ranks of one host share out its cores" * doctest::test_suite("world")) {
  replicate({.device = "cpu"}, [](const Replica& replica) {
    CHECK(detail::state_of(replica.context().device()).backend().threads() ==
          std::max(1, detail::usable_cores() / replica.size()));
  });
}

TEST_CASE("ranks save one checkpoint and resume from it" * doctest::test_suite("world")) {
  replicate(rank_devices(), {.bucket_bytes = 1000}, [](const Replica& replica) {
    const double first = replica.sum(replica.rank() == 0 ? ::getpid() : 0);
    const std::string path =
        std::filesystem::temp_directory_path() / fmt::format("ebb-test-ranks-{}", first);
    replica.context().device().reseed(0);
    const Numbers unbroken = train_stretch(replica, {"", path, 6, true}).values;
    replica.context().device().reseed(0);
    train_stretch(replica, {"", path, 4, true});
    check_close(train_stretch(replica, {path, path, 6, true}).values, unbroken);
    replica.context().device().reseed(0);
    train_stretch(replica, {"", path, 4, true, false, 40, true});
    check_close(train_stretch(replica, {path, path, 6, true, false, 40, true}).values, unbroken,
                1e-9);
    if (replica.rank() == 0) std::filesystem::remove(path);
  });
}

TEST_CASE("the host does not wait for NCCL in a step" * doctest::test_suite("world") *
          doctest::skip(std::getenv("NCCL_HOSTID") == nullptr)) {
  replicate(rank_devices(), {.bucket_bytes = 1000}, [](const Replica& replica) {
    for (const bool full : {false, true}) check_steps_do_not_wait(replica, full);
  });
}

TEST_CASE("a rank sees its own shard of a bucket" * doctest::test_suite("world")) {
  replicate(rank_devices(), [](const Replica& replica) {
    const Model model(replica.context());
    std::vector<float> counting(192);
    std::iota(counting.begin(), counting.end(), 0);
    model.add("w", {192}, init::constant(0)).set(counting);
    SGD optimizer(model);
    replica.shard(optimizer, {.full = true});
    const std::size_t each = 192 / replica.size();
    replica.for_each_bucket(optimizer, [&](const ShardedBucket<float>& bucket) {
      CHECK(bucket.first == replica.rank() * each);
      CHECK(std::ranges::equal(bucket.values.host(),
                               std::span(counting).subspan(bucket.first, each)));
    });
  });
}

TEST_CASE("every rank hears of one that throws, or whose model differs" *
          doctest::test_suite("world")) {
  CHECK_ERROR(train_with([] { throw Error("bad sample"); }, 600), "bad sample");
  const auto body = [](const Replica& replica) {
    const Model model(replica.context());
    model.add("w", {replica.rank() + 1}, init::constant(0));
    SGD optimizer(model);
    replica.shard(optimizer);
  };
  CHECK_ERROR(replicate(rank_devices(), body), "\"w\", f32 [1] where replica 1 has", "[2]");
}

TEST_CASE("a host program passes a communicator of its own" * doctest::test_suite("host")) {
  REQUIRE(MPI_Init(nullptr, nullptr) == MPI_SUCCESS);
  int rank = 0;
  MPI_Comm half = MPI_COMM_NULL;
  REQUIRE(MPI_Comm_rank(MPI_COMM_WORLD, &rank) == MPI_SUCCESS);
  REQUIRE(MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &half) == MPI_SUCCESS);
  MpiCommunicator communicator(half);
  replicate(rank_devices(), {.communicator = &communicator}, [&](const Replica& replica) {
    CHECK(replica.sum(rank) == (rank == 1 ? 1 : 2));
    check_against_one_device(replica, every_optimizer()[2], DType::f64);
  });
  CHECK(MPI_Comm_free(&half) == MPI_SUCCESS);
  CHECK(MPI_Finalize() == MPI_SUCCESS);
}

// The rest never pass: ranks.sh checks how the job ends.
TEST_CASE("a rank leaves out a collective that another has queued" *
          doctest::test_suite("abandoned")) {
  replicate(rank_devices(), {.time_limit = 8}, [](const Replica& replica) {
    detail::ReplicaState& state = detail::state_of(replica);
    Buffer<float> array(state.device(), 2048);
    const auto reduce = [&] {
      state.reduce_scatter(array.data(), DType::f32, std::vector<std::size_t>{0, 1024, 2048}, {});
    };
    reduce();
    if (replica.rank() == 1) std::this_thread::sleep_for(std::chrono::hours(1));
    reduce();
    try {
      array.to_vector();
    } catch (const Error& error) {
      MESSAGE(std::string(error.what()));
      throw;
    }
  });
}

TEST_CASE("a rank is killed" * doctest::test_suite("killed")) {
  train_with([] { raise(SIGKILL); }, 600);
}

TEST_CASE("a rank stalls" * doctest::test_suite("stalled")) {
  train_with([] { std::this_thread::sleep_for(std::chrono::hours(1)); }, 2);
}

}  // namespace ebb::test
