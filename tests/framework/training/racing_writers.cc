// Loading a file while something else writes to it.
#include <fcntl.h>

#include <thread>

#include "framework/checkpoints/loading.h"
#include "framework/files/descriptor.h"
#include "framework/files/read_lease.h"
#include "tests/framework/files/scratch_folder.h"
#include "tests/framework/training/checks.h"

namespace ebb::test {
namespace {

using testing::contents_of;
using testing::ScratchFolder;

enum class Rewrite : std::uint8_t { rename, truncate, overwrite };

/// From the end back, so that it meets a reader who starts at the front.
void rewrite(const std::string& path, const std::string& contents, Rewrite how) {
  const std::string target = how == Rewrite::rename ? path + ".new" : path;
  const int flags = O_WRONLY | O_CREAT | (how == Rewrite::truncate ? O_TRUNC : 0);
  const detail::Descriptor file(::open(target.c_str(), flags, 0600));
  for (std::size_t end = contents.size(); end > 0;) {
    const std::size_t bytes = std::min(end, contents.size() / 16);
    end -= bytes;
    if (::pwrite(file.get(), &contents[end], bytes, static_cast<off_t>(end)) < 0) std::abort();
  }
  if (how == Rewrite::rename) std::filesystem::rename(target, path);
}

/// Parameters that all hold one number, and a counter that holds it too.
struct UniformRun {
  explicit UniformRun(std::int64_t elements) {
    for (const char* name : {"a", "b", "c", "d"}) model.add(name, {elements}, init::constant(0));
    checkpoint.add("counter", counter);
  }

  void fill(int number) {
    for (const Parameter& each : model.parameters()) each.initialize(init::constant(number));
    counter = number;
  }
  /// A checkpoint, or else the tensors alone, which gives a file with no checksum.
  std::string file(int number, bool as_checkpoint, const std::string& path) {
    fill(number);
    TensorMap tensors;
    for (const Parameter& each : model.parameters()) tensors[each.name()] = each.value();
    as_checkpoint ? save(path, checkpoint) : write_tensors(path, tensors);
    return contents_of(path);
  }
  /// Of the ends of each parameter.
  std::set<float> values() const {
    std::set<float> found;
    for (const Parameter& each : model.parameters()) {
      const std::vector<float> all = each.value().to_vector();
      found.insert({all.front(), all.back()});
    }
    return found;
  }

  Model model{exact_context("cpu")};
  Checkpoint checkpoint{model};
  int counter = 0;
};

/// The writer starts a little later in each trial.
void check_races(std::int64_t elements, int trials, std::chrono::microseconds step,
                 std::initializer_list<Rewrite> ways) {
  const ScratchFolder folder;
  const std::string path = folder.path("live.safetensors");
  UniformRun run(elements);
  for (const bool as_checkpoint : {false, true}) {
    const std::string second = run.file(2, as_checkpoint, path);
    const std::string first = run.file(1, as_checkpoint, path);
    for (const Rewrite how : ways) {
      for (int trial = 0; trial < trials; ++trial) {
        run.fill(0);
        folder.write("live.safetensors", first);
        std::thread writer([&] {
          std::this_thread::sleep_for(trial * step);
          rewrite(path, second, how);
        });
        const std::string error =
            error_of([&] { as_checkpoint ? load(path, run.checkpoint) : load(path, run.model); });
        writer.join();
        INFO(error);
        const std::set<float> values = run.values();
        REQUIRE(values.size() == 1);
        CHECK(values.contains(0) == (error != "(no error)"));
        if (how == Rewrite::rename) CHECK_FALSE(values.contains(0));
        if (as_checkpoint) CHECK(run.counter == *values.begin());
      }
    }
  }
}

}  // namespace

TEST_CASE("a load that races with a writer gives one version whole, or changes nothing") {
  using std::chrono::microseconds;
  check_races(200'000, 12, microseconds(300),
              {Rewrite::rename, Rewrite::truncate, Rewrite::overwrite});
  // Large enough to be read straight into place.
  check_races(4'500'000, 3, microseconds(8000), {Rewrite::overwrite});
}

TEST_CASE("a file that is rewritten after its header was read changes nothing") {
  const ScratchFolder folder;
  const std::string path = folder.path("live.safetensors");
  UniformRun run(100);
  for (const bool as_checkpoint : {false, true}) {
    const std::string second = run.file(2, as_checkpoint, path);
    run.file(1, as_checkpoint, path);
    std::filesystem::last_write_time(
        path, std::filesystem::last_write_time(path) - std::chrono::hours(1));
    run.fill(0);
    const auto meddle = [&](const std::string& name) {
      rewrite(path, second, Rewrite::overwrite);
      return name;
    };
    CHECK_ERROR(load(path, run.model, {.rename = meddle}), path, "being written");
    CHECK(run.values() == std::set{0.0F});
  }
}

TEST_CASE("a model whose file fails while it is read into place refuses use until it is loaded") {
  using detail::FileContent;
  const ScratchFolder folder;
  const std::string path = folder.path("large.safetensors");
  UniformRun run(4'500'000);
  MovingAverage average(run.model, 0.5);
  average.update();
  run.checkpoint.add("average", average);
  run.file(2, true, path);
  const detail::Descriptor empty(::open(folder.write("empty", "").c_str(), O_RDONLY));
  if (detail::ReadLease(empty).answer() == detail::ReadLease::Answer::unavailable) {
    MESSAGE("skipped: the temporary folder's file system has no leases");
    return;
  }
  const Context& context = detail::state_of(run.model).context();
  const Parameter a = run.model.parameter("a");
  for (const FileContent content : {FileContent::model, FileContent::checkpoint}) {
    run.fill(1);
    Graph graph(context);
    graph.backward(sum(graph.parameter(a)));
    {
      detail::WeightFiles file(path);
      const LoadOptions options{.allow_unexpected = true};
      detail::Loading loading(file, content, options, context, nullptr);
      loading.take_values("", run.model);
      // The contents vanish just before they are copied.
      loading.then([&] { ::dup2(empty.get(), file.file().descriptor().get()); });
      CHECK_ERROR(loading.finish(), path, "cut short");
    }
    CHECK_ERROR(a.value(), "\"a\"", "failed midway");
    CHECK_ERROR(graph.parameter(a), "failed midway");
    CHECK_ERROR(SGD(run.model).step(), "failed midway");
    CHECK_ERROR(save(folder.path("torn"), run.model), "failed midway");
    load(path, run.model);
    if (content == FileContent::checkpoint) {
      CHECK_ERROR(a.value(), "load a checkpoint");
      load(path, run.checkpoint);
    }
    CHECK(run.values() == std::set{2.0F});
    CHECK(max(graph.parameter(a)).item() == 2);
  }
}

TEST_CASE("a lease tells of a writer, and keeps a new one waiting without a signal") {
  using detail::ReadLease;
  const ScratchFolder folder;
  const std::string path = folder.write("a", "old");
  const detail::Descriptor file(::open(path.c_str(), O_RDONLY));
  if (ReadLease(file).answer() == ReadLease::Answer::unavailable) {
    MESSAGE("skipped: the temporary folder's file system has no leases");
    return;
  }
  {
    const std::ofstream writing(path, std::ios::app);
    CHECK(ReadLease(file).answer() == ReadLease::Answer::has_writer);
  }
  ReadLease lease(file);
  REQUIRE_FALSE(lease.is_contested());
  std::thread writer([&] { std::ofstream(path) << "new"; });
  while (!lease.is_contested()) std::this_thread::yield();
  CHECK(std::filesystem::file_size(path) == 3);
  CHECK(lease.release());
  writer.join();
  CHECK(contents_of(path) == "new");
}

}  // namespace ebb::test
