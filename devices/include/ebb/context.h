// The owner of a program's devices.
#pragma once

#include <ebb/device.h>

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace ebb {

/// The host program's source of memory for a device's pools. Any thread may call it. It is kept
/// until the device is gone, which is after the last handle to anything on the device.
struct Allocator {
  /// Gives `bytes`, a multiple of 256, at a multiple of 256. If it cannot, it gives null or throws.
  std::function<void*(std::size_t bytes)> allocate = {};
  /// Gets the same size back, once the device has finished with the memory. It must not throw.
  std::function<void(void* data, std::size_t bytes)> deallocate = {};
};

enum class LogLevel : std::uint8_t { debug, info, warning };

/// Any thread may call it, several at once. It must not call Ebb. What it throws is dropped.
using Log = std::function<void(LogLevel level, std::string_view message)>;

struct ContextOptions {
  /// In any letter case: "auto" (the usable GPU with most free memory, else the CPU), "cpu",
  /// "gpu:N", "gpu" (the freest), "gpus:N" (the N freest) or a list such as "gpu:0,gpu:2".
  /// "cpu:0,cpu:1", "cpu:0..3" and "gpu:0.0,gpu:0.1" are logical devices that share a processor.
  std::string device = "auto";
  /// Threads of each CPU device, counting the caller's. 0 shares out the cores that may be used.
  /// With 1, the context starts no thread: a GPU's kernels too are compiled by the caller.
  int threads = 0;
  std::uint64_t seed = 0;
  /// The pools' starting sizes in MB on each chosen device: a total ("512"), or values, gradients,
  /// parameters and scratch ("256,128,64,64"). Pools grow as needed, so this is optional.
  std::string memory = {};
  /// The most that may be in use at once on each device, in the same forms. Empty is no limit.
  std::string memory_limit = {};
  /// Lets a GPU round the factors of large f32 products and convolutions to 10 bits of mantissa.
  bool tf32 = true;
  /// Makes a GPU give the same bits for the same seed in every run, as the CPU always does, at some
  /// cost in speed.
  bool deterministic = false;
  /// By default pools take their memory from the system. A GPU's is called with that GPU current.
  Allocator cpu_allocator = {};
  Allocator gpu_allocator = {};
  /// Is told the choice of devices, what a cold step costs, and failures that Ebb works around.
  Log log = {};
  /// A cudaStream_t for all of the GPU's work, which must outlive the device. By default Ebb makes
  /// its own.
  void* cuda_stream = nullptr;
};

/// Copies share the devices. Any number of contexts can live at once.
class Context {
 public:
  explicit Context(const ContextOptions& options = {});
  // A move makes a copy, so that no context is ever empty.
  Context(const Context&) = default;
  Context& operator=(const Context&) = default;

  /// The first chosen device, where models and inputs go by default.
  const Device& device() const { return devices_.front(); }
  /// A chosen device, or the CPU, by its name in any letter case. "gpu" is the first chosen GPU.
  const Device& device(std::string_view name) const;
  /// The chosen devices, in order.
  const std::vector<Device>& devices() const { return devices_; }
  /// Why these devices were chosen, in a sentence.
  const std::string& reason() const { return reason_; }

 private:
  std::vector<Device> devices_;
  std::vector<Device> host_;  ///< the CPU, if it is not among the chosen
  std::string reason_;
};

/// Takes --ebb-device, --ebb-memory, --ebb-seed and --ebb-threads (as `--flag value` or
/// `--flag=value`, up to a bare `--`) out of argv, and returns `defaults` changed by them.
ContextOptions take_options(int& argc, char** argv, ContextOptions defaults = {});

}  // namespace ebb
