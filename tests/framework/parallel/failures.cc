// Replicas that throw, stall or disagree: each gives an error, and none hangs.
#include <future>

#include "tests/framework/parallel/lesson.h"

namespace ebb::test {
namespace {

/// Trains three replicas, with `meddle` called before sharding (step -1) and before each step.
void train_three(const std::function<void(int rank, int step, Lesson&, Optimizer&)>& meddle,
                 const ReplicaOptions& options = {}) {
  replicate(logical("cpu", 3), options, [&](const Replica& replica) {
    Lesson lesson(replica.context());
    Adam optimizer(lesson.model);
    meddle(replica.rank(), -1, lesson, optimizer);
    replica.shard(optimizer);
    for (int step = 0; step < 6; ++step) {
      meddle(replica.rank(), step, lesson, optimizer);
      lesson.train(optimizer, step, step + 1, replica.rank(), 3);
    }
  });
}

}  // namespace

TEST_CASE("what a replica throws stops the others and reaches the caller") {
  for (int when = -1; when < 6; ++when) {
    const auto meddle = [&](int rank, int step, Lesson&, Optimizer&) {
      if (rank == (when + 1) % 3 && step == when) throw std::domain_error("bad sample");
    };
    CHECK_THROWS_WITH_AS(train_three(meddle), "bad sample", std::domain_error);
  }
  const auto body = [](const Replica& replica) {
    if (replica.rank() == 1) throw Error("bad sample");
    CHECK_ERROR(replica.sum(1), "replica 1 failed: bad sample");
    CHECK_ERROR(replica.sum(1), "cannot go on");
  };
  CHECK_ERROR(replicate(logical("cpu", 2), body), "bad sample");
}

TEST_CASE("a throw in the middle of a backward pass stops all replicas") {
  const auto body = [](const Replica& replica) {
    const auto copy = [](const KernelArguments& k) { *k.y.data<float>() = *k.x[0].data<float>(); };
    const auto copy_or_throw = [&](const KernelArguments& k) {
      if (replica.rank() == 1) throw Error("bad gradient");
      copy(k);
    };
    const CustomOp back = kernel_op({.name = "back", .cpu = copy_or_throw});
    const auto rule = [&](const std::vector<Expr>&, const Expr&, const Expr& dy) {
      return std::vector{back(dy)};
    };
    const CustomOp forth = kernel_op({.name = "forth", .cpu = copy, .gradient = rule});
    const Model model(replica.context());
    const Parameter first = model.add("first", {1}, init::constant(1));
    const Parameter last = model.add("last", {1}, init::constant(1));
    SGD optimizer(model);
    replica.shard(optimizer);
    Graph graph(replica.context());
    optimizer.minimize(sum(forth(graph.parameter(first)) * graph.parameter(last)));
    FAIL_CHECK("replica ", replica.rank(), " has finished the step");
  };
  CHECK_ERROR(replicate(logical("cpu", 3), {.bucket_bytes = 1}, body), "bad gradient");
}

TEST_CASE("replicas that differ are told how") {
  CHECK_ERROR(train_three([](int rank, int step, Lesson& lesson, Optimizer&) {
                if (step < 0) lesson.model.add("extra", {rank == 2 ? 5 : 4}, init::constant(0));
              }),
              "replica 0 has the parameter \"extra\", f64 [4] where replica 2 has", "[5]");
  CHECK_ERROR(train_three([](int rank, int step, Lesson& lesson, Optimizer& optimizer) {
                if (step < 0 && rank == 1) optimizer = SGD(lesson.model);
              }),
              "Adam", "replica 1 has the optimizer SGD");
  CHECK_ERROR(train_three([](int rank, int step, Lesson&, Optimizer& optimizer) {
                if (step == 2 && rank == 1) optimizer.set_learning_rate(1);
              }),
              "replicas 0 and 1 differ in their learning rate");
  CHECK_ERROR(train_three([](int rank, int step, Lesson&, Optimizer& optimizer) {
                if (step == 5 && rank == 2) optimizer.step();
              }),
              "replica 0 has returned while replica 2 is stepping");
}

TEST_CASE("a replica that stalls makes the others throw at the time limit") {
  std::promise<void> given_up;
  const auto body = [&](const Replica& replica) {
    if (replica.rank() == 1) return given_up.get_future().wait();
    CHECK_ERROR(replica.sum(1), "waited for replica 1", "time_limit");
    given_up.set_value();
  };
  CHECK_ERROR(replicate(logical("cpu", 2), {.time_limit = 0.5}, body), "time limit");
}

TEST_CASE("a replica that runs out of memory in the middle of a step stops all") {
  ContextOptions options = logical("cpu", 2);
  options.memory_limit = "64,64,1,64";
  const auto body = [](const Replica& replica) {
    const Model model(replica.context());
    const Parameter w = model.add("w", {60'000}, init::constant(1));
    const Buffer<float> ballast(replica.context().device(), replica.rank() * 100'000);
    Adam optimizer(model);
    replica.shard(optimizer);
    Graph graph(replica.context());
    optimizer.minimize(sum(graph.parameter(w)));
  };
  CHECK_ERROR(replicate(options, body), "cpu:1: the parameters pool");
}

TEST_CASE("a replica and its optimizer serve only inside replicate, on its own device") {
  std::optional<Optimizer> kept;
  replicate(logical("cpu", 2), [&](const Replica& replica) {
    const Lesson foreign(exact_context("cpu")), own(replica.context());
    SGD wrong(foreign.model), right(own.model);
    CHECK_ERROR(replica.shard(wrong), "words.weight", "replica.context()");
    replica.shard(right);
    if (replica.rank() == 1) kept = std::move(right);
  });
  CHECK_ERROR(kept.value().step(), "only inside replicate()");
  CHECK_ERROR(replicate({}, {.time_limit = 0}, {}), "time_limit");
}

}  // namespace ebb::test
