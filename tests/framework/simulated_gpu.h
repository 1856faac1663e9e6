// A device that computes on the CPU but is treated as a GPU: staged inputs, transfers and replays.
#pragma once

#include <doctest/doctest.h>
#include <ebb/context.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include "devices/cpu/cpu_backend.h"
#include "devices/memory/device_state.h"
#include "tests/devices/test_devices.h"

namespace ebb::test {

/// One thread computes on it; others may only copy.
class SimulatedGpu : public detail::Backend {
 public:
  bool is_host() const override { return false; }
  std::size_t page_size() const override { return host_->page_size(); }
  void* reserve(std::size_t bytes) override { return host_->reserve(bytes); }
  bool commit(void* start, std::size_t bytes) override { return host_->commit(start, bytes); }
  void release(void* start, std::size_t bytes) noexcept override { host_->release(start, bytes); }
  void upload(void* to, const void* from, std::size_t bytes) override { copy(to, from, bytes); }
  void download(void* to, const void* from, std::size_t bytes) override { copy(to, from, bytes); }
  void copy(void* to, const void* from, std::size_t bytes) override {
    if (capturer_ == std::this_thread::get_id() && recording_)
      FAIL_CHECK("a copy during a capture");
    host_->copy(to, from, bytes);
  }
  void copy_narrowed(void* to, DType dtype, const void* from, std::int64_t count) override {
    host_->copy_narrowed(to, dtype, from, count);
  }
  void zero(void* to, std::size_t bytes) override { host_->zero(to, bytes); }
  void synchronize() override {}
  void update(const detail::Update& update) override { host_->update(update); }
  void sweep(const detail::FlatSweep& sweep) override { host_->sweep(sweep); }
  void fill_random(const detail::RandomFill& fill, void* to) override {
    host_->fill_random(fill, to);
  }

  bool offers(const detail::Primitive& primitive) override {
    if (const auto* product = std::get_if<detail::Product>(&primitive)) {
      const bool is_narrow = detail::is_low_precision(product->dtype);
      return run_optional && (product->has_epilogue() || (is_narrow && multiplies_in_16_bits));
    }
    return run_optional && std::holds_alternative<detail::Attention>(primitive);
  }
  /// However small, so that small tests reach those programs too.
  bool fuses(const detail::RowShape& shape) override {
    return !shape.numbers_rows && shape.columns <= 1 << 18;
  }
  std::int64_t granule(const detail::Product& /*product*/) override { return product_granule; }
  std::unique_ptr<detail::Kernel> prepare(const detail::Primitive& primitive,
                                          const detail::Scratch& scratch) override {
    if (offers(primitive)) return std::make_unique<Optional>(*this, primitive);
    return std::make_unique<Recordable>(*this, host_->prepare(primitive, scratch),
                                        count_operands(primitive));
  }
  bool can_capture() const override { return true; }
  std::unique_ptr<detail::Replay> capture(const std::function<void()>& work) override {
    ++captures;
    if (capture_fails) return nullptr;
    auto recording = std::make_unique<Recording>();
    recording_ = recording.get();
    capturer_ = std::this_thread::get_id();
    recording->runs_out_of_order = &runs_out_of_order;
    try {
      work();
    } catch (...) {
      recording_ = nullptr;
      throw;
    }
    recording_ = nullptr;
    return recording;
  }

  void record_after(std::span<const std::size_t> parts) override {
    recording_->parts.push_back({{parts.begin(), parts.end()}, {}});
  }

  bool kernels_settled = true, capture_fails = false, multiplies_in_16_bits = false;
  /// If set, it runs the optional primitives, which cannot be replayed.
  std::function<void(const detail::Primitive&, void* const* operands)> run_optional;
  std::int64_t product_granule = 1;
  int captures = 0, direct_runs = 0, runs_out_of_order = 0;

 protected:
  std::unique_ptr<detail::Backend> host_ = detail::make_cpu_backend({});

 private:
  static std::size_t count_operands(const detail::Primitive& primitive) {
    if (const auto* map = std::get_if<detail::Program>(&primitive)) {
      return map->inputs.size() + map->outputs.size();
    }
    if (const auto* pooling = std::get_if<detail::Pooling>(&primitive)) {
      return pooling->kind == detail::Pooling::Kind::forward ? 2 : 4;
    }
    if (std::holds_alternative<detail::RaggedProduct>(primitive)) return 4;
    if (std::holds_alternative<detail::StoredAttention>(primitive)) return 5;
    if (const auto* append = std::get_if<detail::Append>(&primitive)) return append->starts ? 3 : 4;
    if (const auto* rows = std::get_if<detail::Decoding>(&primitive))
      return rows->is_indexed ? 3 : 2;
    if (const auto* shape = std::get_if<detail::Decomposition>(&primitive))
      return 2 + shape->factors();
    if (std::holds_alternative<detail::Elimination>(primitive)) return 4;
    if (std::holds_alternative<detail::Fourier>(primitive)) return 2;
    const bool has_one_input = std::holds_alternative<detail::Reduction>(primitive) ||
                               std::holds_alternative<detail::Softmax>(primitive) ||
                               std::holds_alternative<detail::Sort>(primitive) ||
                               std::holds_alternative<detail::Scan>(primitive) ||
                               std::holds_alternative<detail::Finding>(primitive);
    return has_one_input ? 2 : 3;
  }

  struct Optional final : detail::Kernel {
    Optional(SimulatedGpu& owner, detail::Primitive what)
        : gpu(owner), primitive(std::move(what)) {}
    void run(void* const* operands, void* /*workspace*/) override {
      gpu.run_optional(primitive, operands);
    }
    SimulatedGpu& gpu;
    detail::Primitive primitive;
  };

  /// Runs the latest part that may, so that an order that is missing shows.
  struct Recording final : detail::Replay {
    struct Part {
      std::vector<std::size_t> after;
      std::vector<std::function<void()>> runs;
    };
    void launch() override {
      std::vector<bool> done(parts.size());
      const auto is_done = [&](std::size_t part) -> bool { return done[part]; };
      for (std::size_t count = 0; count < parts.size(); ++count) {
        std::size_t next = parts.size() - 1;
        while (done[next] || !std::ranges::all_of(parts[next].after, is_done)) --next;
        for (const auto& run : parts[next].runs) run();
        done[next] = true;
        *runs_out_of_order += next != count;
      }
    }
    std::vector<Part> parts;
    int* runs_out_of_order = nullptr;
  };

  class Recordable final : public detail::Kernel {
   public:
    /// A recording freezes the addresses of its `frozen` operands.
    Recordable(SimulatedGpu& gpu, std::unique_ptr<Kernel> kernel, std::size_t frozen)
        : gpu_(gpu), kernel_(std::move(kernel)), frozen_(frozen) {}

    void run(void* const* operands, void* workspace) override {
      if (gpu_.uses_ == 0) FAIL_CHECK("a kernel ran outside a Backend::Use");
      if (!gpu_.recording_) {
        ++gpu_.direct_runs;
        has_run_ = true;
        return kernel_->run(operands, workspace);
      }
      if (!has_run_) FAIL_CHECK("a kernel was captured before its first run");
      if (gpu_.recording_->parts.empty()) gpu_.record_after({});
      gpu_.recording_->parts.back().runs.emplace_back(
          [=, this, copies = std::vector<void*>(operands, operands + frozen_)] {
            kernel_->run(copies.data(), workspace);
          });
    }
    std::size_t workspace_bytes() const override { return kernel_->workspace_bytes(); }
    bool settled() override { return gpu_.kernels_settled; }

   private:
    SimulatedGpu& gpu_;
    std::unique_ptr<Kernel> kernel_;
    std::size_t frozen_;
    bool has_run_ = false;
  };

  std::uint64_t enter() override { return ++uses_; }
  void leave(std::uint64_t /*saved*/) noexcept override { --uses_; }

  Recording* recording_ = nullptr;
  std::atomic<std::thread::id> capturer_;
  std::atomic<std::uint64_t> uses_ = 0;
};

/// A context whose first device is that one.
inline Context with_simulated(std::unique_ptr<SimulatedGpu> gpu,
                              const std::string& memory_limit = {}) {
  Context context({.device = "cpu", .threads = 1, .memory_limit = memory_limit, .tf32 = false});
  // Programs cannot add devices to a context, so there is no way in but this.
  auto& devices = const_cast<std::vector<Device>&>(context.devices());
  devices.insert(devices.begin(),
                 detail::PrivateAccess::make<Device>(
                     std::make_shared<detail::DeviceState>("gpu:7", std::move(gpu), 0)));
  return context;
}

/// On "cpu", "gpu" or "simulated", with exact f32 products.
inline Context context_on(const std::string& device, const std::string& memory_limit = {}) {
  if (device == "simulated") return with_simulated(std::make_unique<SimulatedGpu>(), memory_limit);
  return Context({.device = device,
                  .threads = device == "gpu" ? 2 : 1,  // so that kernels compile meanwhile
                  .memory_limit = memory_limit,
                  .tf32 = false});
}

}  // namespace ebb::test

#define EBB_TEST_EVERYWHERE(name, body)                 \
  static void body(const std::string& device);          \
  TEST_CASE(name " [simulated]") { body("simulated"); } \
  EBB_TEST_ON_DEVICES(name, body)

/// Like TEST_ON_DEVICES, and once more on the simulated GPU. Pass `device` to context_on().
#define TEST_EVERYWHERE(name) EBB_TEST_EVERYWHERE(name, DOCTEST_ANONYMOUS(everywhere_))
