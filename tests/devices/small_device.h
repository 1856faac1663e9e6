// A made-up device with little memory, for tests of what pools do when it runs out.
#pragma once

#include <doctest/doctest.h>
#include <ebb/error.h>

#include <map>

#include "devices/cpu/cpu_backend.h"
#include "devices/memory/device_state.h"

namespace ebb::test {

inline constexpr std::size_t megabyte = std::size_t{1} << 20;

/// The message of the Error that `work` throws.
template <class Work>
std::string error_of(Work work) {
  try {
    work();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

inline bool contains(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

/// Host memory that passes for a GPU's, with a GPU's pages. For one thread.
class SmallBackend final : public detail::Backend {
 public:
  SmallBackend(std::size_t memory, std::size_t address_space)
      : memory_left(memory), address_space_left(address_space) {}
  ~SmallBackend() override { CHECK(committed_.empty()); }

  bool is_host() const override { return false; }
  std::size_t page_size() const override { return 2 * megabyte; }
  void* reserve(std::size_t bytes) override {
    ++calls;
    if (bytes > address_space_left) return nullptr;
    address_space_left -= bytes;
    return committed_.emplace(host_->reserve(bytes), 0).first->first;
  }
  bool commit(void* start, std::size_t bytes) override {
    ++calls;
    REQUIRE(bytes % page_size() == 0);
    if (bytes > memory_left) return false;
    memory_left -= bytes;
    std::prev(committed_.upper_bound(start))->second += bytes;
    return host_->commit(start, bytes);
  }
  void release(void* start, std::size_t bytes) noexcept override {
    ++calls;
    memory_left += committed_.extract(start).mapped();
    address_space_left += bytes;
    host_->release(start, bytes);
  }

  void upload(void* to, const void* from, std::size_t bytes) override { copy(to, from, bytes); }
  void download(void* to, const void* from, std::size_t bytes) override { copy(to, from, bytes); }
  void copy(void* to, const void* from, std::size_t bytes) override {
    if (broken) throw Error("the device is broken");
    host_->copy(to, from, bytes);
  }
  void copy_narrowed(void* to, DType dtype, const void* from, std::int64_t count) override {
    host_->copy_narrowed(to, dtype, from, count);
  }
  void zero(void* to, std::size_t bytes) override { host_->zero(to, bytes); }
  void synchronize() override {}
  std::unique_ptr<detail::Kernel> prepare(const detail::Primitive& primitive,
                                          const detail::Scratch& scratch) override {
    return host_->prepare(primitive, scratch);
  }
  void update(const detail::Update& update) override { host_->update(update); }
  void sweep(const detail::FlatSweep& sweep) override { host_->sweep(sweep); }
  void fill_random(const detail::RandomFill& fill, void* to) override {
    host_->fill_random(fill, to);
  }

  std::size_t memory_left, address_space_left;
  int calls = 0;        ///< of reserve, commit and release
  bool broken = false;  ///< makes copies throw

 private:
  std::uint64_t enter() override { return 0; }
  void leave(std::uint64_t /*saved*/) noexcept override {}

  std::unique_ptr<detail::Backend> host_ = detail::make_cpu_backend({});
  std::map<void*, std::size_t> committed_;
};

struct SmallDevice {
  explicit SmallDevice(std::size_t memory, std::size_t address_space = megabyte << 20,
                       std::uint64_t ordinal = 0)
      : device(detail::PrivateAccess::make<Device>(std::make_shared<detail::DeviceState>(
            "gpu:7", std::make_unique<SmallBackend>(memory, address_space), 0, detail::PoolSizes{},
            detail::PoolLimits{}, ordinal))),
        backend(static_cast<SmallBackend&>(detail::state_of(device).backend())) {}

  Device device;
  SmallBackend& backend;
};

}  // namespace ebb::test
