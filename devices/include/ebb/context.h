// The owner of a program's devices.
#pragma once

#include <ebb/device.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ebb {

struct ContextOptions {
  /// In any letter case: "auto" (the usable GPU with most free memory, else the CPU), "cpu",
  /// "gpu:N", "gpu" (the freest), "gpus:N" (the N freest) or a list such as "gpu:0,gpu:2".
  /// "cpu:0,cpu:1", "cpu:0..3" and "gpu:0.0,gpu:0.1" are logical devices that share a processor.
  std::string device = "auto";
  /// Threads of each CPU device, counting the caller's. 0 shares out the cores that may be used.
  int threads = 0;
  std::uint64_t seed = 0;
  /// The pools' starting sizes in MB on each chosen device: a total ("512"), or values, gradients,
  /// parameters and scratch ("256,128,64,64"). Pools grow as needed, so this is optional.
  std::string memory = {};
  /// The most that may be in use at once on each device, in the same forms. Empty is no limit.
  std::string memory_limit = {};
  /// Lets a GPU round the factors of large f32 products and convolutions to 10 bits of mantissa.
  bool tf32 = true;
};

/// Copies share the devices. Any number of contexts can live at once.
class Context {
 public:
  explicit Context(const ContextOptions& options = {});
  // Moving copies, so that no context is ever empty.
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
