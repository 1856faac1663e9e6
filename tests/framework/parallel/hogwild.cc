// Forked workers that train one shared model.
#include <unistd.h>

#include <csignal>

#include "tests/framework/parallel/lesson.h"

namespace ebb::test {

TEST_CASE("forked workers train one shared model, each with its own gradients and random numbers") {
  const Context context({.device = "cpu", .threads = 2});
  const Model model(context, {.shared = true});
  const Parameter w = model.add("w", {3, 50'000}, init::constant(0));
  std::vector<Parameter> notes;
  for (const char* name : {"a", "b", "c"}) notes.push_back(model.add(name, {}, init::constant(0)));
  Graph graph(context);
  // This starts the parent's threads, which a child does not have.
  CHECK(sum(exp(graph.parameter(w))).item() == 150'000);
  const Expr outdated = sum(graph.parameter(w));

  fork_workers(model, 3, [&](int worker) {
    notes[worker].set(Tensor::uniform(context.device(), {}).to_vector());
    SGD optimizer(model, {.learning_rate = 0.1});
    for (int step = 0; step < 100; ++step) {
      graph.clear();
      optimizer.minimize(sum(square(graph.parameter(w) - 2)));
    }
  });
  check_close(numbers(w.value()), Numbers(150'000, 2), 1e-4);
  const Numbers drawn = {notes[0].value().item(), notes[1].value().item(), notes[2].value().item()};
  CHECK((drawn[0] != drawn[1] && drawn[1] != drawn[2] && drawn[0] != drawn[2]));
  CHECK_ERROR(outdated.item(), "has been updated");
}

TEST_CASE("a worker that throws or dies stops the others") {
  const Context context = exact_context("cpu");
  const Model model(context, {.shared = true}), unshared(context);
  model.add("w", {1}, init::constant(0));
  unshared.add("w", {1}, init::constant(0));
  const auto run = [&](const std::function<void()>& mishap) {
    fork_workers(model, 2, [&](int worker) { worker == 1 ? mishap() : void(pause()); });
  };
  CHECK_ERROR(run([] { throw Error("bad sample"); }), "worker 1 failed: bad sample");
  CHECK_ERROR(run([] { raise(SIGKILL); }), "worker 1 was killed by signal 9");
  CHECK_ERROR(run([] { _exit(0); }), "worker 1", "exited early");
  CHECK_ERROR(fork_workers(unshared, 2, {}), ".shared = true");
  CHECK_ERROR(fork_workers(model, 0, {}), "from 1 to");
}

}  // namespace ebb::test
