// The parts of the CUDA back end that need neither a GPU nor a toolkit.
#include <doctest/doctest.h>
#include <unistd.h>

#include <bit>
#include <fstream>
#include <future>
#include <random>

#include "devices/cuda/compile_queue.h"
#include "devices/cuda/disk_cache.h"
#include "devices/cuda/geometry.h"
#include "devices/fail.h"

namespace ebb::detail::gpu {
namespace {

namespace fs = std::filesystem;

/// x * constant + bias, for x of [rows, columns] and a bias for each column.
Elementwise scaled(std::int64_t rows, std::int64_t columns, double constant = 2) {
  return {.extents = {rows, columns},
          .inputs = {{.strides = {columns, 1}}, {.strides = {0, 1}}},
          .outputs = {{.value = 4, .strides = {columns, 1}}},
          .code = {{Opcode::load, 0},
                   {Opcode::constant, 0},
                   {Opcode::multiply, 0, 1},
                   {Opcode::load, 1},
                   {Opcode::add, 2, 3}},
          .constants = {constant}};
}

std::shared_ptr<CompileJob> job_for(const Elementwise& program) {
  auto job = std::make_shared<CompileJob>();
  job->program = std::make_shared<Elementwise>(program);
  return job;
}

void complete(CompileQueue& queue, const std::shared_ptr<CompileJob>& job) {
  REQUIRE(queue.submit(job));
  while (!job->done) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

struct Folder {
  ~Folder() { fs::remove_all(path); }
  fs::path only_file() const { return fs::directory_iterator(path)->path(); }
  fs::path path = fs::temp_directory_path() / fmt::format("ebb-kernel-cache-{}", getpid());
};

}  // namespace

TEST_CASE("a divisor's multiplier gives exact quotients") {
  std::mt19937_64 random(1);
  constexpr std::uint64_t limit = std::uint64_t{1} << 31;
  int wrong = 0;
  for (std::uint64_t trial = 0; trial < 5000; ++trial) {
    const std::uint64_t by = trial < 32 ? 1ULL << trial : 1 + random() % (limit >> trial % 31);
    const Divisor divisor(by);
    const std::uint64_t top = (limit - 1) / by * by;
    for (const std::uint64_t x : {by - 1, top, top - (top > 0), limit - 1, random() % limit}) {
      const auto sum = static_cast<std::uint32_t>((x * divisor.multiplier >> 32) + x);
      wrong += sum >> divisor.shift != x / by;
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("a reduction's launch covers its array within CUDA's limits") {
  for (const std::int64_t outer : {1, 3, 700, 1000003}) {
    for (const std::int64_t length : {1, 9, 1000, 100352, 1 << 30}) {
      for (const std::int64_t inner : {1, 2, 33, 5000}) {
        const ReductionPass pass = plan_reduction(outer, length, inner, 132, true);
        INFO(outer, " ", length, " ", inner);
        const int threads = pass.columns * pass.lanes * pass.teams;
        CHECK((std::has_single_bit(unsigned(threads)) && threads <= ReductionPass::block));
        CHECK((pass.teams <= 64 && pass.parts <= 65535));
        CHECK(pass.blocks * pass.teams >= outer * divide_up(inner, pass.columns));
        CHECK(pass.parts == divide_up(length, pass.span));
        CHECK(plan_reduction(outer, length, inner, 132, false).parts == 1);
      }
    }
  }
}

TEST_CASE("a long reduction with few results uses every processor") {
  for (const std::int64_t inner : {1, 32}) {
    const ReductionPass pass = plan_reduction(1, 1 << 20, inner, 132, true);
    CHECK(pass.blocks * pass.parts >= 132);
  }
}

TEST_CASE("images and filters beyond 32-bit indexing are refused, but not batches") {
  const WindowAxis side{.input = 1 << 15, .output = 1 << 15};
  CHECK_NOTHROW(check_limits(Pooling{.batch = 1 << 20, .channels = 1, .axes = {side, side}}));
  CHECK_THROWS_AS(check_limits(Pooling{.channels = 2, .axes = {side, side}}), Error);
  CHECK_THROWS_AS(check_limits(Convolution{.filters = 2, .axes = {side, side}}), Error);
  CHECK_THROWS_AS(check_limits(Convolution{.channels = 1 << 16, .filters = 1 << 15}), Error);
}

TEST_CASE("generated source holds no sizes or constants") {
  const KernelSource first = generate_source(scaled(7, 32, 0.5), true);
  const KernelSource second = generate_source(scaled(1000, 12, -3), true);
  CHECK(first.text == second.text);
  CHECK(first.words != second.words);
  CHECK(first.threads == 7 * 32 / 4);
}

TEST_CASE("generated source depends on alignment, width and the size of offsets") {
  const std::string usual = generate_source(scaled(8, 32), true).text;
  CHECK(usual != generate_source(scaled(8, 32), false).text);
  CHECK(usual != generate_source(scaled(8, 33), true).text);
  CHECK(usual != generate_source(scaled(1 << 26, 32), true).text);
  Elementwise far_apart = scaled(8, 32);
  far_apart.inputs[0].strides[0] = 1 << 30;
  CHECK(generate_source(far_apart, true).text.find("Index = Word") != std::string::npos);
}

TEST_CASE("only operands whose rows start at multiples of four need alignment") {
  Elementwise program = scaled(8, 32);
  program.inputs[0].strides[0] = 33;
  program.inputs[1].dtype = DType::bf16;
  CHECK(alignment_mask(program, 0) == 0);
  CHECK(alignment_mask(program, 1) == 7);
  CHECK(alignment_mask(program, 2) == 15);
  CHECK(alignment_mask(scaled(8, 30), 2) == 0);
}

TEST_CASE("the cache forgets what was used longest ago") {
  RecentCache<int, int> cache(2);
  for (const int key : {1, 2, 3}) cache.insert(key, 10 * key);
  CHECK(*cache.find(1) == 10);
  CHECK(cache.evict() == 20);
  CHECK(!cache.evict());
  CHECK(cache.find(2) == nullptr);
}

TEST_CASE("programs that differ only in size are compiled once, until the cache forgets") {
  std::atomic<int> compilations = 0;
  const auto compile = [&](const std::string&) {
    ++compilations;
    return std::make_shared<Binary>();
  };
  CompileQueue queue(compile, 1);
  const auto first = job_for(scaled(8, 32));
  const auto second = job_for(scaled(9, 64));
  CHECK(!queue.recall(*first));
  complete(queue, first);
  complete(queue, second);
  CHECK(compilations == 1);
  CHECK((first->binary != nullptr && first->binary == second->binary));
  CHECK(queue.recall(*job_for(scaled(5, 4))));
  complete(queue, job_for(scaled(8, 33)));
  queue.trim();
  CHECK(!queue.recall(*job_for(scaled(5, 4))));
}

TEST_CASE("a failed compilation finishes its job and is not tried again") {
  CompileQueue queue([](const std::string&) -> std::shared_ptr<Binary> { fail("no compiler"); });
  const auto job = job_for(scaled(8, 32));
  complete(queue, job);
  CHECK(job->binary == nullptr);
  CHECK(queue.recall(*job_for(scaled(8, 32))));
}

TEST_CASE("the queue is bounded and skips jobs that nobody wants any more") {
  std::promise<void> opening;
  const std::shared_future<void> gate = opening.get_future();
  CompileQueue queue([gate](const std::string&) {
    gate.wait();
    return std::make_shared<Binary>();
  });
  const auto first = job_for(scaled(8, 32));
  const auto last = job_for(scaled(8, 32));
  queue.submit(first);
  for (int i = 0; i < 100; ++i) queue.submit(job_for(scaled(8, 33)));
  int accepted = 0;
  while (accepted < 1000 && queue.submit(last)) ++accepted;
  opening.set_value();
  CHECK(accepted < 1000);
  while (!last->done) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  CHECK(!queue.recall(*job_for(scaled(8, 33))));
}

TEST_CASE("the disk cache gives back what another instance stored") {
  const Folder folder;
  const std::string value("a\0b\n", 4);
  DiskCache(folder.path / "deeper").store("key", value);
  CHECK(DiskCache(folder.path / "deeper").find("key") == value);
  CHECK(!DiskCache(folder.path / "deeper").find("other key"));
}

TEST_CASE("a damaged file in the disk cache is a miss, and can be replaced") {
  const Folder folder;
  const DiskCache cache(folder.path);
  cache.store("key", "value");
  const fs::path file = folder.only_file();
  const auto size = static_cast<int>(fs::file_size(file));
  for (int at = 0; at < size; ++at) {
    std::fstream(file, std::ios::in | std::ios::out).seekp(at).put('#');
    CHECK(!cache.find("key"));
    fs::resize_file(file, at);
    CHECK(!cache.find("key"));
    cache.store("key", "value");
    CHECK(cache.find("key") == "value");
  }
}

TEST_CASE("a disk cache that cannot be written keeps nothing and does no harm") {
  const Folder folder;
  std::ofstream(folder.path) << "a file in the folder's way";
  for (const fs::path& path : {folder.path, folder.path / "deeper", fs::path()}) {
    const DiskCache cache(path);
    cache.store("key", "value");
    CHECK(!cache.find("key"));
  }
}

TEST_CASE("the disk cache drops its oldest entries to stay in its limit, and no other file") {
  const Folder folder;
  const DiskCache cache(folder.path, 2500);
  cache.store("old", std::string(1000, 'a'));
  fs::last_write_time(folder.only_file(), fs::file_time_type::clock::now() - std::chrono::hours(1));
  std::ofstream(folder.path / "notes.txt") << std::string(5000, 'n');
  cache.store("newer", std::string(1000, 'b'));
  cache.store("newest", std::string(1000, 'c'));
  CHECK(!cache.find("old"));
  CHECK((cache.find("newer") && cache.find("newest")));
  CHECK(fs::exists(folder.path / "notes.txt"));
}

}  // namespace ebb::detail::gpu
