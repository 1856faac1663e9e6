// Guarded device arrays, and the running and reporting of conformance cases.
#include "tests/devices/primitives_rig.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <utility>

#include "devices/cpu/cpu_backend.h"
#include "devices/cuda/module.h"

namespace ebb::test {
namespace {

constexpr std::size_t address_space = std::size_t{1} << 30;
constexpr std::size_t guard_bytes = 512;
// As NaN, a guard also spoils the result of a kernel that reads it.
constexpr std::byte guard{0xFF};
constexpr std::byte guard_mark{0x5A};

std::size_t round_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

/// Every eighth byte differs from a fresh output's, so that copying one over a guard shows.
std::byte guard_at(std::size_t distance) { return distance % 8 == 0 ? guard_mark : guard; }

std::string attempt(const std::function<std::string()>& work) {
  try {
    return work();
  } catch (const std::exception& error) {
    return std::string("threw: ") + error.what();
  }
}

std::string verify(const Operand& operand, const Bytes& bytes) {
  if (!operand.expected.empty()) {
    return compare(decode(operand.dtype, bytes), operand.expected, operand.tolerance);
  }
  const Bytes& wanted = operand.after.empty() ? operand.before : operand.after;
  if (std::memcmp(bytes.data(), wanted.data(), bytes.size()) == 0) return {};
  const auto at = std::mismatch(bytes.begin(), bytes.end(), wanted.begin()).first - bytes.begin();
  return fmt::format("element {} {}", at / size_of(operand.dtype),
                     operand.after.empty() ? "of an input was changed" : "has the wrong bits");
}

void* place_table(Target& target, const Operand& operand, std::byte* array) {
  Bytes table(operand.table.size() * sizeof(void*));
  for (std::size_t row = 0; row < operand.table.size(); ++row) {
    const void* address = array + operand.table[row] * size_of(operand.dtype);
    std::memcpy(&table[row * sizeof(void*)], &address, sizeof(void*));
  }
  return target.place(table);
}

std::string run(Target& target, Kernel& kernel, const Case& test) {
  target.clear();
  std::vector<std::byte*> arrays;
  std::vector<void*> pointers;
  std::vector<bool> overwritten(test.operands.size());
  for (const Operand& operand : test.operands) {
    if (operand.alias >= 0) overwritten[operand.alias] = true;
    std::byte* array = operand.alias >= 0
                           ? arrays[operand.alias]
                           : target.place(operand.before, operand.shift * size_of(operand.dtype));
    arrays.push_back(array);
    pointers.push_back(operand.table.empty() ? array : place_table(target, operand, array));
  }
  const std::size_t workspace_bytes = kernel.workspace_bytes();
  std::byte* workspace = target.place(Bytes(workspace_bytes, guard));
  {
    const Backend::Use use(target.backend());
    kernel.run(pointers.data(), workspace);
  }
  target.backend().synchronize();
  for (std::size_t index = 0; index < arrays.size(); ++index) {
    if (overwritten[index]) continue;
    const Operand& operand = test.operands[index];
    const std::string problem = attempt(
        [&] { return verify(operand, target.fetch(arrays[index], operand.before.size())); });
    if (!problem.empty()) return fmt::format("operand {}: {}", index, problem);
  }
  return attempt([&] {
    target.fetch(workspace, workspace_bytes);
    return std::string();
  });
}

void report(const Case& test, const std::string& problem) {
  const bool passed = problem.empty();
  CHECK_MESSAGE(passed, (test.description + "\n  " + problem));
}

}  // namespace

std::string compare(const Values& actual, const Values& expected, const Values& tolerance) {
  const auto allowed = [&](std::size_t i) { return tolerance[tolerance.size() == 1 ? 0 : i]; };
  std::size_t wrong = 0, first = 0, worst = 0;
  double worst_excess = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const double error = std::abs(actual[i] - expected[i]);
    if (error <= allowed(i) || actual[i] == expected[i] || allowed(i) == infinity) continue;
    if (std::isnan(actual[i]) && std::isnan(expected[i])) continue;
    if (wrong++ == 0) first = i;
    const double excess = std::isnan(error) ? infinity : error - allowed(i);
    if (excess > worst_excess) {
      worst_excess = excess;
      worst = i;
    }
  }
  if (wrong == 0) return {};
  return fmt::format("{} of {} wrong from element {}; the worst, {}, is {} but should be {} +- {}",
                     wrong, expected.size(), first, worst, actual[worst], expected[worst],
                     allowed(worst));
}

Target::Target(std::string name, std::unique_ptr<Backend> backend)
    : name_(std::move(name)),
      backend_(std::move(backend)),
      memory_(static_cast<std::byte*>(backend_->reserve(address_space))) {
  if (memory_ == nullptr) fail("{}: cannot reserve address space", name_);
}

Target::~Target() { backend_->release(memory_, address_space); }

std::byte* Target::take(std::size_t bytes) {
  const std::size_t end = used_ + round_up(bytes, 256);
  if (end > committed_) {
    const std::size_t more = round_up(end - committed_, backend_->page_size());
    if (end > address_space || !backend_->commit(memory_ + committed_, more)) return nullptr;
    committed_ += more;
  }
  return memory_ + std::exchange(used_, end);
}

std::byte* Target::place(const Bytes& contents, std::size_t shift) {
  Bytes image(contents.size() + 2 * guard_bytes);
  std::copy(contents.begin(), contents.end(), image.begin() + guard_bytes);
  for (std::size_t i = 0; i < guard_bytes; ++i) {
    image[i] = image[guard_bytes + contents.size() + i] = guard_at(i);
  }
  std::byte* start = take(shift + image.size());
  if (start == nullptr) fail("the test has no room for an array of {} bytes", contents.size());
  backend_->upload(start + shift, image.data(), image.size());
  return start + shift + guard_bytes;
}

Bytes Target::fetch(const std::byte* array, std::size_t bytes) {
  Bytes image(bytes + 2 * guard_bytes);
  backend_->download(image.data(), array - guard_bytes, image.size());
  for (std::size_t i = 0; i < guard_bytes; ++i) {
    if (image[i] != guard_at(i)) {
      fail("a write {} bytes before an array or workspace of {} bytes", guard_bytes - i, bytes);
    }
    if (image[guard_bytes + bytes + i] != guard_at(i)) {
      fail("a write {} bytes past the end of an array or workspace of {} bytes", i, bytes);
    }
  }
  return {image.begin() + guard_bytes, image.end() - guard_bytes};
}

std::unique_ptr<Kernel> Target::prepare(const Primitive& primitive) {
  const std::size_t used = used_;
  auto kernel = backend_->prepare(primitive, [this](std::size_t bytes) { return take(bytes); });
  used_ = used;
  return kernel;
}

Rig::Rig(bool gpu, const BackendOptions& gpu_options) : gpu_(gpu) {
  if (gpu) {
    std::string problem;
    const CudaModule* module = load_cuda_module(problem);
    if (module == nullptr) fail("a GPU is required: {}", problem);
    targets_.push_back(std::make_unique<Target>("gpu:0", module->open(0, gpu_options)));
    return;
  }
  for (const std::string& set : cpu_instruction_sets()) {
    for (const int threads : {1, 3}) {
      targets_.push_back(std::make_unique<Target>(fmt::format("{} x{}", set, threads),
                                                  make_cpu_backend({.threads = threads}, set)));
    }
  }
}

void Rig::check(const std::string& description, const std::function<std::string(Target&)>& test) {
  std::string first, others;
  for (const auto& target : targets_) {
    target->clear();
    const std::string problem = attempt([&] { return test(*target); });
    if (problem.empty()) continue;
    if (first.empty()) {
      first = fmt::format("on {}: {}", target->name(), problem);
    } else {
      others += (others.empty() ? "\n  also fails on " : ", ") + target->name();
    }
  }
  report({description, {}, {}}, first + others);
}

std::string Rig::try_on(Target& target, const Case& test) {
  auto kernel = target.prepare(test.primitive);
  const bool settled = kernel->settled();
  std::string problem = run(target, *kernel, test);
  if (!settled) {
    if (!problem.empty()) problem.insert(0, "before settling: ");
    unsettled_.push_back({test, &target, std::move(kernel)});
  } else if (problem.empty()) {
    problem = run(target, *kernel, test);
    if (!problem.empty()) problem.insert(0, "in the second run: ");
  }
  return problem;
}

void Rig::check(const Case& test) {
  check(test.description, [&](Target& target) { return try_on(target, test); });
}

void Rig::check_if_offered(const Case& test) {
  check(test.description, [&](Target& target) {
    return target.backend().offers(test.primitive) ? try_on(target, test) : std::string();
  });
}

void Rig::finish() {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + std::chrono::minutes(2);
  for (const Unsettled& entry : unsettled_) {
    const std::string problem = attempt([&]() -> std::string {
      while (!entry.kernel->settled()) {
        if (Clock::now() > deadline) return "it never happened";
        std::this_thread::sleep_for(std::chrono::milliseconds(2));
      }
      return run(*entry.target, *entry.kernel, entry.test);
    });
    report(entry.test, problem.empty() ? "" : entry.target->name() + ", once settled: " + problem);
  }
  unsettled_.clear();
}

bool gpu_backend_expected() {
  static const bool expected = [] {
    if (std::getenv("EBB_REQUIRE_GPU") != nullptr) return true;
    const Machine machine = survey_machine();
    return !machine.gpus.empty() && machine.gpus.front().problem.empty();
  }();
  return expected;
}

}  // namespace ebb::test
