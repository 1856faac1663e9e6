// Checkpoints of sharded optimizers.
#include "tests/framework/parallel/resuming.h"

#include "tests/framework/files/file_size_limit.h"
#include "tests/framework/files/scratch_folder.h"

namespace ebb::test {
namespace {

ContextOptions resuming_devices(const std::string& device, int replicas) {
  std::string list;
  for (int i = 0; i < replicas; ++i)
    list += fmt::format("{}{}{}", i > 0 ? "," : "", device == "cpu" ? "cpu:" : "gpu:0.", i);
  return {.device = list, .threads = 1, .tf32 = false, .deterministic = true};
}

/// The last replica's result.
StretchResult stretch_on(const std::string& device, int replicas, const Stretch& stretch) {
  StretchResult result;
  replicate(resuming_devices(device, replicas), {.bucket_bytes = 1000},
            [&](const Replica& replica) {
              StretchResult own = train_stretch(replica, stretch);
              if (replica.rank() == replicas - 1) result = std::move(own);
            });
  return result;
}

}  // namespace

TEST_ON_DEVICES("as many replicas resume bit-identically, with dropout and batch norm") {
  const testing::ScratchFolder folder;
  const std::string half = folder.path("half"), end = folder.path("end");
  const std::string unbroken = stretch_on(device, 3, {"", end, 8, true}).exact;
  stretch_on(device, 3, {"", half, 4, true});
  for (const bool before : {false, true})
    CHECK(stretch_on(device, 3, {half, end, 8, true, before}).exact == unbroken);
}

TEST_ON_DEVICES("a checkpoint of N replicas resumes on M") {
  const testing::ScratchFolder folder;
  const std::string path = folder.path("run");
  const Numbers unbroken = stretch_on(device, 1, {"", path, 8}).values;
  stretch_on(device, 2, {"", path, 2});
  stretch_on(device, 3, {path, path, 4});
  stretch_on(device, 1, {path, path, 6});
  check_close(stretch_on(device, 4, {path, path, 8}).values, unbroken, 1e-9);
}

TEST_ON_DEVICES("a checkpoint moves between full sharding, plain replicas and one device") {
  const testing::ScratchFolder folder;
  const std::string path = folder.path("run");
  const Numbers unbroken = stretch_on(device, 1, {"", path, 12}).values;
  stretch_on(device, 2, {.from = "", .to = path, .until = 2, .full = true});
  stretch_on(device, 3, {.from = path, .to = path, .until = 4, .full = true});
  stretch_on(device, 2, {path, path, 6});
  stretch_on(device, 4, {path, path, 8, false, true, 40, true});
  stretch_on(device, 1, {path, path, 10});
  check_close(stretch_on(device, 4, {.from = path, .to = path, .until = 12, .full = true}).values,
              unbroken, 1e-9);

  const Stretch noisy{.from = "", .to = path, .until = 8, .noisy = true, .full = true};
  const std::string exact = stretch_on(device, 3, noisy).exact;
  stretch_on(device, 3, {"", path, 4, true, false, 40, true});
  CHECK(stretch_on(device, 3, {path, path, 8, true, false, 40, true}).exact == exact);
}

TEST_ON_DEVICES("replicas that are saved between two backward passes keep their gradients") {
  const testing::ScratchFolder folder;
  // The passes add 2 * rank to the gradient of all of w, on all but the first replica, and 3 to
  // that of the table's row `rank`. Gives the parameters after one step of plain descent.
  const auto run = [&](int replicas, bool resumes, bool full) {
    Numbers result;
    replicate(resuming_devices(device, replicas), [&](const Replica& replica) {
      const Model model(replica.context());
      const Parameter w = model.add("w", {100'000}, init::constant(0));
      const Embedding table(model.scope("table"), 4, 1, {.sparse = true});
      table.weight().set({0, 0, 0, 0});
      SGD optimizer(model, {.learning_rate = 1});
      replica.shard(optimizer, {full});
      Checkpoint checkpoint(model);
      checkpoint.add("sgd", optimizer);
      Graph graph(replica.context());
      if (resumes) {
        load(folder.path("run"), checkpoint);
      } else {
        graph.backward(3 * sum(table(graph, replica.rank())));
        if (replica.rank() > 0) graph.backward(2 * replica.rank() * sum(graph.parameter(w)));
        save(folder.path("run"), checkpoint);
      }
      optimizer.step();
      if (replica.rank() > 0) return;
      result = numbers(table.weight().value());
      const Numbers all = numbers(w.value());
      result.insert(result.end(), {std::ranges::min(all), std::ranges::max(all)});
    });
    return result;
  };
  const Numbers expected{-1, -1, -1, 0, -2, -2};
  for (const bool saved_full : {false, true}) {
    check_close(run(3, false, saved_full), expected, 1e-6);
    for (const int replicas : {3, 2, 1}) {
      for (const bool full : {false, true}) check_close(run(replicas, true, full), expected, 1e-6);
    }
  }
}

TEST_ON_DEVICES("shards and the file's chunks may end in different places") {
  const testing::ScratchFolder folder;
  const std::string path = folder.path("run");
  const Numbers saved =
      stretch_on(device, 3, {.from = "", .to = path, .until = 3, .rows = 30'011}).values;
  CHECK((stretch_on(device, 2, {.from = path, .to = path, .rows = 30'011}).values == saved));
}

TEST_CASE("a disk that fills at any point of a save leaves the old checkpoint and no other file") {
  const testing::ScratchFolder folder;
  const std::string path = folder.path("run");
  stretch_on("cpu", 1, {"", path, 1});
  const std::string old = testing::contents_of(path);
  for (const int replicas : {1, 2}) {
    for (const std::size_t room : {std::size_t{100}, old.size() * 3 / 4, old.size() - 1}) {
      const std::string error = error_of([&] {
        const testing::FileSizeLimit limit(room);
        stretch_on("cpu", replicas, {path, path, 2});
      });
      check_mentions(error, {path, "unchanged"});
      CHECK(testing::contents_of(path) == old);
      CHECK(folder.names().size() == 1);
    }
  }
}

TEST_ON_DEVICES("all replicas hear of a failed save and go on, and added ones draw new numbers") {
  const testing::ScratchFolder folder;
  for (const int replicas : {2, 3}) {
    std::vector<double> draws(replicas);
    std::vector<std::string> errors(replicas);
    replicate(resuming_devices(device, replicas), [&](const Replica& replica) {
      const Model model(replica.context());
      const Parameter w = model.add("w", {100}, init::normal());
      Adam optimizer(model);
      replica.shard(optimizer);
      Checkpoint checkpoint(model);
      checkpoint.add("adam", optimizer);
      Graph graph(replica.context());
      optimizer.minimize(sum(graph.parameter(w)));
      errors[replica.rank()] = error_of([&] { save(folder.path("none/run"), checkpoint); });
      if (replicas == 2) save(folder.path("run"), checkpoint);
      load(folder.path("run"), checkpoint);
      draws[replica.rank()] = Tensor::uniform(replica.context().device(), {}).item();
    });
    for (const std::string& error : errors) check_mentions(error, {"does not exist"});
    CHECK(std::set(draws.begin(), draws.end()).size() == draws.size());
  }
}

}  // namespace ebb::test
