// What the CUDA back end promises beyond the conformance tests of the primitives.
#include <algorithm>
#include <cmath>
#include <future>
#include <thread>

#include "devices/cuda/module.h"
#include "tests/devices/cuda_programs.h"
#include "tests/devices/primitives_rig.h"

#define GPU_TEST(name) TEST_CASE(name " [gpu]" * doctest::skip(!gpu_backend_expected()))

namespace ebb::test {
namespace {

const CudaModule& cuda() {
  std::string problem;
  const CudaModule* module = load_cuda_module(problem);
  if (module == nullptr) fail("a GPU is required: {}", problem);
  return *module;
}

Target open_gpu() { return {"gpu:0", cuda().open(0, {})}; }

void run(Target& target, Kernel& kernel, const std::vector<void*>& operands) {
  void* workspace = target.place(Bytes(kernel.workspace_bytes()));
  const Backend::Use use(target.backend());
  kernel.run(operands.data(), workspace);
}

void settle(Kernel& kernel) {
  while (!kernel.settled()) std::this_thread::sleep_for(std::chrono::milliseconds(2));
}

Values fetch(Target& target, const void* array, DType dtype, std::int64_t count) {
  return decode(dtype, target.fetch(static_cast<const std::byte*>(array), count * size_of(dtype)));
}

}  // namespace

GPU_TEST("interpreted and compiled programs give the same numbers") {
  Target target = open_gpu();
  Random random(1);
  constexpr std::int64_t count = 20000;
  for (const DType dtype : real_types) {
    const Program program = every_opcode(dtype, count);
    std::vector<void*> operands;
    for (std::size_t index = 0; index < 2 + program.outputs.size(); ++index) {
      operands.push_back(target.place(encode(dtype, random.values(dtype, count, -3, 9))));
    }
    const auto kernel = target.prepare(program);
    run(target, *kernel, operands);  // A small program's first run is interpreted.
    std::vector<Values> interpreted;
    for (std::size_t index = 2; index < operands.size(); ++index) {
      interpreted.push_back(fetch(target, operands[index], dtype, count));
      target.backend().zero(operands[index], count * size_of(dtype));
    }
    settle(*kernel);
    run(target, *kernel, operands);
    for (std::size_t index = 0; index < interpreted.size(); ++index) {
      INFO(to_string(dtype), " output ", index);
      CHECK(compare(fetch(target, operands[2 + index], dtype, count), interpreted[index], {0}) ==
            "");
    }
  }
}

GPU_TEST("a compiled program reaches elements more than 2^32 apart") {
  Target target = open_gpu();
  Backend& backend = target.backend();
  constexpr std::int64_t far = std::int64_t{1} << 32;
  const std::size_t page = backend.page_size();
  auto* rows = static_cast<std::byte*>(backend.reserve(far + page));
  REQUIRE((rows != nullptr && backend.commit(rows, page) && backend.commit(rows + far, page)));
  backend.upload(rows, encode(DType::u8, {1, 2, 3, 4}).data(), 4);
  backend.upload(rows + far, encode(DType::u8, {5, 6, 7, 8}).data(), 4);
  const auto kernel = target.prepare(Program{.extents = {2, 4},
                                             .inputs = {{.dtype = DType::u8, .strides = {far, 1}}},
                                             .outputs = {{.strides = {4, 1}}},
                                             .code = {{Opcode::load, 0}},
                                             .constants = {}});
  for (int form = 0; form < 2; ++form) {
    void* result = target.place(Bytes(32));
    run(target, *kernel, {rows, result});
    CHECK(fetch(target, result, DType::f32, 8) == Values{1, 2, 3, 4, 5, 6, 7, 8});
    settle(*kernel);
  }
  backend.release(rows, far + page);
}

GPU_TEST("the stream works on after a capture that throws") {
  Target target = open_gpu();
  const auto kernel = target.prepare(Reduction{.length = 2});
  const std::vector<void*> operands{target.place(encode(DType::f32, {3, 4})),
                                    target.place(Bytes(4))};
  run(target, *kernel, operands);
  target.backend().zero(operands[1], 4);
  const auto work = [&] {
    kernel->run(operands.data(), nullptr);
    fail("stop");
  };
  CHECK_THROWS_WITH(target.backend().capture(work), "stop");
  CHECK(fetch(target, operands[1], DType::f32, 1) == Values{0});
  run(target, *kernel, operands);
  CHECK(fetch(target, operands[1], DType::f32, 1) == Values{7});
}

GPU_TEST("products and convolutions work with no scratch memory to tune in") {
  Target target = open_gpu();
  const auto ones = [&](std::int64_t count) {
    return target.place(encode(DType::f32, Values(count, 1)));
  };
  const auto check = [&](const Primitive& primitive, const std::vector<void*>& operands,
                         const Values& expected) {
    run(target, *target.backend().prepare(primitive, [](std::size_t) { return nullptr; }),
        operands);
    CHECK(compare(fetch(target, operands[2], DType::f32, std::ssize(expected)), expected, {0}) ==
          "");
  };
  constexpr std::int64_t square = 512 * 512;
  const Product::Matrix matrix{.pitch = 512};
  check(Product{DType::f32, 1, 512, 512, 512, matrix, matrix, matrix},
        {ones(square), ones(square), ones(square)}, Values(square, 512));
  const WindowAxis axis{.input = 64, .output = 64};
  check(Convolution{.channels = 64, .filters = 64, .axes = {axis, axis}},
        {ones(square), ones(64 * 64), ones(square)}, Values(square, 64));
}

GPU_TEST("a second device takes a tuned choice from the disk, with no timing") {
  const WindowAxis axis{.input = 48, .output = 48};
  const Convolution convolution{.channels = 64, .filters = 64, .axes = {axis, axis}};
  constexpr std::int64_t count = 48 * 48 * 64;
  for (const bool is_first : {true, false}) {
    Target target = open_gpu();
    const auto ones = [&](std::int64_t size) {
      return target.place(encode(DType::f32, Values(size, 1)));
    };
    const auto lend = [&](std::size_t bytes) {
      CHECK(is_first);
      return bytes > (1 << 20) ? nullptr : target.place(Bytes(bytes));
    };
    const std::vector<void*> operands{ones(count), ones(64 * 64), ones(count)};
    run(target, *target.backend().prepare(convolution, lend), operands);
    CHECK(compare(fetch(target, operands[2], DType::f32, count), Values(count, 64), {0}) == "");
  }
}

GPU_TEST("with nothing timed, Ebb's kernel pools large images") {
  Target target("gpu:0", cuda().open(0, {.deterministic = true}));
  const WindowAxis side{.input = 32, .output = 16, .size = 2, .stride = 2};
  for (const auto kind : {Pooling::Kind::forward, Pooling::Kind::gradient}) {
    const auto provider = [&](std::int64_t batch) -> std::string {
      return target.prepare(Pooling{kind, DType::bf16, batch, 8, {side, side}})->provider();
    };
    CHECK(provider(31) == "cuDNN");
    CHECK(provider(32) == "Ebb");  // 2^18 comparisons
  }
}

GPU_TEST("Ebb's kernel pools what cuDNN refuses") {
  Target target = open_gpu();
  const WindowAxis side{.input = 1024, .output = 512, .size = 2, .stride = 2};
  const WindowAxis row{.input = 3, .output = 2, .size = 2};
  const Pooling huge{Pooling::Kind::forward, DType::bf16, 256, 8, {side, side}};  // 2^31 elements
  CHECK(std::string(target.backend().prepare(huge, {})->provider()) == "Ebb");

  // cuDNN 9.19 refuses the gradient of so many channels.
  constexpr std::int64_t channels = 1 << 24;
  const auto kernel = target.backend().prepare(
      Pooling{Pooling::Kind::gradient, DType::f32, 1, channels, {WindowAxis{}, row}}, {});
  const auto zeros = [&](std::int64_t cells) { return target.place(Bytes(cells * channels * 4)); };
  const std::vector<void*> operands{zeros(3), zeros(2), zeros(2), zeros(3)};
  CHECK_NOTHROW(run(target, *kernel, operands));
  target.backend().synchronize();
}

GPU_TEST("a scatter with many repeated indices adds them in order, in a replay too") {
  Target target = open_gpu();
  Random random(2);
  constexpr std::int64_t rows = 50, width = 40, count = 5000;
  Values indices(count);
  for (double& index : indices) index = random.integer(0, random.integer(0, rows - 1));
  const Values picked = random.values(DType::f64, count * width);
  Values expected(rows * width);
  for (std::int64_t at = 0; at < count * width; ++at) {
    expected[static_cast<std::int64_t>(indices[at / width]) * width + at % width] += picked[at];
  }
  const auto kernel = target.prepare(
      Indexing{Indexing::Kind::scatter_add, DType::f64, DType::i32, 1, rows, width, count});
  const std::vector<void*> operands{target.place(encode(DType::f64, picked)),
                                    target.place(encode(DType::i32, indices)),
                                    target.place(Bytes(rows * width * 8))};
  void* workspace = target.place(Bytes(kernel->workspace_bytes()));
  const auto work = [&] { kernel->run(operands.data(), workspace); };
  const Backend::Use use(target.backend());
  work();
  CHECK(compare(fetch(target, operands[2], DType::f64, rows * width), expected, {0}) == "");
  target.backend().zero(operands[2], rows * width * 8);
  const auto replay = target.backend().capture(work);
  REQUIRE(replay != nullptr);
  replay->launch();
  CHECK(compare(fetch(target, operands[2], DType::f64, rows * width), expected, {0}) == "");
}

GPU_TEST("threads can compute, capture and grow memory on one back end at once") {
  const std::unique_ptr<Backend> backend = cuda().open(0, {});
  const auto sum_often = [&](float value) {
    int wrong = 0;
    for (int round = 0; round < 20; ++round) {
      const std::size_t page = backend->page_size();
      auto* memory = static_cast<float*>(backend->reserve(page));
      if (memory == nullptr || !backend->commit(memory, page)) return -1;
      const std::vector<float> values(100, value);
      const std::array<void*, 2> operands{memory, memory + 100};
      const auto kernel = backend->prepare(Reduction{.length = 100}, {});
      std::unique_ptr<Replay> replay;
      {
        const Backend::Use use(*backend);
        kernel->run(operands.data(), nullptr);
        replay = backend->capture([&] { kernel->run(operands.data(), nullptr); });
      }
      if (!replay) return -1;
      backend->upload(memory, values.data(), 400);
      const Backend::Use use(*backend);
      replay->launch();
      float sum = 0;
      backend->download(&sum, operands[1], sizeof sum);
      wrong += sum != 100 * value;
      backend->release(memory, page);
    }
    return wrong;
  };
  std::vector<std::future<int>> threads;
  for (const float value : {1, 2, 3, 4})
    threads.push_back(std::async(std::launch::async, sum_often, value));
  for (std::future<int>& thread : threads) CHECK(thread.get() == 0);
}

GPU_TEST("a commit beyond the GPU's memory fails and changes nothing") {
  const std::unique_ptr<Backend> backend = cuda().open(0, {});
  constexpr std::size_t huge = std::size_t{1} << 40;
  void* start = backend->reserve(huge);
  REQUIRE(start != nullptr);
  CHECK(!backend->commit(start, huge));
  CHECK(backend->commit(start, backend->page_size()));
  backend->release(start, huge);
}

GPU_TEST("a back end gives its memory back when it is destroyed") {
  Machine machine;
  cuda().survey(machine);
  const std::size_t free_bytes = machine.gpus.at(0).free_bytes;
  // Together they take twice what there is.
  for (int round = 0; round < 16; ++round) {
    const std::unique_ptr<Backend> backend = cuda().open(0, {});
    const std::size_t bytes = free_bytes / 8 / backend->page_size() * backend->page_size();
    CHECK(backend->commit(backend->reserve(bytes), bytes));
  }
}

GPU_TEST("opening a GPU that does not exist is an error") {
  CHECK_THROWS_AS(cuda().open(9999, {}), Error);
  CHECK(cuda().open(0, {})->can_capture());
}

}  // namespace ebb::test
