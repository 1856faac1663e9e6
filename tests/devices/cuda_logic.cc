// The parts of the CUDA back end that need neither a GPU nor a toolkit.
#include <doctest/doctest.h>
#include <sys/stat.h>
#include <unistd.h>

#include <bit>
#include <fstream>
#include <future>
#include <random>

#include "devices/base/fail.h"
#include "devices/cuda/codegen/compile_queue.h"
#include "devices/cuda/codegen/loop_source.h"
#include "devices/cuda/runtime/disk_cache.h"
#include "devices/cuda/runtime/geometry.h"
#include "tests/devices/cuda_programs.h"

namespace ebb::detail::gpu {
namespace {

namespace fs = std::filesystem;

/// x * constant + bias, for x of [rows, columns] and a bias for each column.
Program scaled(std::int64_t rows, std::int64_t columns, double constant = 2) {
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

std::string key_of(const Program& program) {
  std::string key;
  ProgramLayout(program).append_to(key);
  return key;
}

std::shared_ptr<CompileJob> job_for(CompileQueue& queue, const std::string& source,
                                    bool urgent = false) {
  return queue.job_for(
      source, [source] { return source; }, urgent);
}

void complete(CompileQueue& queue, const std::shared_ptr<CompileJob>& job) {
  while (!job->done) {
    queue.submit(job);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

constexpr Chip large_chip{132, 227 << 10}, small_chip{30, 163 << 10};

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

TEST_CASE("only products that keep every processor busy briefly count as small") {
  CHECK(is_small({DType::f32, 1, 800, 512, 128, {}, {}, {}}, 132));
  CHECK(!is_small({DType::f32, 1, 800, 512, 128, {}, {}, {}}, 16));
  CHECK(!is_small({DType::f32, 1, 800, 512, 128, {}, {}, {}}, 132, 1));
  CHECK(is_small({DType::f32, 1, 128, 1024, 10, {}, {}, {}}, 132, 1));
  CHECK(!is_small({DType::f32, 1, 8, 8, 20000, {}, {}, {}}, 132));
  CHECK(!is_small({DType::f64, 1, 8, 8, 8, {}, {}, {}}, 132));
  CHECK(!is_small({DType::f32, 2, 8, 8, 8, {}, {}, {}}, 132));
}

TEST_CASE("a bucket is at most a quarter larger than its sizes, and holds many") {
  for (std::int64_t size = 1; size < 5000; size += 7) {
    CHECK((bucket_of(size) >= size && 4 * bucket_of(size) <= 5 * size));
  }
  CHECK(bucket_of(641) == bucket_of(768));
}

TEST_CASE("a program's layout holds no sizes or constants") {
  CHECK(key_of(scaled(7, 32, 0.5)) == key_of(scaled(1000, 12, -3)));
}

TEST_CASE("a program's layout depends on its code, its width and the size of offsets") {
  const std::string usual = key_of(scaled(8, 32));
  CHECK(usual != key_of(scaled(8, 33)));
  CHECK(usual != key_of(scaled(1 << 26, 32)));
  Program other = scaled(8, 32);
  other.code.back().opcode = Opcode::subtract;
  CHECK(usual != key_of(other));
  other.inputs[0].strides[0] = 1 << 30;
  CHECK(!ProgramLayout(other).narrow);
}

TEST_CASE("only operands whose rows start at multiples of four need alignment") {
  Program program = scaled(8, 32);
  program.inputs[0].strides[0] = 33;
  program.inputs[1].dtype = DType::bf16;
  const ProgramLayout layout(program);
  CHECK(layout.operands[0].alignment_mask == 0);
  CHECK(layout.operands[1].alignment_mask == 7);
  CHECK(layout.operands[2].alignment_mask == 15);
  CHECK(ProgramLayout(scaled(8, 30)).operands[2].alignment_mask == 0);
}

TEST_CASE("a thread takes eight points of a large 16-bit program") {
  Program program = scaled(1 << 16, 32);
  CHECK(ProgramLayout(program).width == 4);
  program.inputs[1].dtype = DType::bf16;
  CHECK(ProgramLayout(program).width == 8);
  CHECK(ProgramLayout(program).operands[1].alignment_mask == 15);
  CHECK(ProgramLayout(program, 4).width == 4);
}

TEST_CASE("a loop's source depends on its widths, but not on its rows or levels") {
  const auto layout = [](const Loop& loop) { return plan_loop(loop, large_chip).value().layout; };
  const LoopLayout first = layout(test::recurrence(DType::f32, 128, 512, 32, 40));
  const LoopLayout second = layout(test::recurrence(DType::f32, 128, 512, 3, 700));
  CHECK(key_of(first) == key_of(second));
  CHECK(loop_source(first) == loop_source(second));
  CHECK(key_of(first) != key_of(layout(test::recurrence(DType::f32, 128, 384, 32, 40))));
}

TEST_CASE("a loop's blocks hold all of its weights, and fit on the chip together") {
  for (const Chip& chip : {large_chip, small_chip}) {
    for (const auto& [k, n] : {std::pair{1, 1}, {128, 512}, {512, 128}, {640, 256}, {37, 2101}}) {
      for (const DType dtype : {DType::f32, DType::f64}) {
        const LoopPlan plan = plan_loop(test::recurrence(dtype, k, n, 8, 5), chip).value();
        const auto& product = std::get<ProductLayout>(plan.layout.statements[1]);
        INFO(product.k, " to ", product.n);
        CHECK((plan.blocks <= chip.processors && plan.blocks % plan.layout.team == 0));
        CHECK(plan.layout.shared_bytes <= chip.shared_bytes);
        CHECK(product.groups * product.parts <= LoopLayout::threads);
        CHECK(4 * product.groups * plan.layout.team >= n);
        CHECK(4 * product.parts * product.steps >= k);
      }
    }
  }
}

TEST_CASE("a loop is declined if it is too large or has a statement that is not covered") {
  CHECK(!plan_loop(test::recurrence(DType::f32, 2048, 8192, 1, 40), large_chip));
  CHECK(!plan_loop(test::recurrence(DType::f32, 512, 2048, 2048, 40), large_chip));
  Loop loop = test::recurrence(DType::f32, 8, 8, 4, 4);
  CHECK(plan_loop(loop, large_chip));
  loop.statements.emplace_back(Softmax{.rows = loop.rows, .length = 8});
  CHECK(!plan_loop(loop, large_chip));
}

TEST_CASE("the cache forgets what was used longest ago") {
  RecentCache<int, int> cache(2);
  for (const int key : {1, 2, 3}) cache.insert(key, 10 * key);
  CHECK(*cache.find(1) == 10);
  CHECK(cache.evict() == 20);
  CHECK(!cache.evict());
  CHECK(cache.find(2) == nullptr);
}

TEST_CASE("a source is compiled once, from its second run, until the cache forgets it") {
  std::atomic<int> compilations = 0;
  const auto compile = [&](const std::string&) {
    ++compilations;
    return std::make_shared<Binary>();
  };
  CompileQueue queue(compile, 2, 1);
  queue.note_run(job_for(queue, "a"));
  CHECK(!job_for(queue, "a")->submitted);
  queue.note_run(job_for(queue, "a"));
  CHECK(job_for(queue, "a")->submitted);
  complete(queue, job_for(queue, "a"));
  CHECK(job_for(queue, "a")->binary != nullptr);
  CHECK(compilations == 1);
  job_for(queue, "b");
  CHECK(!job_for(queue, "a")->done);
}

TEST_CASE("with no threads, the caller compiles a job that it keeps submitting, or must have") {
  std::vector<std::thread::id> compilers;
  const auto compile = [&](const std::string&) {
    compilers.push_back(std::this_thread::get_id());
    return std::make_shared<Binary>();
  };
  CompileQueue queue(compile, 0);
  const auto frequent = job_for(queue, "a"), needed = job_for(queue, "b");
  for (int i = 0; i < CompileQueue::patience; ++i) {
    CHECK(!frequent->done);
    queue.submit(frequent);
  }
  CHECK(frequent->done);
  for (const auto& job : {needed, needed, frequent}) queue.finish(*job);
  CHECK(needed->done);
  CHECK(compilers == std::vector(2, std::this_thread::get_id()));
}

TEST_CASE("a failed compilation finishes its job and is not tried again") {
  CompileQueue queue([](const std::string&) -> std::shared_ptr<Binary> { fail("no compiler"); }, 1);
  complete(queue, job_for(queue, "a"));
  CHECK(job_for(queue, "a")->done);
  CHECK(job_for(queue, "a")->binary == nullptr);
}

TEST_CASE("the queue is bounded, takes urgent jobs first and skips those that are forgotten") {
  std::promise<void> entering, opening;
  std::string order;
  const auto compile = [&](const std::string& source) {
    if (source == "gate ") {
      entering.set_value();
      opening.get_future().wait();
    }
    order += source;
    return std::make_shared<Binary>();
  };
  CompileQueue queue(compile, 1, 1);
  const auto gate = job_for(queue, "gate ");
  const auto usual = job_for(queue, "usual ");
  const auto urgent = job_for(queue, "urgent ", true);
  queue.submit(gate);
  entering.get_future().wait();
  queue.submit(usual);
  queue.submit(urgent);
  for (int i = 0; i < 1000; ++i) queue.submit(job_for(queue, std::to_string(i)));
  const auto last = job_for(queue, "last");
  queue.submit(last);
  CHECK(!last->submitted);
  opening.set_value();
  complete(queue, last);
  CHECK(order == "gate urgent usual last");
}

TEST_CASE("the disk cache gives back what another instance stored") {
  const Folder folder;
  const std::string value("a\0b\n", 4);
  DiskCache(folder.path / "deeper").store("key", value);
  CHECK(DiskCache(folder.path / "deeper").find("key") == value);
  CHECK(!DiskCache(folder.path / "deeper").find("other key"));
}

TEST_CASE("only its owner can write to the folder that the disk cache makes") {
  const Folder folder;
  const mode_t mask = umask(0);
  DiskCache(folder.path).store("key", "value");
  umask(mask);
  for (const fs::path& path : {folder.path, folder.only_file()}) {
    CHECK((fs::status(path).permissions() & (fs::perms::group_write | fs::perms::others_write)) ==
          fs::perms::none);
  }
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
