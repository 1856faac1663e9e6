// The sizes of a wide chain's tiles, which its kernel and the host must agree on.
#pragma once

namespace ebb::detail::gpu {

struct WideTile {
  static constexpr int rows = 128, columns = 256;
  /// A stage has so much of k, which makes lines of 128 bytes.
  static constexpr int depth = 64, stages = 3;
  static constexpr int a_bytes = 2 * rows * depth, stage_bytes = a_bytes + 2 * columns * depth;
  /// With its barriers, and with room to align it.
  static constexpr int ring_bytes = stages * stage_bytes + 1024 + 16 * stages;
};

}  // namespace ebb::detail::gpu
